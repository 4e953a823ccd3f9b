"""An organization that runs proofs, on the sample application's cases and a simulated model."""

import base64
import functools
import json

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gateway.demo.cases import sample_cases
from learning.calibration.authorities import admit_authority
from learning.calls.model import ModelCall
from learning.calls.worker import Worker
from learning.policies.consents import ConsentTerms, grant_consent
from learning.policies.enrolment import amend_policy
from learning.policies.policy import load_policy
from learning.proofs.casefile import read_case_file
from learning.proofs.continuation import read_snapshot
from learning.proofs.driver import advance_proof
from learning.proofs.groups import GroupTerms, create_group
from learning.proofs.launching import Launch, Signatory, launch_proof
from learning.proofs.paying import pinned_asker
from learning.proofs.planning import ProofPlan, create_proof
from learning.proofs.proof import PROOF_JOB, load_proof
from learning.proofs.reading import read_proof
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.organizations import OrganizationChange, change_organization
from tests.desk import simulated
from tests.learning.calibration.panel import shrink_sets
from tests.learning.workshop import Clock, FunctionModels, open_workshop
from tests.ledger.books import OPERATOR

MODEL = "gemini-3.8-flash"
SMALL = {"development": 8, "reference": 5, "final": 7}


@functools.cache
def sample_lines(side_effect=False):
    return tuple(map(json.dumps, sample_cases(int(side_effect), side_effect=side_effect)))


@functools.cache
def sample_file(side_effect=False):
    return read_case_file("\n".join(sample_lines(side_effect)))


def small_file(monkeypatch, side_effect=False):
    """Some of the sample's cases, with one reference of each kind. The command's test has all."""
    shrink_sets(monkeypatch, SMALL["reference"])
    for module in ("lifecycle", "loading"):
        monkeypatch.setattr(f"learning.proofs.{module}.SET_SIZES", SMALL)
    whole = sample_file(side_effect)
    # The cases that a side effect harms come last.
    first_final = 101 - SMALL["final"] if side_effect else 1
    kept = {f"development-{n + 1:03}" for n in range(SMALL["development"])}
    kept |= {f"final-{n + first_final:03}" for n in range(SMALL["final"])}
    kept |= {*{str(labels): case_id for case_id, labels in whole.labels.items()}.values()}
    return msgspec.structs.replace(whole, cases=[each for each in whole.cases if each.id in kept])


def chat(*turns):
    roles = ("user", "model") * len(turns)
    return {"contents": [{"role": r, "parts": [{"text": t}]} for r, t in zip(roles, turns)]}  # noqa: B905


class Study:
    """A call is held at 1,000 micro-USD and costs 100."""

    @classmethod
    async def open(cls, installation, tenant):
        study = cls()
        study.installation, study.database = installation, installation.database
        study.keys, study.owner = installation.keyring.master_keys(), tenant.organization_id
        study.admin = Actor("admin", "admin", study.owner)
        study.clock, study.models = Clock(), FunctionModels(simulated)
        study.workshop = study.restarted()
        granted = OrganizationChange(learning_granted=True)
        await study.database.write(change_organization, OPERATOR, study.owner, granted)
        study.binding_id = (await study.read(get_endpoint, tenant.endpoint_id)).binding_id
        study.consent_id = (await study.write(grant_consent, ConsentTerms())).id
        return study

    def restarted(self):
        return open_workshop(self.installation, self.models, self.clock)

    def read(self, service, *arguments):
        return self.database.read(service, self.admin, self.owner, *arguments)

    def write(self, service, *arguments):
        return self.database.write(service, self.admin, self.owner, *arguments)

    def plan(self, budget_microusd=10**6):
        return ProofPlan("pilot", self.binding_id, self.consent_id, budget_microusd)

    async def create(self, budget_microusd=10**6):
        """A paused proof with no cases."""
        return (await self.write(create_proof, self.plan(budget_microusd))).id

    async def group(self, cap_microusd, carryover_microusd=0, name="shared"):
        terms = GroupTerms(name, cap_microusd, carryover_microusd)
        return (await self.write(create_group, terms)).id

    async def launch(self, file, budget_microusd=10**6):
        key = Ed25519PrivateKey.generate()
        public = base64.b64encode(key.public_key().public_bytes_raw()).decode()
        authority = await self.write(admit_authority, "order book", public)
        signatory = Signatory(authority.id, key, "deterministic")
        launch = Launch(self.owner, self.plan(budget_microusd), file, signatory)
        return await launch_proof(self.database, self.admin, self.keys, launch)

    def amend(self, proof_id, **changes):
        return self.database.write(
            lambda tx: amend_policy(tx, self.admin, load_policy(tx, proof_id), **changes)
        )

    async def ask(self, proof_id, step, workshop=None, model=MODEL):
        """One paid call, as the proof's job would make it."""
        proof = await self.database.read(load_proof, proof_id)
        policy = await self.database.read(load_policy, proof_id)
        ask = pinned_asker(workshop or self.workshop, proof, policy, proof.job_id)
        body = json.dumps(chat(step)).encode()
        category = "evaluation" if len(step) % 2 else "validation_replay"
        return await ask(step, ModelCall(self.binding_id, category, model, body))

    async def work(self, proof_id):
        """Run the jobs that are due, as after a restart, and say how the proof stands."""
        worker = Worker(self.database, self.restarted, {PROOF_JOB: advance_proof}, self.clock)
        await worker.step()
        await worker.finish()
        return await self.read(read_proof, proof_id)


async def add_proof(installation, tenant):
    """Ids for every route: a proof that takes cases, one that is paused, and a group."""
    study = await Study.open(installation, tenant)
    enabled_id, paused_id, spare_id = [await study.create() for _ in range(3)]
    await study.amend(enabled_id, state="enabled")
    return {
        "enabledProofId": enabled_id,
        "proofId": paused_id,
        "spareProofId": spare_id,
        "groupId": await study.group(10**6),
        "snapshotHash": (await study.read(read_snapshot, paused_id)).snapshot_hash,
    }
