from sqlalchemy import JSON, Column, Table

from ledger.database.schema import identifier, metadata, number, reference, text

# With no organization, an override holds for all of them; with no backend, for both.
price_overrides = Table(
    "price_overrides",
    metadata,
    identifier(),
    reference("organization_id", "organizations", nullable=True),
    text("backend", nullable=True),
    text("model"),
    number("effective_at_ms"),
    Column("price", JSON, nullable=False),
    text("actor"),
    number("created_at_ms"),
)
