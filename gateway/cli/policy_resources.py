"""`consent` and `contract`: what a learning policy refers to."""

import click

from gateway.cli.session import Report, Session, with_organization
from gateway.cli.text import moment, table
from learning.policies import consents, contracts
from learning.policies.consents import MAX_IMAGE_BYTES, MAX_RETENTION_DAYS, ConsentTerms
from learning.policies.contracts import ContractState
from ledger.accounts.organizations import Organization

_DEFAULT_TERMS = ConsentTerms()


@click.group()
def consent() -> None:
    """Consent to keep requests and answers. A policy names one as its evidencePolicyId."""


@consent.command()
@click.option(
    "--mime-type",
    "mime_types",
    multiple=True,
    default=_DEFAULT_TERMS.allowed_mime_types,
    show_default=True,
    help="An attachment type that may be kept, such as image/png or image/*. Repeatable.",
)
@click.option("--no-attachments", is_flag=True, help="Keep only requests that have none.")
@click.option(
    "--max-image-bytes",
    type=click.IntRange(0, MAX_IMAGE_BYTES),
    default=_DEFAULT_TERMS.max_image_bytes,
    show_default=True,
    help="The largest image that may be kept.",
)
@click.option(
    "--retention-days",
    type=click.IntRange(1, MAX_RETENTION_DAYS),
    default=_DEFAULT_TERMS.retention_days,
    show_default=True,
    help="How long content is kept.",
)
@with_organization
async def grant(
    session: Session,
    owner: Organization,
    mime_types: tuple[str, ...],
    no_attachments: bool,
    max_image_bytes: int,
    retention_days: int,
) -> Report:
    """Record a consent. Nothing is kept until a policy names it."""
    if no_attachments and mime_types != _DEFAULT_TERMS.allowed_mime_types:
        raise click.UsageError("Give --mime-type or --no-attachments, not both.")
    terms = ConsentTerms(
        allowed_mime_types=() if no_attachments else mime_types,
        max_image_bytes=max_image_bytes,
        retention_days=retention_days,
    )
    granted = await session.write(consents.grant_consent, owner.id, terms)
    return Report(granted, f"Consent is recorded. evidencePolicyId: {granted.id}")


@consent.command("list")
@with_organization
async def list_consents(session: Session, owner: Organization) -> Report:
    """List an organization's consents."""
    found = await session.read(consents.list_consents, owner.id)
    header = ("id", "mime types", "image bytes", "days", "granted", "withdrawn")
    rows = (
        (
            each.id,
            ",".join(each.allowed_mime_types) or None,
            each.max_image_bytes,
            each.retention_days,
            moment(each.granted_at_ms),
            moment(each.withdrawn_at_ms),
        )
        for each in found
    )
    return Report(found, table(header, rows, empty="There are no consents."))


@consent.command()
@click.argument("consent_id")
@with_organization
async def withdraw(session: Session, owner: Organization, consent_id: str) -> Report:
    """Stop capture under a consent, and have all that it kept erased. This is final."""
    withdrawn = await session.write(consents.withdraw_consent, owner.id, consent_id)
    return Report(withdrawn, "Consent is withdrawn. A running gateway erases what it kept.")


@click.group()
def contract() -> None:
    """Evaluation contracts: the dimensions on which answers are scored."""


@contract.command("install-starter")
@with_organization
async def install_starter(session: Session, owner: Organization) -> Report:
    """Install the starter contract, unless an active copy is there."""
    starter = await session.write(contracts.install_starter_contract, owner.id)
    return Report(starter, f"The starter contract is active. evaluationContractId: {starter.id}")


@contract.command("list")
@with_organization
async def list_contracts(session: Session, owner: Organization) -> Report:
    """List an organization's contracts."""
    found = await session.read(contracts.list_contracts, owner.id)
    rows = (
        (c.id, c.definition.name, c.state, ",".join(d.id for d in c.definition.dimensions))
        for c in found
    )
    header = ("id", "name", "state", "dimensions")
    return Report(found, table(header, rows, empty="There are no contracts."))


@contract.command()
@click.argument("contract_id")
@with_organization
async def activate(session: Session, owner: Organization, contract_id: str) -> Report:
    """Let policies use a contract, and judge new events and analyses by it."""
    return await _set_state(session, owner, contract_id, "active")


@contract.command()
@click.argument("contract_id")
@with_organization
async def retire(session: Session, owner: Organization, contract_id: str) -> Report:
    """Take a contract out of use. Its policies go on keeping evidence, and show a blocker."""
    return await _set_state(session, owner, contract_id, "retired")


@contract.command()
@click.argument("contract_id")
@with_organization
async def reject(session: Session, owner: Organization, contract_id: str) -> Report:
    """Turn a proposal down. This is final."""
    return await _set_state(session, owner, contract_id, "rejected")


async def _set_state(
    session: Session, owner: Organization, contract_id: str, state: ContractState
) -> Report:
    changed = await session.write(contracts.set_contract_state, owner.id, contract_id, state)
    return Report(changed, f"Contract {changed.definition.name} is {changed.state}.")
