"""Whether the evidence store slows down as it fills: python -m loadtests.evidence_scale."""

import asyncio
import contextlib
import itertools
import json
import statistics
import time

import click

from gateway.installation import local_operator, open_installation, set_up
from learning.evidence.exchange import Exchange, Terms, encode_terms, seal_exchange
from learning.evidence.intake import Submission, admit_prepared, prepare_submission
from learning.evidence.keys import EndpointKeys
from learning.evidence.sink import RunSink
from learning.evidence.windows import get_window, list_windows
from learning.policies.enrolment import enable_learning
from learning.policies.status import read_policy
from learning.release.cohorts import begin_search, search_on
from learning.release.traffic import Traffic
from ledger.accounts.vault import load_cipher
from ledger.clock import now_ms
from ledger.journal.records import Record
from ledger.runs.ids import new_run_id
from ledger.runs.run import Attempt, Run
from loadtests.scratch import scratch_settings
from loadtests.script import Stopwatch, postgres_option, run_script
from wire.scope import Scope

BATCH_SIZE = 1_000
MEASURED_BATCHES = 30
REPEATS = 31
SCOPE = Scope(request_shape="any", model="gemini", image_mime_types=(), min_images=0, max_images=0)


class Bench:
    """One policy's evidence store, filled as the drain fills it."""

    def __init__(self, installation, policy, cipher):
        self.database, self.policy, self.cipher = installation.database, policy, cipher
        self.keys = installation.keyring.master_keys()
        self.sink = RunSink(lambda: self.keys)
        self.terms = encode_terms(Terms(policy.id, 1, policy.config.evidence_policy_id))
        self.serials = itertools.count()
        self.stored = 0

    def exchange(self):
        request = b'{"contents":[{"parts":[{"text":"Question %d"}]}]}' % next(self.serials)
        return Exchange(request, None, None, 200, "unary", b"{}")

    def finished_run(self):
        owner, at_ms = self.policy.organization_id, now_ms()
        attempt = Attempt(at_ms, "", "developer", "v1beta", 0, False, "answered")
        run = Run(
            *(new_run_id(owner, at_ms), owner, self.policy.endpoint_id, "", "generation"),
            *("managed", "generateContent", "gemini", "developer", "v1beta", at_ms, "", [attempt]),
            status="completed",
        )
        sealed = seal_exchange(self.cipher, run.id, self.exchange())
        return run, Record(run.id, True, b"", self.terms, sealed)

    async def drain_batch(self):
        """Gives this process's CPU time for each request, in microseconds."""
        finished = [self.finished_run() for _ in range(BATCH_SIZE)]
        with Stopwatch(time.process_time) as cpu:
            await self.database.write(self.sink, finished)
        self.stored += BATCH_SIZE
        return cpu.laps_ms[0] * 1e3 / BATCH_SIZE

    async def observe(self):
        item = Submission(
            logical_id=f"request-{next(self.serials)}",
            source="observed",
            exchange=self.exchange(),
            status="completed",
            model="gemini",
            completed_at_ms=now_ms(),
        )
        keys = EndpointKeys(self.cipher, self.policy.endpoint_id)
        prepared = prepare_submission(keys, self.policy, item)
        await self.database.write(admit_prepared, self.policy, prepared)

    def find_cohort(self, tx):
        traffic = Traffic(tx, self.keys, self.policy, now_ms())
        found = search_on(traffic, SCOPE, begin_search(traffic.end))
        assert found.setting is not None

    async def cohort_cpu_ms(self):
        cpu = Stopwatch(time.process_time)
        for _ in range(3):
            with cpu:
                await self.database.read(self.find_cohort)
        return round(min(cpu.laps_ms))

    async def measure(self):
        read, policy = self.database.read, self.policy
        scope = (local_operator(), policy.organization_id, policy.id)
        window = (await read(list_windows, *scope, 1)).items[0]
        return {
            "stored": self.stored,
            "policyReadMs": await median_ms(lambda: read(read_policy, *scope, now_ms())),
            "windowPageMs": await median_ms(lambda: read(list_windows, *scope, 20)),
            "windowDetailMs": await median_ms(lambda: read(get_window, *scope, window.id, 20)),
            "cohortCpuMs": await self.cohort_cpu_ms(),
            "observationMs": await median_ms(self.observe),
            # The mean, so that the batches that move content groups count.
            "drainCpuUs": round(
                statistics.mean([await self.drain_batch() for _ in range(MEASURED_BATCHES)]), 1
            ),
        }


async def median_ms(call):
    wall = Stopwatch()
    for _ in range(REPEATS):
        with wall:
            await call()
    return round(statistics.median(wall.laps_ms), 2)


@contextlib.asynccontextmanager
async def open_bench(settings):
    first = await set_up(settings)
    async with open_installation(settings) as installation:
        database, owner = installation.database, first.organization_id
        policy = await database.write(
            enable_learning, local_operator(), owner, first.endpoint_id, 1, 1
        )
        cipher = await database.read(load_cipher, installation.keyring.master_keys(), owner)
        yield Bench(installation, policy, cipher)


async def run(settings, requests):
    async with open_bench(settings) as bench:
        for size in (BATCH_SIZE, requests):
            while bench.stored < size:
                await bench.drain_batch()
            print(json.dumps(await bench.measure()), flush=True)


@click.command(help=__doc__)
@click.option("--requests", type=click.IntRange(1), default=1_000_000)
@postgres_option
def main(requests, postgres):
    with scratch_settings(postgres) as settings:
        asyncio.run(run(settings, requests))


if __name__ == "__main__":
    run_script(main)
