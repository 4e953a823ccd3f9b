from sqlalchemy import JSON, Column, Index, PrimaryKeyConstraint, Table

from ledger.database.schema import identifier, metadata, number, reference, text

analyses = Table(
    "analysis_windows",
    metadata,
    identifier(),
    reference("organization_id", "organizations"),
    Column("plan", JSON, nullable=False),
    text("status"),
    number("maximum_credits"),
    number("requested_at_ms"),
    Column("conclusion", JSON(none_as_null=True)),
)

# A window's trajectories. Each part is one review: up to 100 of them, from one endpoint.
window_members = Table(
    "analysis_members",
    metadata,
    text("window_id"),
    text("member_id"),
    number("part"),
    text("endpoint_id"),
    text("agent_id", nullable=True),
    # Null until it is checked, and for good if its content went first.
    Column("screening", JSON(none_as_null=True)),
    PrimaryKeyConstraint("window_id", "member_id"),
    Index(None, "member_id"),
    Index(None, "window_id", "part"),
)
