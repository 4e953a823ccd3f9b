"""`price`: the prices in force, and the operator's overrides."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import click
import msgspec
from sqlalchemy import Connection

from gateway.cli.choices import organization_or_all
from gateway.cli.options import COUNT, USD, Command, Parsed
from gateway.cli.session import Report, Session, with_session
from gateway.cli.text import counted, moment, percent, table
from ledger.accounts.actors import Actor
from ledger.accounts.revision import lock_accounts
from ledger.clock import now_ms
from ledger.errors import InvalidError, NotFoundError
from ledger.money import format_usd
from ledger.prices.overrides import (
    StoredOverride,
    list_overrides,
    list_prices,
    load_prices,
    remove_override,
    set_override,
)
from ledger.prices.price import Price
from ledger.prices.table import BACKENDS, PriceOverride

_RATES = ("input", "cached", "output", "long input", "long output", "each image")

_backend_option = click.option("--backend", type=click.Choice(BACKENDS), help="[default: both]")
_org_option = click.option("--org", help="One organization's own prices, given its id or name.")


@click.group()
def price() -> None:
    """Prices, and overrides of them. Rates are in dollars per million tokens."""


def _parse_moment(text: str) -> int:
    try:
        at = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InvalidError(
            f"{text!r} is not a time. Write it like 2026-01-31 or 2026-01-31T09:00Z."
        ) from None
    return int(at.replace(tzinfo=at.tzinfo or UTC).timestamp() * 1000)


def _card_options(command: Command) -> Command:
    """An option for each amount of money and each token limit on a price card."""
    for field in reversed(Price.__struct_fields__):
        name, is_money, per_mtok = field.replace("_", "-").partition("-microusd")
        if is_money:
            unit = "Per million tokens." if per_mtok else "Per use."
            command = click.option(f"--{name}-usd", field, type=USD, help=unit)(command)
        elif "token" in name:
            command = click.option(f"--{name}", field, type=COUNT, help="In tokens.")(command)
    return command


@price.command("list")
@click.argument("model", default="")
@click.option("--overrides", is_flag=True, help="List the overrides, not the prices in force.")
@_backend_option
@_org_option
@with_session
async def list_(
    session: Session, model: str, overrides: bool, backend: str | None, org: str | None
) -> Report:
    """List the prices in force: all, or of the models that have MODEL in their ids."""
    owner, model = await session.read(organization_or_all, org), _model_id(model)
    backends = BACKENDS if backend is None else (backend,)
    if overrides:
        stored = await session.read(list_overrides, owner)
        stored = [o for o in stored if model in o.model and o.backend in (None, *backends)]
        return Report(stored, _overrides_table(stored))
    listed = await session.read(list_prices, owner, now_ms())
    prices = [each for each in listed.prices if model in each.model and each.backend in backends]
    rows = ((each.model, each.backend, *_rates(each.price)) for each in prices)
    lines = table(("model", "backend", *_RATES), rows, empty="No such model has a price.")
    if listed.markup_basis_points:
        lines.append(f"Managed runs have a markup of {percent(listed.markup_basis_points)}.")
    return Report(msgspec.structs.replace(listed, prices=prices), lines)


@price.command("set")
@click.argument("model")
@_card_options
@click.option(
    "--from", "from_ms", type=Parsed("time", _parse_moment), help="A UTC time.  [default: now]"
)
@_backend_option
@_org_option
@with_session
async def set_(
    session: Session,
    model: str,
    from_ms: int | None,
    backend: str | None,
    org: str | None,
    **card: int | None,
) -> Report:
    """Price a model. A new one needs --input-usd and --output-usd; a known one keeps the rest."""
    changes = {field: value for field, value in card.items() if value is not None}
    if not changes:
        raise InvalidError("Give a price, such as --input-usd 0.30 --output-usd 2.50.")
    owner = await session.read(organization_or_all, org)
    at_ms = now_ms() if from_ms is None else from_ms
    stored = await session.write(_set_price, owner, backend, _model_id(model), at_ms, changes)
    return Report(stored, _overrides_table(stored))


@price.command()
@click.argument("override", metavar="MODEL|ID")
@_backend_option
@_org_option
@with_session
async def remove(session: Session, override: str, backend: str | None, org: str | None) -> Report:
    """Remove all of a model's overrides, or one by its id. Bundled prices stay."""
    owner = await session.read(organization_or_all, org)
    removed = await session.write(_remove, owner, backend, _model_id(override))
    return Report(removed, f"Removed {counted(len(removed), 'override')} of {removed[0].model}.")


def _model_id(written: str) -> str:
    return written.strip().removeprefix("models/")


def _set_price(
    tx: Connection,
    actor: Actor,
    organization_id: str | None,
    backend: str | None,
    model: str,
    at_ms: int,
    changes: dict[str, Any],
) -> list[StoredOverride]:
    """An override for each backend, since what stays as it is may differ between them."""
    lock_accounts(tx)
    prices = load_prices(tx, organization_id)
    present = {b: prices.find(b, model, at_ms) or prices.find(b, model, now_ms()) for b in BACKENDS}
    if {"input_microusd_per_mtok", "output_microusd_per_mtok"} <= changes.keys():
        # Only with both rates does a backend that has no price get one.
        fallback = next(filter(None, present.values()), Price(0, 0))
        present = {each: card or fallback for each, card in present.items()}
    overrides = [
        PriceOverride(each, model, at_ms, msgspec.structs.replace(card, **changes))
        for each, card in present.items()
        if card and backend in (None, each)
    ]
    if not overrides:
        raise InvalidError(f"{model} has no price yet. Give --input-usd and --output-usd.")
    return [set_override(tx, actor, organization_id, each) for each in overrides]


def _remove(
    tx: Connection, actor: Actor, organization_id: str | None, backend: str | None, wanted: str
) -> list[StoredOverride]:
    found = [
        each
        for each in list_overrides(tx, actor, organization_id)
        if backend in (None, each.backend)
        and organization_id in (None, each.organization_id)
        and (each.id == wanted or (each.model, each.organization_id) == (wanted, organization_id))
    ]
    if not found:
        raise NotFoundError("There is no such override. `price list --overrides` shows them.")
    return [remove_override(tx, actor, each.id) for each in found]


def _overrides_table(overrides: Iterable[StoredOverride]) -> list[str]:
    header = ("id", "model", "backend", "from", *_RATES, "organization")
    rows = (
        (
            each.id,
            each.model,
            each.backend or "both",
            moment(each.effective_at_ms),
            *_rates(each.price),
            each.organization_id or "all",
        )
        for each in overrides
    )
    return table(header, rows, empty="There are no overrides.")


def _rates(card: Price) -> list[str | None]:
    usual = card.rates.input, card.rates.cached, card.rates.output
    long = card.long_input_microusd_per_mtok, card.long_output_microusd_per_mtok
    return [
        None if rate is None else format_usd(rate)
        for rate in (*usual, *long, card.image_fee_microusd)
    ]
