"""Mark that evidence may lie on shared sheets, and attachments may be stored decoded.

No table changes. An earlier release would erase the wrong bytes, and this keeps it from starting.
"""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
