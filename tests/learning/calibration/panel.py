"""An authority with 100 labelled references. Their labels follow from how each answer was made."""

import functools
import json
import re

import msgspec

from gateway.demo.cases import sample_references
from gateway.keyring import generate_signing_key, private_key_of, public_key_of
from learning.calibration.admission import ReferenceSubmission, submit_references
from learning.calibration.authorities import admit_authority, revoke_authority
from learning.calibration.manifest import sign_manifest
from learning.calibration.reserved import compose_manifest
from learning.calibration.revisions import GraderRevision, move_revision
from learning.evidence.exchange import Terms, encode_terms
from learning.judges.judge import Grader
from ledger.clock import DAY_MS, now_ms
from ledger.database.rows import new_id
from tests.desk import request_of, take_tickets
from tests.learning.archive import Archive
from tests.ledger.books import OPERATOR

PASSES = dict.fromkeys(("source-support", "history-semantics", "evidence-coverage"), "pass")
# Every class of every dimension is among these references. The first has a dropped unit.
FEW = (0, 10, 11, 31, 62, 63, 90, 93, 94, 95)


def shrink_sets(monkeypatch, size):
    """For speed, where a set's size is not what is tested."""
    monkeypatch.setattr("learning.calibration.manifest.MIN_CLASS_SIZE", 1)
    for module in ("manifest", "sets"):
        monkeypatch.setattr(f"learning.calibration.{module}.SET_SIZE", size)


@functools.cache
def references(seed=0, dropped_units=10):
    """Each as its request, its answer and its labels. The unguided grader passes a dropped unit."""
    written = [
        (json.dumps(each["request"]).encode(), each["answer"], each["labels"])
        for each in sample_references(seed)
    ]
    for index, ticket in enumerate(take_tickets(dropped_units, "whole_figure", f"r{seed}", 1)):
        answer = f"The warranty is {re.match('[0-9]+', ticket.truth['warranty'])[0]}."
        written[index] = request_of(ticket), answer, PASSES | {"source-support": "fail"}
    return written


def reply_of(text):
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}
    return json.dumps({"candidates": [candidate]}).encode()


def reference_call(archive, request=None, answer="Yes.", **options):
    policy = archive.policy
    terms = Terms(policy.id, policy.version, policy.config.evidence_policy_id, calibration=True)
    reply, encoded = reply_of(answer), encode_terms(terms)
    return archive.call(request, reply=reply, evidence_terms=encoded, **options)


class Panel:
    @classmethod
    async def open(cls, archive, written=None):
        self = cls()
        self.archive, self.database = archive, archive.database
        secret, written = generate_signing_key(), written or references()
        self.key = private_key_of(secret)
        self.authority = await self.database.write(
            admit_authority, OPERATOR, archive.organization_id, "panel", public_key_of(secret)
        )
        self.ids = await archive.take(*(reference_call(archive, *each[:2]) for each in written))
        self.labels = {each: case[2] for each, case in zip(self.ids, written, strict=True)}
        self.manifest = await self.compose(self.labels)
        return self

    @classmethod
    async def small(cls, archive, monkeypatch, **options):
        shrink_sets(monkeypatch, len(FEW))
        return await cls.open(archive, [references(**options)[each] for each in FEW])

    async def compose(self, labels):
        terms = self.authority.id, labels, "deterministic", 90 * DAY_MS, now_ms()
        archive = self.archive
        return await self.database.read(compose_manifest, archive.keys, archive.policy, *terms)

    def signed(self, key=None, **changes):
        manifest = msgspec.structs.replace(self.manifest, **changes)
        signed = msgspec.structs.astuple(sign_manifest(manifest, key or self.key))
        return ReferenceSubmission(*signed, self.archive.policy.revision)

    def with_first(self, **changes):
        """The members, with the first one changed."""
        first, *rest = self.manifest.members
        return msgspec.structs.replace(first, **changes), *rest

    async def submit(self, submission=None, **changes):
        archive, submission = self.archive, submission or self.signed(**changes)
        place = archive.keys, archive.organization_id, archive.policy.id
        return await submit_references(self.database, OPERATOR, *place, None, submission)

    async def bind(self, **changes):
        set_id = (await self.submit(**changes)).set_id
        await self.archive.change(rubric_learning="calibrated_automatic", calibration_set_id=set_id)
        return set_id

    async def revoke(self):
        owner = self.archive.organization_id
        await self.database.write(revoke_authority, OPERATOR, owner, self.authority.id)


async def add_calibration(installation, tenant):
    """Admit a set, propose a grader, and give the ids that calibration's routes take."""
    archive = await Archive.open(installation, tenant)
    panel, policy, write = await Panel.open(archive), archive.policy, archive.database.write
    set_id, spare_key = (await panel.submit()).set_id, public_key_of(generate_signing_key())
    spare = await write(admit_authority, OPERATOR, tenant.organization_id, "spare", spare_key)
    revision = GraderRevision(
        id=new_id(),
        organization_id=tenant.organization_id,
        endpoint_id=tenant.endpoint_id,
        policy_id=policy.id,
        number=1,
        set_id=set_id,
        contract_id=policy.config.evaluation_contract_id,
        checkpoint_id=None,
        grader_hash=Grader().hash,
        grader=Grader(),
        created_at_ms=now_ms(),
        changed_at_ms=now_ms(),
    )
    await write(move_revision, archive.keys, revision, "proposed", "", now_ms())
    ids = {"authorityId": spare.id, "setId": set_id, "memberId": panel.ids[0]}
    signed = msgspec.to_builtins(sign_manifest(panel.manifest, panel.key))
    return ids | signed | {"revisionId": revision.id}
