"""The counter that tells serving processes that something they hold in memory has changed."""

from sqlalchemy import Connection, select, update

from ledger.accounts.tables import installation, organizations


def current_revision(tx: Connection) -> int | None:
    """None until the installation is set up."""
    return tx.execute(select(installation.c.revision)).scalar()


def lock_accounts(tx: Connection) -> int:
    """Raise the revision and return it. Other changes to accounts wait until we commit."""
    transaction = tx.get_nested_transaction() or tx.get_transaction()
    raised_in, revision = tx.info.get("revision", (None, 0))
    # Once only: PostgreSQL slows with each further update of one row in a transaction.
    if raised_in is not transaction:
        raised = update(installation).values(revision=installation.c.revision + 1)
        revision = tx.execute(raised.returning(installation.c.revision)).scalar_one()
        tx.info["revision"] = transaction, revision
    return int(revision)


def raise_revision(tx: Connection, organization_id: str | None) -> None:
    """Announce a change to one organization, or with None to all of them.

    Call it before reading what the change depends on. The row lock that it takes makes other
    changes wait, so checks such as "no other has this name" hold until the commit.
    """
    changed = update(organizations).values(revision=lock_accounts(tx))
    if organization_id is not None:
        changed = changed.where(organizations.c.id == organization_id)
    tx.execute(changed)
