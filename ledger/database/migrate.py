"""Bringing a database's schema up to this release."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, column, func, inspect, select, table

from ledger.errors import SetupError

if TYPE_CHECKING:
    from alembic.config import Config

MIGRATIONS = Path(__file__).with_name("migrations")
_ADVISORY_LOCK = 0x646861726D61


def known_versions() -> list[str]:
    return sorted(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def is_current(tx: Connection) -> bool:
    if not inspect(tx).has_table("alembic_version"):
        return False
    version = tx.scalar(select(column("version_num")).select_from(table("alembic_version")))
    if version not in known_versions():
        raise SetupError(
            f"The database has schema {version}, from a later release. Upgrade dharma-gateway."
        )
    return bool(version == known_versions()[-1])


def migrate(tx: Connection) -> None:
    """Apply what is missing. Of replicas that start together, one works and the rest wait."""
    # Alembic takes longer to import than most commands take to run.
    from alembic import command

    if tx.dialect.name == "postgresql":
        tx.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    command.upgrade(alembic_config(tx), "head")


def alembic_config(tx: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": tx})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config
