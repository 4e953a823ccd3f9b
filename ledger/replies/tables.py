from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    LargeBinary,
    PrimaryKeyConstraint,
    String,
    Table,
    func,
    literal_column,
)

from ledger.database.schema import metadata, text

replies = Table(
    "replies",
    metadata,
    text("endpoint_id"),
    Column("key_digest", LargeBinary, nullable=False),
    Column("request_digest", LargeBinary, nullable=False),
    Column("run_id", String, nullable=False, unique=True),
    # The journal that the reply will come by; null once it has.
    Column("journal_id", String, index=True),
    Column("expires_at_ms", BigInteger, nullable=False, index=True),
    # Null while the call is under way, and empty if it ended with no reply to keep.
    Column("sealed", LargeBinary),
    # A keyed hash of the call's session id, or 0.
    Column("session_key", BigInteger, nullable=False, index=True),
    PrimaryKeyConstraint("endpoint_id", "key_digest"),
)

has_reply = func.length(replies.c.sealed) > literal_column("0")
# For withdrawals, which must not read again what they have erased.
Index(
    None,
    replies.c.endpoint_id,
    replies.c.run_id,
    sqlite_where=has_reply,
    postgresql_where=has_reply,
)
