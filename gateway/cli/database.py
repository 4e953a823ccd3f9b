"""`database`: copying the embedded database, to a file or to PostgreSQL."""

import contextlib
import os
import shlex
from pathlib import Path

import click
from sqlalchemy import Connection, make_url

import gateway.schema  # noqa: F401  (the copy must know every table)
from gateway.cli.files import holding_lock
from gateway.cli.ledger import verification_lines
from gateway.cli.session import Report, Session, with_session, with_settings
from gateway.cli.status import count_writers
from gateway.cli.text import counted
from gateway.settings import Settings, read_secret_file
from learning.evidence.sink import RunSink
from ledger.database.backup import back_up
from ledger.database.engine import open_database
from ledger.database.migrate import migrate
from ledger.database.rows import View
from ledger.database.transfer import Transfer, transfer_database
from ledger.errors import ConflictError, InvalidError
from ledger.journal.drain import Drain
from ledger.journal.folder import journal_folders
from ledger.runs.verification import Verification, verify_ledger

TARGET_VARIABLE = "DHARMA_TARGET_DATABASE_URL"


class Move(Transfer, frozen=True):
    verification: Verification
    # What to set before the next start. A secret is named by its file, or left for the operator.
    variables: dict[str, str]


class Backup(View, frozen=True):
    file: str
    size_bytes: int


@click.group()
def database() -> None:
    """Back up an embedded installation, or move it."""


@database.command()
@click.argument("file", type=click.Path(path_type=Path))
@with_settings
async def backup(settings: Settings, file: Path) -> Report:
    """Write a consistent copy of the embedded database to a new file, while the gateway runs.

    It migrates nothing, so a new release can back up an earlier one's database.
    """
    if not settings.embedded:
        raise ConflictError("DHARMA_DATABASE_URL names PostgreSQL. Back it up with pg_dump.")
    made = Backup(str(file), back_up(_sqlite_file(settings), file))
    advice = "It holds no key: keep the master and signing keys too, in another place."
    return Report(made, f"Wrote {counted(made.size_bytes, 'byte')} to {file}. {advice}")


@database.command("move-to-postgres")
@click.option("--to", metavar="URL", help=f"An empty database.  [default: {TARGET_VARIABLE}]")
@click.option(
    "--to-file",
    type=click.Path(path_type=Path),
    help="A file that holds the URL, which keeps a password out of the shell's history.",
)
@with_session
async def move_to_postgres(session: Session, to: str | None, to_file: Path | None) -> Report:
    """Copy everything into an empty PostgreSQL database, and verify the copy.

    Stop the gateway first. The SQLite file stays, so you can go back to it.
    """
    settings = session.settings
    if not settings.embedded:
        raise ConflictError(
            "DHARMA_DATABASE_URL already names PostgreSQL. Unset it to move the embedded database."
        )
    target = open_database(_target_url(to, to_file))
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(target.close)
        stack.enter_context(holding_lock(settings.data_dir / "drain.lock", _running(settings)))
        drain = Drain(session.database, settings.journal_dir, RunSink(session.keyring.master_keys))
        while journal_folders(settings.journal_dir):
            _require_no_writer(settings)
            await drain.step()
        transfer, verification = await target.write(_copy, session)
    move = Move(transfer.rows_by_table, verification, _variables(session, to_file))
    return Report(
        move,
        [
            f"Copied {counted(sum(move.rows_by_table.values()), 'row')}.",
            *verification_lines(verification),
            "Set these before the next start, or the gateway will carry on with the SQLite file:",
            *(f"  {name}={shlex.quote(value)}" for name, value in move.variables.items()),
        ],
    )


def _sqlite_file(settings: Settings) -> Path:
    named = settings.database_url and make_url(settings.database_url).database
    return Path(named or settings.sqlite_path)


def _target_url(to: str | None, to_file: Path | None) -> str:
    if to is not None and to_file is not None:
        raise InvalidError("Give --to or --to-file, not both.")
    url = read_secret_file(to_file) if to_file else to or os.environ.get(TARGET_VARIABLE, "")
    if not url.strip().startswith("postgres"):
        raise InvalidError(
            "Give a URL like postgresql://user:password@host/name "
            f"with --to, --to-file or {TARGET_VARIABLE}."
        )
    return url.strip()


def _require_no_writer(settings: Settings) -> None:
    if count_writers(settings.journal_dir):
        raise ConflictError(_running(settings))


def _running(settings: Settings) -> str:
    return f"A gateway is running on {settings.data_dir}. Stop it first."


def _copy(tx: Connection, session: Session) -> tuple[Transfer, Verification]:
    """In one transaction, so that a move that fails leaves the target as it was."""
    settings = session.settings
    migrate(tx)
    transfer = transfer_database(tx, _sqlite_file(settings))
    verification = verify_ledger(tx, session.actor)
    if not verification.ok:
        raise ConflictError(
            "The copied ledger does not agree with itself, so nothing was moved. "
            "Run `dharma-gateway ledger verify`."
        )
    # A gateway that started meanwhile would be writing to the database left behind.
    if journal_folders(settings.journal_dir):
        raise ConflictError(_running(settings))
    return transfer, verification


def _variables(session: Session, to_file: Path | None) -> dict[str, str]:
    settings, keyring = session.settings, session.keyring
    variables = {"DHARMA_DATABASE_URL": "<the target's URL>"}
    if to_file is not None:
        variables = {"DHARMA_DATABASE_URL_FILE": str(to_file.absolute())}
    for name, configured, file in (
        ("DHARMA_MASTER_KEY_FILE", settings.master_key, keyring.master_file),
        ("DHARMA_SIGNING_KEY_FILE", settings.signing_key, keyring.signing_file),
        ("DHARMA_TRUSTED_KEYS_FILE", settings.trusted_keys, keyring.trusted_file),
    ):
        if configured is None and file.exists():
            variables[name] = str(file)
    return variables
