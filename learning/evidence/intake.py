"""What learning takes from the gateway's runs as they are drained."""

from collections.abc import Sequence

from sqlalchemy import Connection

from learning.evidence.exchange import decode_terms
from learning.evidence.tables import evidence
from learning.skills.revisions import record_adoptions
from ledger.database.rows import insert_many
from ledger.journal.records import Record
from ledger.runs.run import Run
from wire.routes import GENERATIONS


def take_runs(tx: Connection, finished: Sequence[tuple[Run, Record]]) -> None:
    rows = []
    first_uses: dict[tuple[str, int], str] = {}
    for run, record in finished:
        skill_sent = run.attempts[-1].skill_sent
        if skill_sent and run.skill_revision and run.answered and run.operation in GENERATIONS:
            first_uses.setdefault((run.endpoint_id, run.skill_revision), run.id)
        if record.evidence and record.evidence_terms:
            terms = decode_terms(record.evidence_terms)
            rows.append(
                (
                    run.id,
                    run.organization_id,
                    run.endpoint_id,
                    terms.policy_id,
                    terms.policy_version,
                    terms.consent_id,
                    run.status,
                    run.model,
                    run.skill_hash if skill_sent else None,
                    run.started_at_ms + (run.duration_ms or 0),
                    record.evidence,
                )
            )
    insert_many(tx, evidence, rows)
    record_adoptions(tx, first_uses)
