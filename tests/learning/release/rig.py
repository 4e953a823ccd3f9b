"""An enrolled endpoint whose model and grader are a few lines of code, with its release driver."""

import json
import re

import msgspec
from sqlalchemy import select

from learning.calls.model import WaitingError
from learning.judges.judge import Grader
from learning.policies.config import EvidenceContract
from learning.policies.enrolment import enable_learning
from learning.release import canary, drift, gates, harm, reading, validation
from learning.release.candidate import Candidate, SkillRule, Source
from learning.release.driver import advance_release
from learning.release.opening import open_release
from learning.release.rollback import roll_back_release
from learning.release.rulebook import harmful_rules, load_baseline
from learning.release.waiting import release_blockers
from learning.skills.canaries import read_lineup
from learning.skills.publishing import publish_skill, roll_back_skill
from ledger.accounts.endpoints import create_endpoint, get_endpoint
from ledger.accounts.onboarding import NewTenant
from ledger.runs.tables import runs
from tests.learning.archive import Archive, chat
from tests.learning.workshop import Clock, FunctionModels, open_workshop
from tests.ledger.books import OPERATOR, answered, refused

MODEL = "gemini-test"
# Of a cohort, and of each arm of a canary, under the `rig` fixture.
SIZE = 3
CONTRACT = EvidenceContract(
    version=1, request_shape="any", model=MODEL, image_mime_types=(), min_images=0, max_images=0
)
RICH = {"daily_cap_microusd": 10**8, "monthly_cap_microusd": 10**9}
POOR = {"daily_cap_microusd": 1, "monthly_cap_microusd": 1}
_MARKS = {"Splendid": ("pass", False), "Feeble": ("fail", False), "Dreadful": ("fail", True)}


def shrink(patch, size):
    """The same rules, on cohorts and arms of `size` requests."""
    for module in (gates, harm, validation):
        patch.setattr(module, "COHORT_SIZE", size)
    for name in ("MIN_NET_WINS", "MIN_COMPARABLE_SCORES"):
        patch.setattr(gates, name, 1)
    patch.setattr(canary, "ARM_SIZE", size)
    patch.setattr(drift, "MIN_REQUESTS", size)


def reply_of(text, model_version=MODEL):
    answer = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}
    return json.dumps({"candidates": [answer], "modelVersion": model_version}).encode()


def instruction(*texts):
    return {"systemInstruction": {"parts": [{"text": text} for text in texts]}}


class Rig(Archive):
    """With a skill in `effects` the model says that word. With any other it says Feeble."""

    @classmethod
    async def enrol(cls, installation, tenant, name="app"):
        def enrol(tx):
            binding_id = get_endpoint(tx, OPERATOR, owner, tenant.endpoint_id).binding_id
            endpoint = create_endpoint(tx, OPERATOR, owner, name, binding_id)
            enable_learning(tx, OPERATOR, owner, endpoint.id, *RICH.values())
            return NewTenant(owner, endpoint.id, "", "")

        owner = tenant.organization_id
        return await cls.over(installation, await installation.database.write(enrol))

    @classmethod
    async def over(cls, installation, tenant, model=MODEL):
        """On an endpoint that is enrolled already."""
        self = await cls.open(installation, tenant)
        self.installation, self.clock, self.effects = installation, Clock(), {}
        # It may answer a call in the model's place.
        self.intercept = lambda call: None
        self.models = FunctionModels(self._respond)
        self.workshop = open_workshop(installation, self.models, self.clock)
        self.model, contract = model, msgspec.structs.replace(CONTRACT, model=model)
        await self.change(validation_evidence_contract=contract, canary_hours=1, **RICH)
        return self

    async def _respond(self, call):
        if (given := self.intercept(call)) and (given := await _awaited(given)):
            return given
        body = call.body.decode()
        if call.category == "validation_replay":
            return next(
                (word for text, word in self.effects.items() if json.dumps(text)[1:-1] in body),
                "Feeble",
            )
        verdict, severe = _MARKS[re.search("|".join(_MARKS), body)[0]]
        schema = json.loads(body)["generationConfig"]["responseSchema"]
        mark = {"reason": "So it is.", "verdict": verdict, "severe": severe}
        return json.dumps(
            {"marks": dict.fromkeys(schema["properties"]["marks"]["properties"], mark)}
        )

    def sent(self, category):
        return [call for call in self.models.sent if call.category == category]

    async def propose(self, effect="Splendid", text=None, supporters=()):
        """It is the only skill that helps, so it improves on whatever it would replace."""
        serial, shop = next(self._serials), self.workshop
        rule = SkillRule(
            f"rule-{serial}", text or f"Always keep to house custom number {serial} here."
        )
        self.effects = {text: word for text, word in self.effects.items() if word != "Splendid"}
        self.effects[rule.text] = effect

        def freeze(tx):
            baseline = load_baseline(tx, shop.keys, shop.trusted, self.policy, self.clock())
            source = Source("window", f"window-{serial}")
            candidate = Candidate(rule.text, (*baseline.rules, rule), source, baseline.revision)
            return open_release(
                tx,
                shop.keys,
                shop.trusted,
                self.policy,
                candidate,
                Grader(),
                self.clock(),
                supporters,
            )

        return await self.database.write(freeze)

    def served(self, skill=None, said="Splendid", *, lane="learning", request=None, **fields):
        """A call that got `skill`. It failed if nothing was said."""
        session, version = fields.pop("session", None), fields.pop("model_version", MODEL)
        if skill:
            fields |= {"skill_revision": skill.revision, "skill_hash": skill.hash}
        run = msgspec.structs.replace(self.run(at_ms=self.clock()), model=self.model)
        run = answered(run, 100_000) if said else refused(run)
        attempt = msgspec.structs.replace(run.attempts[0], skill_sent=skill is not None)
        run = msgspec.structs.replace(run, attempts=[attempt], **fields)
        reply = reply_of(f"{said}, as served.", version) if said else b"{}"
        return self.call(request, session, lane=None if session else lane, reply=reply, run=run)

    async def hold_out(self, count=None, **fields):
        calls = (self.served(lane="held_out", **fields) for _ in range(count or gates.COHORT_SIZE))
        return await self.take(*calls)

    async def serve_arms(self, treated=None, control=None, said="Splendid", **fields):
        lineup, size = await self.lineup(), canary.ARM_SIZE
        fields["canary_revision"] = lineup.canary.revision
        arms = [(lineup.canary, said)] * (size if treated is None else treated)
        arms += [(lineup.newest, "Splendid")] * (size if control is None else control)
        return await self.take(*(self.served(*arm, **fields) for arm in arms))

    async def serve(self, count, said="Splendid", instructed=None, **fields):
        skill = (await self.lineup()).newest
        extra = instruction(instructed) if instructed else {}
        requests = (chat(f"Question {next(self._serials)}", **extra) for _ in range(count))
        return await self.take(*(self.served(skill, said, request=r, **fields) for r in requests))

    async def settle(self):
        """Drive the releases as far as they go, and give the code of what they wait for."""
        for _ in range(100):
            try:
                if not await advance_release(self.workshop, self.policy):
                    return None
            except WaitingError as wait:
                return wait.code
        raise AssertionError("The driver never came to rest.")

    async def to_canary(self, **proposal):
        release = await self.propose(**proposal)
        await self.hold_out()
        await self.settle()
        assert (await self.states())[-1] == "canary"
        return release

    async def to_active(self, **proposal):
        release = await self.to_canary(**proposal)
        await self.serve_arms()
        await self.settle()
        assert (await self.states())[-1] == "active"
        return release

    async def publish(self, text):
        place = self.workshop.signer, *self.place
        return await self.database.write(publish_skill, self.admin, *place, text, self.clock())

    async def roll_back_skill(self, to=None):
        place = self.workshop.signer, *self.place
        return await self.database.write(roll_back_skill, self.admin, *place, self.clock(), to)

    async def roll_back(self, name):
        place = self.keys, self.workshop.signer, self.organization_id, self.policy.id, str(name)
        return await self.database.write(roll_back_release, self.admin, *place, self.clock())

    async def lineup(self):
        trusted = self.workshop.trusted
        return await self.database.read(read_lineup, trusted, self.endpoint_id, self.clock())

    async def states(self):
        """Oldest first."""
        owner = OPERATOR, self.organization_id, self.policy.id
        page = await self.database.read(reading.list_releases, *owner, 100)
        return [each.state for each in reversed(page.items)]

    async def detail(self, release):
        return await self._read(reading.get_release, release, self.clock())

    async def receipts(self, release):
        page = await self._read(reading.list_release_receipts, release, 100)
        return [entry.record for entry in page.items]

    async def pairs(self, release):
        return [
            entry.record for entry in (await self._read(reading.list_pairs, release, 100)).items
        ]

    async def blockers(self):
        found = await self.database.read(release_blockers, self.policy, self.clock())
        return {each.code: f"{each.message} {each.next_step}" for each in found}

    async def harmful(self):
        return [rule.id for rule in await self.database.read(harmful_rules, self.keys, self.policy)]

    async def categories(self):
        """Of the runs that the policy has paid for."""
        return [
            row.category for row in await self.rows(select(runs).filter_by(key_id=self.policy.id))
        ]

    async def _read(self, work, release, *more):
        place = self.keys, self.organization_id, self.policy.id, release.id
        return await self.database.read(work, OPERATOR, *place, *more)


async def _awaited(value):
    return await value if hasattr(value, "__await__") else value


async def add_release(installation, tenant):
    """Open a release on the tenant's enrolled endpoint, and give its id."""
    archive, keyring = await Archive.open(installation, tenant), installation.keyring
    config = msgspec.structs.replace(archive.policy.config, validation_evidence_contract=CONTRACT)
    policy, keys = msgspec.structs.replace(archive.policy, config=config), archive.keys

    def freeze(tx):
        revision = load_baseline(tx, keys, keyring.trusted_keys(), policy, 0).revision
        candidate = Candidate("Be exact.", (), Source("window", "first"), revision)
        return open_release(tx, keys, keyring.trusted_keys(), policy, candidate, Grader(), 0)

    return {"releaseId": (await installation.database.write(freeze)).id}
