"""What was made at Google through the gateway: whose it is, and which credential holds it."""

from collections.abc import Collection, Sequence

import msgspec
from sqlalchemy import ColumnElement, Connection, delete, literal, select, tuple_, union_all

from ledger.accounts.resources import NAMES_PER_QUERY, first_unowned
from ledger.accounts.tables import resources
from ledger.database.rows import fetch_all, upsert
from ledger.errors import NotFoundError
from ledger.resources.tables import holdings
from wire.references import held_name

_EXPIRY_BATCH = 1_000


class Holding(msgspec.Struct, frozen=True, kw_only=True):
    # As `files/abc`, with no project.
    name: str
    credential_id: str
    organization_id: str
    # Empty on a BYOK binding.
    pool: str
    # The name's collection: `files`, `cachedContents`, `batches`, `interactions` and so on.
    kind: str
    # `projects/P/locations/L/` as Vertex spelled it, or empty.
    place: str
    created_at_ms: int
    expires_at_ms: int | None
    # For an interaction that follows another, the name of the one that their chain began with.
    first_interaction: str | None = None


class Asker(msgspec.Struct, frozen=True):
    """An organization that names a resource, and the credentials that its call can go out on."""

    organization_id: str
    pool: str
    # The place of each of its credentials by id, in the order in which they are tried.
    places: dict[str, str]
    # Whether other organizations reach the same projects, so that it may name only its own.
    shared: bool


class Whereabouts(msgspec.Struct, frozen=True):
    credential_id: str
    # By reference, for those that are on record.
    holdings: dict[str, Holding]


class Listed(msgspec.Struct, frozen=True):
    created_at_ms: int
    name: str
    # Empty for what the operator assigned.
    credential_id: str


def record_holding(tx: Connection, holding: Holding, workload: bytes | None) -> None:
    """Google has just made it, so any earlier record of the name is of something that is gone.

    A file's `workload` is what it would ask for as a batch's input, sealed.
    """
    columns = msgspec.structs.asdict(holding) | {"workload": workload}
    new = upsert(tx, holdings).values(columns)
    tx.execute(new.on_conflict_do_update(index_elements=["name", "credential_id"], set_=columns))


def read_workload(tx: Connection, file: Holding) -> bytes | None:
    """It can be megabytes long, so only a batch reads it."""
    query = select(holdings.c.workload).filter_by(
        name=file.name, credential_id=file.credential_id, organization_id=file.organization_id
    )
    sealed: bytes | None = tx.scalar(query)
    return sealed


def forget_holding(tx: Connection, organization_id: str, credential_id: str, name: str) -> None:
    ours = delete(holdings).filter_by(organization_id=organization_id, credential_id=credential_id)
    tx.execute(ours.filter_by(name=name))


def locate(tx: Connection, asker: Asker, references: Collection[str], now_ms: int) -> Whereabouts:
    """The credential that a call with these references must use, and their records.

    Raises NotFoundError, whose message is the reference, for one that the asker may not use.
    """
    parts = {reference: held_name(reference) for reference in sorted(references)}
    rows = _read(tx, sorted({name for _, name in parts.values()}), now_ms)
    # One whose credential has been replaced comes first, so that a live one overrides it.
    own = {
        row.name: row
        for row in sorted(rows, key=lambda row: row.credential_id in asker.places)
        if (row.organization_id, row.pool) == (asker.organization_id, asker.pool)
    }
    found = {
        reference: holding
        for reference, (place, name) in parts.items()
        if (holding := own.get(name))
        and place in ("", holding.place, asker.places.get(holding.credential_id))
    }
    live = (each.credential_id for each in found.values() if each.credential_id in asker.places)
    credential_id = next(live, next(iter(asker.places)))
    if asker.shared:
        others = {
            row.name
            for row in rows
            if row.credential_id == credential_id and row.organization_id != asker.organization_id
        }
        taken = next((each for each, (_, name) in parts.items() if name in others), None)
        if unowned := taken or first_unowned(tx, asker.organization_id, parts.keys() - found):
            raise NotFoundError(unowned)
    return Whereabouts(credential_id, found)


def list_holdings(
    tx: Connection, asker: Asker, kind: str, after: tuple[int, str] | None, limit: int, now_ms: int
) -> list[Listed]:
    """Newest first, with what the operator has assigned. `after` is a creation time and a name."""
    made = select(*holdings.c["created_at_ms", "name", "credential_id"]).where(_unexpired(now_ms))
    made = made.filter_by(organization_id=asker.organization_id, pool=asker.pool, kind=kind)
    assigned = select(*resources.c["created_at_ms", "name"], literal("")).where(
        resources.c.organization_id == asker.organization_id,
        resources.c.name.like(f"{kind}/%") | resources.c.name.like(f"projects/%/{kind}/%"),
        ~select(holdings).where(holdings.c.name == resources.c.name).exists(),
    )
    both = union_all(made, assigned).subquery()
    query = select(both).order_by(both.c.created_at_ms.desc(), both.c.name.desc()).limit(limit)
    if after is not None:
        query = query.where(tuple_(both.c.created_at_ms, both.c.name) < after)
    return fetch_all(tx, query, Listed)


def expire_holdings(tx: Connection, now_ms: int) -> int:
    expired = holdings.c.expires_at_ms <= now_ms
    batch = select(holdings.c.name).where(expired).limit(_EXPIRY_BATCH).correlate(None)
    return tx.execute(delete(holdings).where(expired, holdings.c.name.in_(batch))).rowcount


def _read(tx: Connection, names: Sequence[str], now_ms: int) -> list[Holding]:
    rows, query = [], select(*holdings.c[Holding.__struct_fields__]).where(_unexpired(now_ms))
    for start in range(0, len(names), NAMES_PER_QUERY):
        among = holdings.c.name.in_(names[start : start + NAMES_PER_QUERY])
        rows += fetch_all(tx, query.where(among), Holding)
    return rows


def _unexpired(now_ms: int) -> ColumnElement[bool]:
    return holdings.c.expires_at_ms.is_(None) | (holdings.c.expires_at_ms > now_ms)
