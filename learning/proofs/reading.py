"""Where a proof stands. None of it is content, and it names no final case."""

from types import MappingProxyType

from msgspec.structs import replace
from sqlalchemy import Connection, select

from learning.calibration.bar import Scorecard
from learning.calls.blockers import read_blockers
from learning.calls.limits import Exposure, read_exposure
from learning.calls.model import WaitingError
from learning.policies.blockers import Blocker, Stage, blocker_of
from learning.policies.policy import Policy, load_policy
from learning.proofs.cases import SET_SIZES, SetName
from learning.proofs.groups import SharedBudget, read_shared_budget
from learning.proofs.membership import count_cases
from learning.proofs.paying import budget_limit
from learning.proofs.proof import PROOF_JOB, Ending, Freeze, Proof, State, Trial, open_proof
from learning.proofs.tables import proofs
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.database.rows import View, fetch_all, total
from ledger.runs.tables import NOT_SERVING, balances

MAX_LISTED = 50

_REMEDIES = MappingProxyType(
    {
        "proof_budget_reached": "Add to it with `dharma-gateway proof continue`. Once its review "
        "has begun, only a reconciliation can make room: cancel it, and run another version.",
        "shared_budget_reached": "That ceiling never rises. Cancel a version, to free its earmark.",
        "reservation_overrun": "The group makes no more calls. Cancel the proof.",
    }
)


class Calls(View, frozen=True):
    """Each is a run in the ledger, with all of its attempts."""

    runs: int
    failed_first_attempts: int
    failed_runs: int


class ControlledProof(View, frozen=True):
    policy_id: str
    study_id: str
    study_version: int
    endpoint_id: str
    state: State
    model: str
    cases: dict[SetName, int]
    final_sealed: bool
    calibration: Scorecard | None
    development: Trial | None
    freeze: Freeze | None
    freeze_hash: str | None
    final: Trial | None
    ending: Ending | None
    blocker: Blocker | None
    calls: Calls
    budget_microusd: int
    exposure: Exposure
    shared_budget: SharedBudget | None


def read_proof(
    tx: Connection, actor: Actor, organization_id: str, proof_id: str
) -> ControlledProof:
    return view_proof(tx, open_proof(tx, actor, organization_id, proof_id, "evals:read"))


def list_proofs(tx: Connection, actor: Actor, organization_id: str) -> list[ControlledProof]:
    """The newest."""
    actor.require_scope(organization_id, "evals:read")
    get_organization(tx, actor, organization_id)
    query = select(proofs).filter_by(organization_id=organization_id)
    newest = query.order_by(proofs.c.created_at_ms.desc()).limit(MAX_LISTED)
    return [view_proof(tx, each) for each in fetch_all(tx, newest, Proof)]


def view_proof(tx: Connection, proof: Proof) -> ControlledProof:
    limit, loaded = budget_limit(tx, proof), count_cases(tx, proof.id)
    counts = (total(balances.c[name]).label(name) for name in Calls.__struct_fields__)
    ours = NOT_SERVING, balances.c.key_id == proof.id, balances.c.category != "storage"
    return ControlledProof(
        policy_id=proof.id,
        study_id=proof.study_id,
        study_version=proof.version,
        endpoint_id=proof.endpoint_id,
        state=proof.state,
        model=proof.grader.model,
        cases=loaded,
        final_sealed=proof.freeze is None,
        calibration=proof.calibration,
        development=proof.development,
        freeze=proof.freeze,
        freeze_hash=proof.freeze.hash if proof.freeze else None,
        final=proof.final,
        ending=proof.ending,
        blocker=_find_blocker(tx, proof, load_policy(tx, proof.id), loaded),
        calls=fetch_all(tx, select(*counts).where(*ours), Calls)[0],
        budget_microusd=limit.cap_microusd,
        exposure=read_exposure(tx, limit),
        shared_budget=read_shared_budget(tx, proof.group_id) if proof.group_id else None,
    )


def _find_blocker(
    tx: Connection, proof: Proof, policy: Policy, loaded: dict[SetName, int]
) -> Blocker | None:
    if proof.ending:
        return None
    if policy.config.state == "paused":
        return Blocker("policy_paused", "intake", "It is paused.", "Set its `state` to `enabled`.")
    if proof.state == "loading":
        counts = ", ".join(f"{loaded[name]} of {size} {name}" for name, size in SET_SIZES.items())
        return Blocker(
            "awaiting_cases",
            "intake",
            f"It has {counts} cases.",
            "Send the rest, have the references' manifest admitted, and set `calibrationSetId`.",
        )
    if (found := read_blockers(tx, PROOF_JOB, [proof.id]).get(proof.id)) is None:
        return None
    waiting = WaitingError(found.code, found.message)
    stages: dict[State, Stage] = {"calibrating": "calibration", "developing": "review"}
    blocker = blocker_of(waiting, stages.get(proof.state, "validation"))
    return replace(blocker, next_step=_REMEDIES.get(blocker.code, blocker.next_step))
