"""`skill`: an operator's own skills, signed and served."""

import click

from gateway.cli.files import read_text
from gateway.cli.session import Report, Session, with_endpoint
from gateway.cli.text import moment, table
from learning.skills.events import list_events
from learning.skills.publishing import SkillRevision, list_skills, publish_skill, roll_back_skill
from ledger.accounts.endpoints import Endpoint
from ledger.clock import now_ms
from ledger.errors import ConflictError, NotFoundError


@click.group()
def skill() -> None:
    """Publish and roll back signed skills."""


@skill.command()
@click.argument("text", metavar="FILE", callback=lambda _ctx, _param, file: read_text(file))
@with_endpoint
async def publish(session: Session, endpoint: Endpoint, text: str) -> Report:
    """Sign the text in FILE, and serve it as the endpoint's skill. `-` is standard input."""
    serving = await session.write(
        publish_skill,
        session.keyring.signer(),
        endpoint.organization_id,
        endpoint.id,
        text,
        now_ms(),
    )
    return Report(serving, f"Endpoint {endpoint.name} serves {_called(serving)}.")


@skill.command()
@click.option(
    "--to",
    type=click.IntRange(min=0),
    metavar="N",
    help="Revoke every revision after this one. 0 is no skill.",
)
@with_endpoint
async def rollback(session: Session, endpoint: Endpoint, to: int | None) -> Report:
    """Revoke the newest revision, and serve the one before it."""
    done = await session.write(
        roll_back_skill,
        session.keyring.signer(),
        endpoint.organization_id,
        endpoint.id,
        now_ms(),
        to,
    )
    revoked = ", ".join(map(str, done.revoked_revisions))
    return Report(
        done,
        f"Revoked revision {revoked}. Endpoint {endpoint.name} serves {_called(done.serving)}.",
    )


@skill.command("list")
@with_endpoint
async def list_(session: Session, endpoint: Endpoint) -> Report:
    """List an endpoint's revisions, newest first."""
    revisions = await _revisions(session, endpoint)
    header = ("revision", "state", "origin", "created", "hash")
    rows = ((r.revision, r.state, r.origin, moment(r.created_at_ms), r.hash) for r in revisions)
    return Report(revisions, table(header, rows, empty="The endpoint has no skills."))


@skill.command()
@click.argument("revision", type=int, required=False)
@with_endpoint
async def show(session: Session, endpoint: Endpoint, revision: int | None) -> Report:
    """Print the text of a revision: by default, the one being served."""
    revisions = await _revisions(session, endpoint)
    if revision is None:
        found = [each for each in revisions if each.state in ("published", "active")]
    else:
        found = [each for each in revisions if each.revision == revision]
    if not found:
        raise NotFoundError(
            "The endpoint serves no skill." if revision is None else "There is no such revision."
        )
    if found[0].text is None:
        raise ConflictError("That revision fails verification, so its text cannot be trusted.")
    return Report(found[0], found[0].text.split("\n"))


@skill.command()
@with_endpoint
async def events(session: Session, endpoint: Endpoint) -> Report:
    """List what has happened to an endpoint's skills, newest first."""
    found = await session.read(list_events, endpoint.organization_id, endpoint.id)
    rows = ((moment(e.at_ms), e.revision, e.kind, e.actor, e.detail or None) for e in found)
    header = ("time", "revision", "event", "actor", "detail")
    return Report(found, table(header, rows, empty="The endpoint has no skills."))


async def _revisions(session: Session, endpoint: Endpoint) -> list[SkillRevision]:
    trusted = session.keyring.trusted_keys()
    return await session.read(list_skills, trusted, endpoint.organization_id, endpoint.id, now_ms())


def _called(serving: SkillRevision | None) -> str:
    return f"revision {serving.revision}, {serving.hash}" if serving else "no skill"
