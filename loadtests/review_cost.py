"""What learning costs a healthy application, beside serving: python -m loadtests.review_cost.

The sample application's faultless traffic goes through a real gateway to the simulator until the
rest between reviews has stopped growing. Every amount is read from the ledger.
"""

import asyncio
import http.client
import itertools
import json
from contextlib import closing

import click
from sqlalchemy import select

from gateway.demo.tickets import INSTRUCTION, tickets
from gateway.installation import open_installation
from learning.evidence.progress import read_progress
from learning.policies.policy import load_policy
from learning.review.checkpoints import find_head
from learning.review.queue import read_queue
from ledger.database.rows import total
from ledger.money import format_usd
from ledger.runs.tables import balances
from loadtests.bodies import MODEL
from loadtests.errors import LoadTestError
from loadtests.scratch import scratch_gateway
from loadtests.script import printed_table, run_script
from loadtests.server import HOST

HEADINGS = ("Review", "Requests", "Serving", "Learning", "Share since the last", "Share in all")
# About 125 requests fill a window.
FIRST_REQUESTS = 130
HALF_WINDOW_REQUESTS = 60
MAX_REQUESTS = 1_000_000
PATIENCE_SECONDS = 90


def send(gateway, key, model, some):
    path, headers = f"/v1beta/models/{model}:generateContent", {"x-goog-api-key": key}
    instruction = {"parts": [{"text": INSTRUCTION}]}
    with closing(http.client.HTTPConnection(HOST, gateway.port, timeout=60)) as connection:
        for ticket in some:
            body = json.dumps({"systemInstruction": instruction, "contents": ticket.contents})
            connection.request("POST", path, body.encode(), headers)
            reply = connection.getresponse()
            if (text := reply.read()) and reply.status != 200:
                raise LoadTestError(f"The gateway answered {reply.status}: {text.decode()}")


def read_when_idle(tx, policy_id, sent):
    """The queue, reviews, serving cost and learning cost, or None while there is work to do."""
    policy, queue = load_policy(tx, policy_id), read_queue(tx, policy_id)
    if read_progress(tx, policy).requests < sent or queue.pace.reviewing or queue.due:
        return None
    head = find_head(tx, policy.organization_id, policy_id)
    spent, served = select(total(balances.c.settled_microusd)), balances.c.category == "generation"
    amounts = (tx.scalar(spent.where(condition)) for condition in (served, ~served))
    return queue, head.version if head else 0, *amounts


async def measure(gateway, database, key, policy_id, model, add_row):
    traffic, sent, count = tickets(0, "plain"), 0, FIRST_REQUESTS
    last_reviews = last_serving = last_learning = 0
    is_settled = False
    while sent < MAX_REQUESTS:
        send(gateway, key, model, itertools.islice(traffic, count))
        sent += count
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (found := await database.read(read_when_idle, policy_id, sent)):
                await asyncio.sleep(0.05)
        queue, reviews, serving, learning = found
        waiting = queue.pace.windows_to_wait(queue.newest)
        if reviews > last_reviews:
            share = (learning - last_learning) / (serving - last_serving)
            amounts = format_usd(serving), format_usd(learning)
            add_row(
                str(reviews), f"{sent:,}", *amounts, f"{share:.1%}", f"{learning / serving:.1%}"
            )
            if is_settled:
                return
            last_reviews, last_serving, last_learning = reviews, serving, learning
            is_settled = waiting > queue.pace.longest_rest_windows
        # Never past the window that is due, which would flatter the share.
        count = max(waiting - 1, 1) * HALF_WINDOW_REQUESTS


async def run(gateway, model):
    key, policy_id = gateway.init()["gatewayKey"], gateway.enable_learning(cap_usd=100)
    gateway.start()
    async with open_installation(gateway.settings) as installation:
        with printed_table(*HEADINGS) as add_row:
            await measure(gateway, installation.database, key, policy_id, model, add_row)


@click.command(help=__doc__)
@click.option("--model", default=MODEL, help="The application's model.")
def main(model):
    with scratch_gateway() as (gateway, _):
        asyncio.run(run(gateway, model))


if __name__ == "__main__":
    run_script(main)
