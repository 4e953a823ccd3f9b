"""`proof`: price, run and report on a controlled proof, from a file of cases."""

import base64
import functools
from typing import get_args

import click
import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from rich.console import Console
from sqlalchemy import Connection

from gateway.cli.authorities import read_private_key
from gateway.cli.choices import choose, choose_binding
from gateway.cli.files import read_text
from gateway.cli.following import EXIT_FAILED, EXIT_PASSED, EXIT_UNDECIDED, needs_a_person, readings
from gateway.cli.options import USD, together
from gateway.cli.proof_groups import budget_group
from gateway.cli.proof_reports import progress_line, summary
from gateway.cli.session import Report, Session, with_organization, with_settings
from gateway.cli.text import table
from gateway.settings import Settings
from learning.calibration.authorities import find_by_key, require_admitted
from learning.calibration.manifest import LabelSource
from learning.policies.config import DEFAULT_GRADER_MODEL, PolicyState
from learning.policies.consents import ConsentTerms, grant_consent
from learning.policies.enrolment import amend_policy
from learning.policies.forecast import about_usd
from learning.policies.policy import load_policy
from learning.proofs.casefile import CaseFile, read_case_file
from learning.proofs.continuation import pause_for_top_up, top_up
from learning.proofs.groups import list_groups
from learning.proofs.launching import Launch, Signatory, check_unspent, launch_proof
from learning.proofs.lifecycle import cancel_proof
from learning.proofs.planning import Estimate, ProofPlan, estimate_proof
from learning.proofs.reading import list_proofs, read_proof
from learning.proofs.reports import read_report
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import Organization, OrganizationChange, change_organization
from ledger.clock import now_ms
from ledger.errors import ConflictError, InvalidError
from ledger.money import format_usd

EXIT_CODES = {"passed": EXIT_PASSED, "failed": EXIT_FAILED}
IDLE_PATIENCE_SECONDS = 120

_wait_option = click.option(
    "--wait-seconds",
    type=click.IntRange(min=0),
    default=7200,
    show_default=True,
    help="How long to wait for the proof, which goes on afterwards.",
)
_file_options = together(
    click.argument("file"),
    click.option(
        "--model",
        default=DEFAULT_GRADER_MODEL,
        show_default=True,
        callback=lambda _context, _option, name: name.removeprefix("models/"),
        help="It answers, reviews and grades. A reply from another fails the proof.",
    ),
    click.option("--binding", help="The binding that pays, if there are several."),
)


@click.group(commands=[budget_group])
def proof() -> None:
    """Test whether a learned skill helps, on cases that are sealed until it is frozen."""


@proof.command()
@click.option("--seed", type=int, default=0, help="Another seed gives other cases.")
@click.option("--side-effect", is_flag=True, help="Add final cases that the skill will harm.")
@with_settings
async def sample(_: Settings, seed: int, side_effect: bool) -> Report:
    """Print a file of cases from the sample application."""
    from gateway.demo.cases import sample_cases

    cases = list(sample_cases(seed, side_effect=side_effect))
    return Report(cases, msgspec.json.Encoder().encode_lines(cases))


@proof.command()
@_file_options
@with_organization
async def plan(
    session: Session, owner: Organization, file: str, model: str, binding: str | None
) -> Report:
    """Check the cases in FILE, and estimate what a proof would cost. This is free."""
    _, estimate = await _examine(session, owner.id, read_case_file(read_text(file)), model, binding)
    lines = [
        "The file has 20 development cases, 100 references and 100 final cases, all apart.",
        f"About {estimate.calls} calls to {model} should cost {about_usd(estimate.cost_microusd)}.",
        f"Allow a budget of {about_usd(estimate.budget_microusd)}, to reserve the last of them.",
    ]
    return Report(estimate, lines)


@proof.command()
@_file_options
@click.option("--study", required=True, help="A name. Each run under it is another version.")
@click.option("--budget-usd", type=USD, required=True, help="What this version may spend in all.")
@click.option("--group", help="A budget group's id or name, whose ceiling it comes under too.")
@click.option("--key", "key_file", required=True, help="An admitted authority's private key file.")
@click.option(
    "--label-source",
    type=click.Choice(get_args(LabelSource)),
    required=True,
    help="Where the references' labels came from. The authority vouches for this.",
)
@click.option("--consent-to-store-content", "consent", is_flag=True, help="Agree to keep them.")
@_wait_option
@with_organization
async def run(
    session: Session,
    owner: Organization,
    file: str,
    model: str,
    binding: str | None,
    study: str,
    budget_usd: int,
    group: str | None,
    key_file: str,
    label_source: LabelSource,
    consent: bool,
    wait_seconds: int,
) -> Report:
    """Run a proof on the cases in FILE. Exits with 0 on a pass, 3 on a fail, 4 on neither."""
    if not consent:
        raise InvalidError(
            "A proof stores its cases and their answers, encrypted, for 30 days. "
            "Add --consent-to-store-content to agree."
        )
    cases, key = read_case_file(read_text(file)), read_private_key(key_file)
    binding_id, _ = await _examine(session, owner.id, cases, model, binding)
    authority_id = await session.database.read(_authority_of, owner.id, key)
    groups = await session.read(list_groups, owner.id)
    group_id = choose(groups, group, "budget group").id if group else None
    consent_id = await session.write(_grant, owner.id)
    planned = ProofPlan(study, binding_id, consent_id, budget_usd, model)
    launch = Launch(owner.id, planned, cases, Signatory(authority_id, key, label_source), group_id)
    keys = session.keyring.master_keys()
    proof_id = await launch_proof(session.database, session.actor, keys, launch)
    click.echo(f"Proof {proof_id} is launched. A running gateway works on it.", err=True)
    return await _result(session, owner.id, proof_id, wait_seconds)


@proof.command()
@click.argument("proof_id")
@_wait_option
@with_organization
async def report(session: Session, owner: Organization, proof_id: str, wait_seconds: int) -> Report:
    """Wait for a proof, and report on it. Exits as `run` does."""
    return await _result(session, owner.id, proof_id, wait_seconds)


@proof.command("continue")
@click.argument("proof_id")
@click.option("--add-usd", type=USD, required=True, help="What to add to its budget.")
@_wait_option
@with_organization
async def continue_(
    session: Session, owner: Organization, proof_id: str, add_usd: int, wait_seconds: int
) -> Report:
    """Add to the budget of a proof whose review has not begun, and go on. Exits as `run` does."""
    earlier_state = await session.write(pause_for_top_up, owner.id, proof_id)
    try:
        await _top_up_when_idle(session, owner.id, proof_id, add_usd)
    except BaseException:
        await session.write(_set_state, proof_id, earlier_state)
        raise
    return await _result(session, owner.id, proof_id, wait_seconds)


@proof.command("list")
@with_organization
async def list_(session: Session, owner: Organization) -> Report:
    """List the latest proofs."""
    found = await session.read(list_proofs, owner.id)
    rows = (
        (p.policy_id, p.study_id, p.study_version, p.state, format_usd(p.exposure.settled_microusd))
        for p in found
    )
    header = ("id", "study", "version", "state", "settled")
    return Report(found, table(header, rows, empty="There are no proofs."))


@proof.command()
@click.argument("proof_id")
@with_organization
async def cancel(session: Session, owner: Organization, proof_id: str) -> Report:
    """Stop a proof for good. One that has ended keeps its result."""
    ending = await session.write(cancel_proof, owner.id, proof_id)
    return Report(ending, f"The proof is over. {ending.message}")


async def _examine(
    session: Session, owner: str, cases: CaseFile, model: str, binding: str | None
) -> tuple[str, Estimate]:
    """The id of the binding that pays, and the price."""
    paying = (await session.read(choose_binding, owner, binding)).id
    await session.read(check_unspent, session.keyring.master_keys(), owner, cases)
    estimate = await session.read(estimate_proof, owner, paying, model, cases.size_bytes, now_ms())
    return paying, estimate


def _authority_of(tx: Connection, owner: str, key: Ed25519PrivateKey) -> str:
    public_key = base64.b64encode(key.public_key().public_bytes_raw()).decode()
    if (known := find_by_key(tx, owner, public_key)) is None:
        raise ConflictError(
            "The key is not that of an admitted authority. If you trust it, run "
            f"`dharma-gateway calibration authority admit NAME {public_key}`."
        )
    return require_admitted(tx, owner, known.id).id


def _grant(tx: Connection, actor: Actor, owner: str) -> str:
    change_organization(tx, actor, owner, OrganizationChange(learning_granted=True))
    return grant_consent(tx, actor, owner, ConsentTerms()).id


async def _top_up_when_idle(session: Session, owner: str, proof_id: str, microusd: int) -> None:
    """A paused proof's job can still be claimed, so only the write itself can tell it is idle."""

    async def attempt() -> bool:
        return await session.write(top_up, owner, proof_id, microusd)

    async for is_added in readings(attempt, await attempt(), IDLE_PATIENCE_SECONDS):
        if is_added:
            return
    raise ConflictError("Its work is still under way. Try again later.", code="study_not_idle")


def _set_state(tx: Connection, actor: Actor, proof_id: str, state: PolicyState) -> None:
    amend_policy(tx, actor, load_policy(tx, proof_id), state=state)


async def _result(session: Session, owner: str, proof_id: str, wait_seconds: int) -> Report:
    console, announced = Console(stderr=True), None
    read = functools.partial(session.read, read_proof, owner, proof_id)
    with console.status("") as status:
        async for latest in readings(read, await read(), wait_seconds):
            if latest.ending or needs_a_person(latest.blocker):
                break
            status.update(progress_line(latest))
            if not console.is_terminal and announced != latest.state:
                click.echo(progress_line(latest), err=True)
                announced = latest.state
    keys = session.keyring.master_keys()
    found = await session.read(read_report, keys, owner, proof_id, now_ms())
    return Report(found, summary(found), EXIT_CODES.get(found.proof.state, EXIT_UNDECIDED))
