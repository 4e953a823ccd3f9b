"""What the observer adds to a call, and what a seal does to the gateway's own calls.

python -m loadtests.observer_speed
"""

import base64
import json
import os
import statistics
import uuid
from concurrent.futures import ThreadPoolExecutor

import click
import httpx
import msgspec

from gateway.keyring import public_key_of
from learning.observer import Generation, ObservedClient, Observer, ProviderResult
from loadtests.bodies import GENERATE_PATH, MODEL
from loadtests.scratch import scratch_gateway
from loadtests.script import Stopwatch, postgres_option, run_script
from loadtests.simulator_process import PROVIDER_KEY
from wire.capture import split_capture

PROMPT = {"contents": [{"parts": [{"text": "Where is my order? " * 52}]}]}
ANSWER = ProviderResult(200, '{"candidates": [{"finishReason": "STOP"}]}')
CALLS = 300
SEALS = 10


def one_image():
    data = base64.b64encode(os.urandom(6_280_000)).decode()
    return [{"parts": [{"inlineData": {"mimeType": "image/png", "data": data}}]}]


def many_turns():
    roles = ["user", "model"] * 2_025
    return [{"role": role, "parts": [{"text": os.urandom(1_000).hex()}]} for role in roles]


def timed_ms(work):
    with Stopwatch() as wall:
        work()
    return wall.laps_ms[0]


def spread(times_ms):
    # From under a hundred times, the quantile is extrapolated past the slowest.
    p99 = min(statistics.quantiles(times_ms, n=100)[-1], max(times_ms))
    figures = statistics.median(times_ms), p99, max(times_ms)
    named = zip(("median", "p99", "slowest"), figures, strict=True)
    return {"count": len(times_ms)} | {name: round(ms, 1) for name, ms in named}


def caller(http, base_url, key):
    url, headers = base_url + GENERATE_PATH, {"x-goog-api-key": key}
    return lambda: http.post(url, json=PROMPT, headers=headers).raise_for_status()


def observed_calls(observer, google_url):
    with httpx.Client() as plain, ObservedClient(observer) as observed:
        for name, http in (("plainCallMs", plain), ("observedCallMs", observed)):
            call = caller(http, google_url, PROVIDER_KEY)
            yield name, spread([timed_ms(call) for _ in range(CALLS)])
    with Stopwatch() as flushing:
        report = observer.flush()
    yield "flushEachMs", round(flushing.laps_ms[0] / report.delivered, 1)


def calls_during_seals(observer, intake, call, contents):
    """The chunks go up first, so that the calls meet nothing but seals, back to back."""

    def send(packet):
        headers = {"idempotency-key": str(uuid.uuid4())}
        body = msgspec.json.encode(packet)
        intake.post("/observations/native", content=body, headers=headers).raise_for_status()

    seals = []
    for _ in range(SEALS):
        body = msgspec.json.encode({"contents": contents()})
        capture = Generation(observer.pin_skill(), MODEL, body).evidence(ANSWER)
        *chunks, seal = split_capture(capture, msgspec.json.encode(capture))
        seals.append(seal)
        for chunk in chunks:
            send(chunk)
    with ThreadPoolExecutor(1) as thread:
        sealing = thread.submit(lambda: [timed_ms(lambda s=seal: send(s)) for seal in seals])
        times_ms = []
        while not sealing.done():
            times_ms.append(timed_ms(call))
    return {"sealMs": round(statistics.median(sealing.result())), "callMs": spread(times_ms)}


def measure(gateway, google_url):
    first = gateway.init()
    gateway.publish_skill("Answer in one sentence.")
    policy_id = gateway.enable_learning()
    gateway.start()
    owner, token = first["organizationId"], first["adminToken"]
    observer = Observer(
        base_url=gateway.url,
        organization_id=owner,
        policy_id=policy_id,
        endpoint_id=first["endpointId"],
        token=token,
        trusted_keys=public_key_of(gateway.variables["DHARMA_SIGNING_KEY"]),
        outbox=gateway.folder / "outbox",
        timeout_seconds=10,
    )
    policy = f"{gateway.url}/api/v1/orgs/{owner}/agent-fabric/learning-policies/{policy_id}"
    intake = httpx.Client(base_url=policy, headers={"authorization": f"Bearer {token}"})
    with observer, intake, httpx.Client() as http:
        yield from observed_calls(observer, google_url)
        call = caller(http, gateway.url, first["gatewayKey"])
        yield "gatewayCallMs", spread([timed_ms(call) for _ in range(CALLS)])
        yield "oneImage", calls_during_seals(observer, intake, call, one_image)
        yield "manyTurns", calls_during_seals(observer, intake, call, many_turns)


@click.command(help=__doc__)
@postgres_option
def main(postgres):
    with scratch_gateway(postgres) as (gateway, google):
        for name, figures in measure(gateway, google.base_url):
            print(json.dumps({name: figures}), flush=True)


if __name__ == "__main__":
    run_script(main)
