"""A review: some stored requests, the judge that is frozen for them, and the calls that it made."""

from collections.abc import Iterable, Sequence

import msgspec
from sqlalchemy import Connection, insert, select, update

from learning.calibration.standing import grader_in_force
from learning.calls.model import Answer, Ask, ModelCall
from learning.evidence.places import locate_members
from learning.judges import consulting
from learning.judges.judge import Judge
from learning.policies.contracts import load_contract
from learning.policies.policy import Policy
from learning.review.tables import reviews, subcalls
from ledger.database.engine import Database
from ledger.database.rows import View, fetch_one, upsert
from ledger.errors import InvalidError, NotFoundError


class Review(msgspec.Struct, frozen=True):
    id: str
    organization_id: str
    # The id of the Atlas's owner, such as a policy.
    atlas_id: str
    member_ids: list[str]
    judge: Judge
    started_at_ms: int


class Subcall(View, frozen=True, tag_field="kind", tag="subcall"):
    run_id: str
    step: str
    member_ids: list[str]
    http_status: int
    model_version: str | None
    cost_microusd: int
    # Why a reviewer's or a proposer's output was not accepted.
    rejection: consulting.Limitation | None


def current_judge(tx: Connection, policy: Policy) -> Judge:
    """A review or a release freezes it. It has only guidance that calibration has accepted."""
    config = policy.config
    contract = load_contract(tx, policy.organization_id, config.evaluation_contract_id)
    return Judge(config.evaluation_binding_id, grader_in_force(tx, policy), contract.definition)


def begin_review(tx: Connection, review: Review) -> None:
    ids = review.member_ids
    places = locate_members(tx, review.organization_id, ids, review.started_at_ms)
    if len(places) != len(ids):
        raise NotFoundError("A review takes distinct requests that the organization has stored.")
    if any(each.lane != "learning" and each.source != "sidecar" for _, each in places.values()):
        raise InvalidError(
            "Only requests of the learning lane, and sidecar events, may be reviewed."
        )
    tx.execute(insert(reviews).values(msgspec.to_builtins(review)))


def find_review(tx: Connection, review_id: str) -> Review | None:
    return fetch_one(tx, select(reviews).filter_by(id=review_id), Review)


def recording(database: Database, review_id: str, ask: Ask) -> Ask:
    """An `Ask` whose every answer leaves a receipt with the review."""

    async def recorded(step: str, call: ModelCall) -> Answer:
        answer = await ask(step, call)
        await database.write(_record, review_id, step, call.member_ids, answer)
        return answer

    return recorded


def mark_rejections(tx: Connection, review_id: str, made: Iterable[consulting.Subcall]) -> None:
    for each in made:
        if each.limitation:
            ours = update(subcalls).filter_by(review_id=review_id, run_id=each.run_id)
            tx.execute(ours.values(rejection=each.limitation))


def load_subcalls(tx: Connection, review_id: str) -> list[Subcall]:
    """In the order in which they were reserved."""
    query = select(subcalls).filter_by(review_id=review_id).order_by(subcalls.c.run_id)
    return [Subcall(*row[1:]) for row in tx.execute(query)]


def _record(
    tx: Connection, review_id: str, step: str, member_ids: Sequence[str], answer: Answer
) -> None:
    outcome = answer.http_status, answer.model_version, answer.cost_microusd
    row = (review_id, answer.run_id, step, list(member_ids), *outcome, None)
    tx.execute(upsert(tx, subcalls).values(row).on_conflict_do_nothing())
