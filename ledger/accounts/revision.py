"""The counter that tells serving processes that something they hold in memory has changed."""

from sqlalchemy import Connection, select, update

from ledger.accounts.tables import installation, organizations


def current_revision(tx: Connection) -> int | None:
    """None until the installation is set up."""
    return tx.execute(select(installation.c.revision)).scalar()


def raise_revision(tx: Connection, organization_id: str | None) -> None:
    """Announce a change to one organization, or with None to all of them.

    Call it before reading what the change depends on. The row lock that it takes puts changes in
    single file, so checks such as "no other has this name" hold until the commit.
    """
    tx.execute(update(installation).values(revision=installation.c.revision + 1))
    changed = update(organizations).values(revision=current_revision(tx))
    if organization_id is not None:
        changed = changed.where(organizations.c.id == organization_id)
    tx.execute(changed)
