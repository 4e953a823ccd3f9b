from sqlalchemy import JSON, Column, ForeignKey, String, Table

from ledger.database.schema import identifier, metadata, number, reference, text

# The specification calls a consent an evidence policy.
consents = Table(
    "consents",
    metadata,
    identifier(),
    reference("organization_id", "organizations"),
    text("granted_by"),
    number("granted_at_ms"),
    number("withdrawn_at_ms", nullable=True),
)

contracts = Table(
    "evaluation_contracts",
    metadata,
    identifier(),
    reference("organization_id", "organizations"),
    text("state"),
    text("hash"),
    Column("definition", JSON, nullable=False),
    number("created_at_ms"),
)

policies = Table(
    "learning_policies",
    metadata,
    identifier(),
    reference("organization_id", "organizations"),
    Column("endpoint_id", String, ForeignKey("endpoints.id"), nullable=False, unique=True),
    number("revision"),
    number("version"),
    Column("config", JSON, nullable=False),
    number("created_at_ms"),
    number("updated_at_ms"),
)
