from sqlalchemy import Boolean, Column, Table

from ledger.database.schema import identifier, metadata, number

# How far each journal has been drained, and when its host last said that it still exists.
journals = Table(
    "journals",
    metadata,
    identifier(),
    number("segment"),
    number("position"),
    number("seen_at_ms"),
    Column("lost", Boolean, nullable=False),
)
