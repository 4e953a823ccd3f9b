"""`calibration`: from reserved references to a bound set, and how graders have done on it."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import click
import msgspec
from sqlalchemy import Connection

from gateway.cli.authorities import authority, read_private_key
from gateway.cli.choices import choose
from gateway.cli.files import read_text
from gateway.cli.label_export import Sheet
from gateway.cli.label_import import read_labels
from gateway.cli.session import Report, Session, with_policy, with_settings
from gateway.cli.text import aligned, counted, json_text, moment, printable, table
from gateway.settings import Settings
from learning.calibration.admission import ReferenceSubmission, submit_references
from learning.calibration.authorities import list_authorities
from learning.calibration.manifest import (
    MAX_LIFETIME_MS,
    SET_SIZE,
    LabelSource,
    SignedManifest,
    read_manifest,
    sign_manifest,
)
from learning.calibration.reading import CalibrationStatus, list_grader_revisions
from learning.calibration.reserved import compose_manifest, list_reserved, open_reserved
from learning.judges.cases import case_of
from learning.judges.stored import find_manual_text
from learning.policies.contracts import Dimension, load_contract
from learning.policies.enrolment import amend_policy
from learning.policies.policy import Policy
from learning.policies.status import read_policy
from ledger.accounts.actors import Actor
from ledger.clock import DAY_MS, now_ms
from ledger.errors import InvalidError

_SHOWN_REVISIONS = 20


@click.group(commands=[authority])
def calibration() -> None:
    """Test graders against labels that a trusted key has signed."""


@calibration.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--all", "with_old", is_flag=True, help="Also those that are in a set already.")
@with_policy
async def export(session: Session, policy: Policy, folder: Path, with_old: bool) -> Report:
    """Write the reserved references to a new FOLDER, unencrypted, as a sheet to label."""
    dimensions = await session.database.read(_dimensions_of, policy)
    reserved = await session.read(list_reserved, policy.organization_id, policy.id, now_ms())
    wanted = [each for each in reserved if not each.unusable and (with_old or not each.in_a_set)]
    if not wanted:
        raise InvalidError(
            "The endpoint has no new references. Send requests with `x-dharma-evidence-role: "
            "calibration`, on a key from `key create --calibration`."
        )
    sheet, keys, count = Sheet(folder, [d.id for d in dimensions]), session.keyring.master_keys(), 0
    for each in wanted:
        exchange = await session.read(open_reserved, keys, policy, each.member_id, now_ms())
        place = session.keyring.trusted_keys(), policy.organization_id, each.member_id, now_ms()
        manual_text = await session.database.read(find_manual_text, *place)
        count += sheet.add(case_of(each.member_id, exchange, None, manual_text))
    path, left_out = sheet.save(), len(reserved) - count
    lines = [
        f"Wrote {counted(count, 'reference')} to {path}, and left out {left_out:,}.",
        f"Label {SET_SIZE} of them pass, fail or severe in each of these columns:",
        *(f"  {each.id}: {each.description}" for each in dimensions),
    ]
    return Report({"path": str(path), "references": count, "leftOut": left_out}, lines)


@calibration.command()
@click.argument("file")
@click.option(
    "--label-source",
    type=click.Choice(get_args(LabelSource)),
    required=True,
    help="Who or what wrote the labels. A grader's own answers are neither.",
)
@click.option("--authority", "signer", help="Who will sign it, if there are several.")
@click.option(
    "--days",
    type=click.IntRange(1, MAX_LIFETIME_MS // DAY_MS),
    default=90,
    show_default=True,
    help="How long it holds. Binding it keeps its requests that long.",
)
@with_policy
async def build(
    session: Session,
    policy: Policy,
    file: str,
    label_source: LabelSource,
    signer: str | None,
    days: int,
) -> Report:
    """Check a labelled sheet, and print its manifest."""
    dimensions = await session.database.read(_dimensions_of, policy)
    owner, keys, at_ms = policy.organization_id, session.keyring.master_keys(), now_ms()
    reserved = await session.read(list_reserved, owner, policy.id, at_ms)
    unusable = {each.member_id: each.unusable for each in reserved}
    read = read_labels(read_text(file), [each.id for each in dimensions], unusable)
    if read.problems:
        lines = [f"{file} has {counted(len(read.problems), 'problem')}.", *read.problems]
        raise click.ClickException("\n".join(map(printable, lines)))
    standing = [a for a in await session.read(list_authorities, owner) if not a.revoked_at_ms]
    if not standing:
        raise InvalidError("No authority is admitted. Run `calibration authority admit` first.")
    signer_id = choose(standing, signer, "authority", "with --authority").id
    labels = dict(sorted(read.labels.items()))
    manifest = await session.database.read(
        compose_manifest, keys, policy, signer_id, labels, label_source, days * DAY_MS, at_ms
    )
    return _document(manifest)


@calibration.command()
@click.argument("file")
@click.option("--key", "key_file", required=True, metavar="FILE", help="The authority's key.")
@with_settings
async def sign(_settings: Settings, file: str, key_file: str) -> Report:
    """Print a manifest with its signature. It needs no installation."""
    return _document(sign_manifest(read_manifest(read_text(file)), read_private_key(key_file)))


@calibration.command()
@click.argument("file")
@click.option("--bind", "binds", is_flag=True, help="Bind the set too, which starts paid work.")
@with_policy
async def submit(session: Session, policy: Policy, file: str, binds: bool) -> Report:
    """Admit a signed manifest as a reference set."""
    try:
        signed = msgspec.json.decode(read_text(file), type=SignedManifest)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"{file} is not what `calibration sign` prints: {error}.") from None
    submission = ReferenceSubmission(
        signed.signed_manifest, signed.signature_base64, policy.revision
    )
    keys, owner = session.keyring.master_keys(), policy.organization_id
    receipt = await submit_references(
        session.database, session.actor, keys, owner, policy.id, None, submission
    )
    admitted = f"Set {receipt.set_id} {'was already' if receipt.replayed else 'is'} admitted."
    if not binds:
        return Report(receipt, f"{admitted} `calibration bind {receipt.set_id}` puts it to use.")
    return Report(receipt, [admitted, _bound(await session.write(_bind, policy, receipt.set_id))])


@calibration.command()
@click.argument("set_id", metavar="SET|none")
@with_policy
async def bind(session: Session, policy: Policy, set_id: str) -> Report:
    """Calibrate the endpoint's graders on a set, or with `none` on no set."""
    policy = await session.write(_bind, policy, None if set_id.lower() == "none" else set_id)
    return Report(policy, _bound(policy))


@calibration.command()
@with_policy
async def status(session: Session, policy: Policy) -> Report:
    """Show the grader in force, and how each grader has done."""
    owner = policy.organization_id
    found = await session.read(read_policy, owner, policy.id, now_ms())
    page = await session.read(list_grader_revisions, owner, policy.id, _SHOWN_REVISIONS, None)
    blockers = [each for each in found.blockers if each.stage == "calibration"]
    rows = (
        (r.number, "suggested" if r.checkpoint_id else "in force", r.state, r.reason)
        for r in page.items
    )
    lines = [
        *aligned(_figures(found.calibration, policy, found.progress.lanes.calibration)),
        "",
        *table(
            ("revision", "grader", "state", "reason"), rows, empty="No grader has been measured."
        ),
    ]
    for blocker in blockers:
        lines += ["", blocker.message, f"  {blocker.next_step}"]
    view = {"calibration": found.calibration, "revisions": page.items, "blockers": blockers}
    return Report(view, lines)


def _figures(
    found: CalibrationStatus, policy: Policy, reserved: int
) -> Iterator[tuple[str, object]]:
    yield "Grader", found.grader.model
    yield "Guidance", found.grader.guidance or None
    yield "Calibrated", found.calibrated
    yield "References reserved", f"{reserved:,}"
    yield "Bound set", policy.config.calibration_set_id
    yield "It expires", moment(found.set_expires_at_ms)
    yield "Attempts left", found.attempts_left


def _dimensions_of(tx: Connection, policy: Policy) -> tuple[Dimension, ...]:
    contract = load_contract(tx, policy.organization_id, policy.config.evaluation_contract_id)
    return contract.definition.dimensions


def _bind(tx: Connection, actor: Actor, policy: Policy, set_id: str | None) -> Policy:
    mode = "calibrated_automatic" if set_id else policy.config.rubric_learning
    return amend_policy(tx, actor, policy, rubric_learning=mode, calibration_set_id=set_id)


def _bound(policy: Policy) -> str:
    if set_id := policy.config.calibration_set_id:
        return f"Set {set_id} is bound. `calibration status` shows how graders do on it."
    return "No set is bound, so no grader counts as calibrated."


def _document(view: object) -> Report:
    return Report(view, json_text(view))
