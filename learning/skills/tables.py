from sqlalchemy import Column, PrimaryKeyConstraint, Table

from ledger.database.schema import Serial, metadata, number, reference, text

# The text is only in the signed payload, so there is no unsigned copy to serve by mistake.
skills = Table(
    "skills",
    metadata,
    reference("organization_id", "organizations"),
    reference("endpoint_id", "endpoints"),
    number("revision"),
    text("hash"),
    text("origin"),
    text("signed_payload"),
    text("signature_base64"),
    text("key_id"),
    number("expires_at_ms"),
    number("created_at_ms"),
    number("revoked_at_ms", nullable=True),
    # The first run that Google answered with this skill in it.
    text("first_run_id", nullable=True),
    PrimaryKeyConstraint("endpoint_id", "revision"),
)

skill_events = Table(
    "skill_events",
    metadata,
    Column("id", Serial, primary_key=True),
    reference("endpoint_id", "endpoints"),
    number("revision"),
    text("kind"),
    text("actor"),
    text("detail"),
    number("at_ms"),
)
