"""The background work that charges what goes on at Google, whether or not a client polls for it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from sqlalchemy import Connection, select

from gateway import __version__
from gateway.installation import Installation
from gateway.proxy.snapshot_builder import configured_credential
from gateway.resources.fetching import GONE_STATUSES, Fetcher
from gateway.upstream.access_tokens import TokenError
from gateway.upstream.client import TransportError, UpstreamClient
from gateway.upstream.credential import Credential
from ledger.accounts.credentials import open_secret
from ledger.accounts.tables import bindings, credentials
from ledger.accounts.vault import load_cipher
from ledger.clock import DAY_MS, now_ms
from ledger.errors import UnavailableError
from ledger.prices.table import PriceTable
from ledger.resources import followups, results
from ledger.resources.followups import Followup, Result, Storage
from ledger.resources.results import Meter
from ledger.runs.run import Run
from wire.batches import read_batch, read_result_line
from wire.caches import read_cache
from wire.interaction import read_ended_interaction
from wire.references import kind_of

logger = logging.getLogger(__name__)

# Google ends a batch within two days.
PATIENCE_MS = 7 * DAY_MS
MIN_PAUSE_MS = 1_000
MAX_PAUSE_MS = 300_000
_FETCH_SECONDS = 600
_AT_ONCE = 8


class ResultLostError(Exception):
    """Google will never say what the work cost."""


async def _meter_answers(name: str, body: bytes, fetcher: Fetcher, meter: Meter) -> bool:
    """Add the answers of the work that `body` describes. False if it is too soon."""
    if kind_of(name) == "batches":
        return await _meter_batch(body, fetcher, meter)
    if (reading := read_ended_interaction(body)) is not None:
        meter.add(reading)
    return reading is not None


async def _meter_batch(body: bytes, fetcher: Fetcher, meter: Meter) -> bool:
    batch = read_batch(body)
    if batch is None or not batch.ended:
        return False
    for reading in batch.inline_answers():
        meter.add(reading)
    if batch.results_file and not await _meter_results_file(fetcher, batch.results_file, meter):
        return False
    if meter.answers < batch.answer_count:
        raise ResultLostError
    return True


async def _meter_results_file(fetcher: Fetcher, name: str, meter: Meter) -> bool:
    reply, unfinished = await fetcher.open(f"{name}:download?alt=media"), bytearray()
    try:
        while reply.status == 200 and not reply.ended:
            piece = await reply.read()
            *lines, rest = (piece + b"\n" * reply.ended).split(b"\n")
            for line in lines:
                if reading := read_result_line(bytes(unfinished + line)):
                    meter.add(reading)
                unfinished.clear()
            unfinished += rest
    finally:
        if not reply.ended:
            await reply.close()
    return reply.status == 200


class Collector:
    """Any number of processes can run one. `on_cost` hears of each run that this one concludes."""

    def __init__(self, installation: Installation, on_cost: Callable[[Run], None]) -> None:
        self._installation = installation
        self._on_cost = on_cost
        self._database = installation.database
        self._prices = PriceTable.bundled()
        # Most installations never need one, and it has a thread of its own.
        self._client: UpstreamClient | None = None

    async def step(self) -> bool:
        if not await self._database.read(followups.has_due_followups, now_ms()):
            return False
        due = await self._database.write(followups.claim_followups, now_ms(), _AT_ONCE)
        await asyncio.gather(*map(self._follow, due))
        return True

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.close()

    async def _follow(self, followup: Followup) -> None:
        """After a failure, the end of its lease brings it back."""
        try:
            credential = await self._database.read(self._load_credential, followup.credential_id)
            terms = followup.read_terms()
            if isinstance(terms, Storage):
                await self._follow_storage(followup, terms, credential)
            else:
                await self._follow_result(followup, terms, credential)
        except UnavailableError:
            pass
        except Exception:
            logger.exception("A follow-up failed.", extra={"runId": followup.run_id})

    async def _follow_result(
        self, followup: Followup, terms: Result, credential: Credential | None
    ) -> None:
        age_ms = now_ms() - followup.opened_at_ms
        try:
            meter = await self._measure(followup, terms, credential) if credential else None
            # Another host may have the configured key that this one lacks.
            hopeless = credential is None and not followup.credential_id.startswith("env-")
            if meter is None and (hopeless or age_ms > PATIENCE_MS):
                raise ResultLostError
        except ResultLostError:
            logger.warning("A result cannot be read.", extra={"runId": followup.run_id})
            closed = await self._database.write(results.give_up_result, followup)
        else:
            if meter is None:
                pause_ms = min(max(age_ms // 10, MIN_PAUSE_MS), MAX_PAUSE_MS)
                await self._database.write(followups.postpone, followup.run_id, now_ms() + pause_ms)
                return
            closed = await self._database.write(results.charge_result, followup, meter)
        if closed.run is not None:
            self._on_cost(closed.run)
        for name in closed.discarded:
            with contextlib.suppress(TransportError, TokenError):
                if credential is not None:
                    await self._fetcher(followup, credential).read(name, "DELETE")

    async def _measure(
        self, followup: Followup, terms: Result, credential: Credential
    ) -> Meter | None:
        """None while the work goes on, or Google cannot be asked."""
        fetcher = self._fetcher(followup, credential)
        with contextlib.suppress(TransportError, TokenError):
            status, body = await fetcher.read(followup.name)
            if status == 404 and now_ms() - followup.opened_at_ms > followups.LEASE_MS:
                raise ResultLostError
            if status == 200:
                meter = await self._database.read(
                    results.open_meter,
                    self._prices,
                    followup.run_id,
                    terms.estimate,
                    regional=credential.regional,
                )
                if await _meter_answers(followup.name, body, fetcher, meter):
                    return meter
        return None

    async def _follow_storage(
        self, followup: Followup, terms: Storage, credential: Credential | None
    ) -> None:
        """Updates can overtake each other, so only Google can confirm that a cache has ended."""
        ended_at_ms = followup.ends_at_ms or terms.until_ms
        if credential is not None and terms.unused_microusd(ended_at_ms):
            status, body = 0, b""
            with contextlib.suppress(TransportError, TokenError):
                status, body = await self._fetcher(followup, credential).read(followup.name)
            cache = read_cache(body) if status == 200 else None
            if cache is not None and cache.expires_at_ms > now_ms():
                held = followup.organization_id, credential.id, followup.name
                await self._database.write(followups.move_cache_end, *held, cache.expires_at_ms)
                return
            unheard = cache is None and status not in GONE_STATUSES
            if unheard and now_ms() - ended_at_ms < PATIENCE_MS:
                return
        await self._database.write(results.refund_storage, followup, terms, ended_at_ms)

    def _fetcher(self, followup: Followup, credential: Credential) -> Fetcher:
        if self._client is None:
            ca_file = self._installation.settings.ca_file
            self._client = UpstreamClient(f"dharma-gateway/{__version__}", ca_file)
        return Fetcher(self._client, credential, followup.version, _FETCH_SECONDS)

    def _load_credential(self, tx: Connection, credential_id: str) -> Credential | None:
        settings = self._installation.settings
        query = select(credentials.c.sealed, bindings.c.organization_id).outerjoin(bindings)
        row = tx.execute(query.where(credentials.c.id == credential_id)).first()
        if row is None:
            configured = configured_credential(settings)
            return configured if configured and configured.id == credential_id else None
        cipher = load_cipher(tx, self._installation.keyring.master_keys(), row.organization_id)
        return Credential(credential_id, open_secret(cipher, credential_id, row.sealed), settings)
