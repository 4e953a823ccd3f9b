"""Recorded replies of Google's, through the whole path."""

import itertools
import random

import pytest

from gateway.simulator.control import Verbatim
from tests.samples import BROKEN_STREAM, ERRORS, FREE, METERED, needs_samples

pytestmark = needs_samples

SPLITS = 4


def split(data, seed):
    """Cut anywhere: inside a character, a line end or a number."""
    chance = random.Random(seed)
    cuts = sorted(chance.sample(range(1, len(data)), chance.randint(1, min(60, len(data) - 1))))
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]


def tenant_for(gateway, sample):
    return gateway.new_tenant(
        "developer_key" if sample.backend == "developer" else "vertex_express_key"
    )


def relay(tenant, sample, chunks):
    step = Verbatim(chunks, sample.status, headers={"content-type": sample.content_type})
    tenant.script(*[step] * (3 if sample.status == 429 else 1))
    prefix = "/v1beta" if sample.backend == "developer" else "/v1beta1/publishers/google"
    if sample.method is None:
        reply = tenant.get(f"{prefix}/models")
    else:
        operation = sample.method + ("?alt=sse" if sample.framing == "sse" else "")
        # Too short for the waits that the 429s ask for.
        headers = {"x-server-timeout": "10"}
        reply = tenant.call(operation, model=sample.model, prefix=prefix, headers=headers)
    assert (reply.status_code, reply.headers["content-type"]) == (
        sample.status,
        sample.content_type,
    )
    assert reply.content == sample.body
    return reply


@pytest.mark.parametrize("sample", [s for s in METERED if s.cost_microusd], ids=str)
def test_an_answer_is_relayed_and_priced_exactly_however_it_is_split(gateway, sample):
    tenant = tenant_for(gateway, sample)
    splits = [[sample.body], *(split(sample.body, f"{sample}{n}") for n in range(SPLITS))]
    for reply in [relay(tenant, sample, chunks) for chunks in splits]:
        receipt = tenant.receipt(reply)
        assert (receipt["status"], receipt["billingStatus"]) == ("completed", "settled")
        assert receipt["costMicrousd"] == sample.cost_microusd
        if sample.framing == "unary":
            assert reply.headers["x-dharma-cost-microusd"] == str(sample.cost_microusd)


@pytest.mark.parametrize(
    "sample", [s for s in METERED if not s.cost_microusd and s != BROKEN_STREAM], ids=str
)
def test_an_answer_without_counts_is_relayed_and_called_an_estimate(gateway, sample):
    tenant = tenant_for(gateway, sample)
    receipt = tenant.receipt(relay(tenant, sample, split(sample.body, str(sample))))
    assert (receipt["status"], receipt["costBasis"]) == ("completed", "estimated")
    assert receipt["costMicrousd"] > 0


def test_a_stream_that_ends_in_an_error_is_relayed_and_recorded_as_a_failure(gateway, google):
    tenant = tenant_for(gateway, BROKEN_STREAM)
    replies = [relay(tenant, BROKEN_STREAM, split(BROKEN_STREAM.body, n)) for n in range(SPLITS)]
    for receipt in map(tenant.receipt, replies):
        assert (receipt["status"], receipt["costMicrousd"]) == ("failed", None)
    assert google.tally().received == SPLITS


@pytest.mark.parametrize("sample", FREE, ids=str)
def test_a_free_reply_is_relayed_and_costs_nothing(gateway, sample):
    reply = relay(tenant_for(gateway, sample), sample, [sample.body])
    assert reply.headers["x-dharma-billing-status"] == "free"
    assert reply.headers["x-dharma-cost-microusd"] == "0"


@pytest.mark.parametrize("sample", ERRORS, ids=str)
def test_an_error_is_relayed_and_shows_no_cost(gateway, sample):
    reply = relay(tenant_for(gateway, sample), sample, split(sample.body, str(sample)))
    assert reply.headers["x-dharma-billing-status"] == "requires_reconciliation"
    assert "x-dharma-cost-microusd" not in reply.headers
