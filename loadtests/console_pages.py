"""How long the console's pages take over a full database: python -m loadtests.console_pages."""

import asyncio
import random
import statistics

import click
import httpx
import psutil

from gateway.installation import local_operator, open_installation, set_up
from learning.policies.enrolment import enable_learning
from ledger.accounts.endpoints import create_endpoint, get_endpoint
from ledger.accounts.organizations import create_organization
from ledger.accounts.tokens import issue_token
from ledger.budgets.caps import CapChange, set_caps
from ledger.clock import DAY_MS, date_of, day_of, now_ms
from ledger.runs.hours import recount_runs
from ledger.runs.ids import new_run_id
from ledger.runs.run import Attempt, Run, encode_run
from ledger.runs.store import store_runs
from loadtests import console_learning
from loadtests.errors import LoadTestError
from loadtests.scratch import scratch_gateway
from loadtests.script import Stopwatch, postgres_option, printed_table, run_script
from wire.usage import Usage

LIMIT_MS = 300
REPEATS = 7
BATCH_SIZE = 5_000
MODELS = ("gemini-3.8-flash", "gemini-3.5-flash-lite", "gemini-3.1-pro-preview")
ENDPOINTS = ("support", "search", "summaries", "agents")
KEYS_EACH = 4

# Under /console. The names in braces are those that `fill` gives.
PAGES = (
    "{org}/overview",
    "{org}/overview?period=7d",
    "{org}/overview?period=30d",
    "{org}/overview?period=30d&endpointId={endpoint}",
    "{org}/runs",
    "{org}/runs?status=failed",
    "{org}/runs?status=interrupted&model=gemini-3.1-pro-preview&keyId={key}",
    "{org}/runs?lastDay={first_day}",
    "{org}/runs?model=none",
    "{org}/runs?keyId=none",
    "{org}/runs?keyId={key}&category=evaluation",
    "{org}/runs/{run}",
    "{org}/charges",
    "{org}/budgets",
    "{org}/keys",
    "{org}/bindings",
    "{org}/start",
    "{org}/learning",
    "{org}/campaigns",
    *console_learning.PAGES,
    "{org}/history",
    "/charges",
    "/tenants",
    "/tenants?order=uncertain&page=100",
    "/tenants?name=none",
)


def make_run(generator, owner, endpoint_id, key_id, at_ms):
    """One in a hundred is refused, and one in a thousand is of uncertain cost."""
    model = generator.choices(MODELS, (6, 3, 1))[0]
    attempt = Attempt(at_ms, "credential", "developer", "v1beta", 42_000, False)
    run = Run(
        *(new_run_id(owner, at_ms), owner, endpoint_id, key_id, "generation", "managed"),
        *("generateContent", model, "developer", "v1beta", at_ms, "", [attempt]),
    )
    draw = generator.random()
    if draw < 0.001:
        run.uncertain_microusd = attempt.reserved_microusd
        return run
    run.duration_ms = attempt.duration_ms = round(generator.lognormvariate(6.7, 0.6))
    if draw < 0.011:
        run.status, attempt.outcome, attempt.reason = "failed", "refused", "RESOURCE_EXHAUSTED"
    else:
        run.status, attempt.outcome, run.cost_basis = "completed", "answered", "exact"
        run.usage = Usage(generator.randrange(200, 4_000), 0, generator.randrange(20, 600))
        run.settled_microusd = run.usage.input_tokens + 4 * run.usage.output_tokens
    run.http_status = attempt.http_status = 429 if run.status == "failed" else 200
    return run


def add_keys_and_policy(tx, owner, first_endpoint_id):
    """Endpoints with capped keys, and a policy. Gives the (endpoint, key) pairs and the policy."""
    operator, now = local_operator(), now_ms()
    binding_id = get_endpoint(tx, operator, owner, first_endpoint_id).binding_id
    others = [create_endpoint(tx, operator, owner, name, binding_id).id for name in ENDPOINTS]
    callers = []
    for endpoint_id in (first_endpoint_id, *others):
        for _ in range(KEYS_EACH):
            name = f"key-{len(callers) + 1}"
            key = issue_token(tx, operator, owner, "gateway", name, endpoint_id=endpoint_id)
            set_caps(tx, operator, owner, "key", key.id, CapChange(10**7), now)
            callers.append((endpoint_id, key.id))
    set_caps(tx, operator, owner, "organization", owner, CapChange(15 * 10**7, 3 * 10**9), now)
    return callers, enable_learning(tx, operator, owner, first_endpoint_id, 0, 0)


def add_quiet_tenants(tx, keys, count, generator):
    """Each has made a call on each of the last three days."""
    made = []
    for number in range(count):
        owner = create_organization(tx, local_operator(), keys, f"tenant-{number:05}").id
        made += [make_run(generator, owner, "", "", now_ms() - day * DAY_MS) for day in range(3)]
    store_runs(tx, [(run, encode_run(run)) for run in made])


async def fill(settings, first, runs, days, tenants):
    generator, owner, now = random.Random(0), first.organization_id, now_ms()
    start_ms, step_ms = now - days * DAY_MS, days * DAY_MS / runs
    async with open_installation(settings) as installation:
        write = installation.database.write
        await write(recount_runs)
        callers, policy = await write(add_keys_and_policy, owner, first.endpoint_id)
        await write(add_quiet_tenants, installation.keyring.master_keys(), tenants - 1, generator)
        for done in range(0, runs, BATCH_SIZE):
            numbers = range(done, min(done + BATCH_SIZE, runs))
            times = (round(start_ms + number * step_ms) for number in numbers)
            made = [
                make_run(generator, owner, *generator.choice(callers), at_ms) for at_ms in times
            ]
            await write(store_runs, [(run, encode_run(run)) for run in made])
        await write(lambda tx: settings.embedded or tx.exec_driver_sql("ANALYZE"))
    return {
        "org": f"/orgs/{owner}",
        "endpoint": first.endpoint_id,
        "key": callers[0][1],
        "policy": policy.id,
        "run": made[-1].id,
        "first_day": date_of(day_of(start_ms)),
    }


def measure(gateway, token, names):
    """Prints a row for each page, and says whether every median is within the limit."""
    medians = []
    with (
        httpx.Client(base_url=f"{gateway.url}/console", trust_env=False, timeout=60) as browser,
        printed_table("Page", "First ms", "Median ms", "CPU ms") as add_row,
    ):
        if (signed_in := browser.post("/sign-in", data={"token": token})).is_error:
            raise LoadTestError(f"Signing in to the console got {signed_in.status_code}.")
        server = serving_process(gateway.port)
        for page in PAGES:
            wall = Stopwatch()
            with Stopwatch(lambda: sum(server.cpu_times()[:2])) as cpu:
                for _ in range(REPEATS):
                    with wall:
                        browser.get(page.format(**names)).raise_for_status()
            medians.append(statistics.median(wall.laps_ms))
            figures = wall.laps_ms[0], medians[-1], cpu.laps_ms[0] / REPEATS
            add_row(page, *(f"{ms:.0f}" for ms in figures))
    print(f"Load average: {psutil.getloadavg()[0]:.1f}")
    return max(medians) < LIMIT_MS


def serving_process(port):
    """The one of our descendants that holds a client's connection to the port."""
    for process in psutil.Process().children(recursive=True):
        if any(each.laddr.port == port and each.raddr for each in process.net_connections()):
            return process
    raise LoadTestError("No process of the gateway holds the connection.")


@click.command(help=__doc__)
@click.option("--runs", type=click.IntRange(1), default=1_000_000)
@click.option("--days", type=click.FloatRange(0), default=30, help="The runs' span of time.")
@click.option("--tenants", type=click.IntRange(1), default=10_000)
@postgres_option
def main(runs, days, tenants, postgres):
    with scratch_gateway(postgres) as (gateway, _):
        settings = gateway.settings
        first = asyncio.run(set_up(settings))
        names = asyncio.run(fill(settings, first, runs, days, tenants))
        gateway.start()
        names |= asyncio.run(console_learning.learn(settings, first, gateway.url, names["policy"]))
        raise SystemExit(0 if measure(gateway, first.operator_token, names) else 1)


if __name__ == "__main__":
    run_script(main)
