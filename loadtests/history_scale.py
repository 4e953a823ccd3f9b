"""Whether a page of history slows down as records grow: python -m loadtests.history_scale."""

import asyncio

import click
import msgspec

from gateway.installation import local_operator
from learning.evidence.stores import read_store
from learning.history import reading
from learning.history.pages import Key
from learning.history.selections import (
    CatalogFilter,
    CatalogQuery,
    EvidenceQuery,
    EvidenceSelection,
)
from learning.judges.judge import Grader
from learning.policies.config import EvidenceContract
from learning.release.candidate import Candidate, Source
from learning.release.opening import open_release
from learning.release.receipts import ArmResult, PairRecord, Recorder, pairs_of
from ledger.clock import now_ms
from ledger.runs.run import encode_run
from ledger.runs.store import store_runs
from loadtests.evidence_scale import BATCH_SIZE, SCOPE, open_bench
from loadtests.scratch import scratch_settings
from loadtests.script import Stopwatch, postgres_option, printed_table, run_script

# A release takes days of traffic, so there are far fewer of them.
RECORDS_PER_RELEASE = 200
MIN_RELEASES = 100
REPEATS = 100


class History:
    """Captured requests with their runs, releases, and pairs that all belong to the first."""

    def __init__(self, bench):
        self.bench, self.database = bench, bench.database
        self.releases = []

    async def grow_to(self, size):
        while len(self.releases) < max(MIN_RELEASES, size // RECORDS_PER_RELEASE):
            await self.database.write(self._add_releases)
        while self.bench.stored < size:
            await self.database.write(self._add_batch)
            self.bench.stored += BATCH_SIZE

    def _add_releases(self, tx):
        bench, contract = self.bench, EvidenceContract(version=1, **msgspec.structs.asdict(SCOPE))
        config = msgspec.structs.replace(bench.policy.config, validation_evidence_contract=contract)
        policy = msgspec.structs.replace(bench.policy, config=config)
        for number in range(len(self.releases), len(self.releases) + MIN_RELEASES):
            candidate = Candidate(f"Rule {number}.", (), Source("window", str(number)), None)
            opened = open_release(tx, bench.keys, None, policy, candidate, Grader(), now_ms())
            recorder = Recorder(tx, bench.keys, now_ms())
            self.releases.append(recorder.decide(opened, "cancellation", "A trial.", "cancelled"))

    def _add_batch(self, tx):
        bench, release = self.bench, self.releases[0]
        finished = [bench.finished_run() for _ in range(BATCH_SIZE)]
        for run, _ in finished:
            run.cost_basis = "exact"
        store_runs(tx, [(run, encode_run(run)) for run, _ in finished])
        bench.sink(tx, finished)
        scores = {each.id: 1.0 for each in release.terms.contract.dimensions}
        arm = ArmResult("run", (), False, None, scores, 1.0, False, 100, 10)
        tie = {"phase": "monitoring", "draw": 0, "baseline": arm, "candidate": arm}
        pairs = [PairRecord(member_id=run.id, outcome="tie", **tie) for run, _ in finished]
        pairs_of(tx, bench.keys, release).append(pairs)
        self.some_id = finished[0][0].id

    def ask(self, service, selection):
        place = local_operator(), self.bench.keys, self.bench.policy.organization_id
        return self.database.read(service, *place, selection, now_ms())

    async def deep(self, service, query, key):
        """The same query, with the cursor that a reader would hold on reaching `key`."""
        first = await self.ask(service, msgspec.structs.replace(query, max_scanned_records=1))
        position = msgspec.msgpack.encode(key).hex()
        moved = msgspec.structs.replace(first.page.next_cursor, position=position)
        return service, msgspec.structs.replace(query, cursor=moved)

    async def cases(self):
        catalog, listing = reading.query_catalog, reading.query_evidence
        size, middle = self.bench.stored, self.releases[len(self.releases) // 2]
        by_id = CatalogQuery("procedure", CatalogFilter(text=self.releases[0].id))
        resource = (await self.ask(catalog, by_id)).page.entries[0].resource
        endpoint_id = self.bench.policy.endpoint_id
        store = await self.database.read(read_store, self.bench.policy.organization_id, endpoint_id)
        half, pair_half = Key(store.first_position + size // 2), Key(size // 2)
        unmatched = CatalogFilter(project_id=endpoint_id, text="no such text")
        cases = {}
        for name, service, query, key in [
            ("experiences", catalog, CatalogQuery("experience"), half),
            ("experiencesFiltered", catalog, CatalogQuery("experience", unmatched), half),
            (
                "procedures",
                catalog,
                CatalogQuery("procedure"),
                Key(middle.created_at_ms, middle.id),
            ),
            ("pairs", listing, EvidenceQuery(resource, "paired_evaluation"), pair_half),
            (
                "pairsFiltered",
                listing,
                EvidenceQuery(resource, "evaluation_submission", "loss"),
                pair_half,
            ),
        ]:
            cases[name] = service, query
            cases[f"{name}Deep"] = await self.deep(service, query, key)
        receipt = EvidenceSelection(resource, "evaluation_submission", f"pair-{size // 2}")
        return cases | {
            "experienceById": (
                catalog,
                CatalogQuery("experience", CatalogFilter(text=self.some_id)),
            ),
            "procedureRead": (reading.read_resource, resource),
            "receiptRead": (reading.read_evidence, receipt),
        }

    async def time_ms(self, service, selection):
        """Wall time, so that a database server's work counts."""
        with Stopwatch() as wall:
            reply = await self.ask(service, selection)
        assert not hasattr(reply, "page") or reply.page.scanned_records in (1, 25, 100)
        return wall.laps_ms[0]


async def run(few, many, records):
    """The two databases take turns, so that whatever else the machine is doing slows both alike."""
    async with open_bench(few) as one, open_bench(many) as other:
        small, large = History(one), History(other)
        await small.grow_to(BATCH_SIZE)
        await large.grow_to(records)
        small_cases, large_cases = await small.cases(), await large.cases()
        sizes = (f"{each.stored:,}" for each in (one, other))
        with printed_table(f"Least ms of {REPEATS}", *sizes) as add_row:
            for name, case in small_cases.items():
                turns = [
                    (await small.time_ms(*case), await large.time_ms(*large_cases[name]))
                    for _ in range(REPEATS)
                ]
                add_row(name, *(f"{min(times):.1f}" for times in zip(*turns, strict=True)))


@click.command(help=__doc__)
@click.option("--records", type=click.IntRange(1), default=1_000_000)
@postgres_option
def main(records, postgres):
    with scratch_settings(postgres) as few, scratch_settings(postgres) as many:
        asyncio.run(run(few, many, records))


if __name__ == "__main__":
    run_script(main)
