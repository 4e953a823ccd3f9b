from sqlalchemy import Column, LargeBinary, Table

from ledger.database.schema import identifier, metadata, number, text

# A gateway run's evidence has the run's id. It has no foreign keys: a drain must never be refused.
evidence = Table(
    "evidence",
    metadata,
    identifier(),
    text("organization_id"),
    text("endpoint_id"),
    text("policy_id"),
    number("policy_version"),
    text("consent_id"),
    text("status"),
    text("model"),
    text("skill_hash", nullable=True),
    number("completed_at_ms"),
    Column("sealed", LargeBinary, nullable=False),
)
