from sqlalchemy import Boolean, Column, Index, PrimaryKeyConstraint, Table

from ledger.database.schema import identifier, metadata, number, reference, text

# The operator's ceiling and an admin's cap are separate rows; the lower one holds.
caps = Table(
    "caps",
    metadata,
    reference("organization_id", "organizations"),
    text("scope"),
    text("scope_id"),
    text("period"),
    text("authority"),
    number("limit_microusd"),
    PrimaryKeyConstraint("scope_id", "period", "authority"),
)

# One serving process's share of one cap in one period. Both amounts run from the slice's start:
# what it may spend in all, and how much of that has reached the balances.
slices = Table(
    "slices",
    metadata,
    identifier(),
    text("journal_id"),
    text("organization_id"),
    text("scope"),
    text("scope_id"),
    text("period"),
    number("first_day"),
    number("granted_microusd"),
    number("drained_microusd"),
    Column("recalled", Boolean, nullable=False),
    Column("lost", Boolean, nullable=False),
    Index(None, "scope_id", "period", "first_day"),
    Index(None, "journal_id", "recalled"),
)
