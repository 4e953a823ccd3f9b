"""An organization that sends events and asks for analyses, with the simulated model as judge."""

import base64
import itertools
import json
import uuid
from datetime import date

import msgspec

from gateway.simulator.offline import generate_content
from learning.evaluations.analysis import catalog, failures, trajectories
from learning.evaluations.analysis.driver import advance_analysis
from learning.evaluations.analysis.opening import request_analysis
from learning.evaluations.analysis.window import AnalysisRequest
from learning.evaluations.sidecar.event import SidecarEvent
from learning.evaluations.sidecar.intake import submit_event
from learning.evaluations.sidecar.receipts import read_event
from learning.evaluations.sidecar.scoring import score_event
from learning.evidence.withdrawals import Target, withdraw
from learning.policies.mutations import mutation_of
from ledger.runs.usage import report_usage
from ledger.runs.verification import verify_ledger
from tests.desk import request_of, simulated, take_tickets
from tests.learning.workshop import Clock, FunctionModels, open_workshop
from tests.ledger.books import OPERATOR

MODEL = "gemini-3.8-flash"
PNG = b"\x89PNG\r\n\x1a\n" + b"pixels" * 10
KEPT = {"contentPolicy": "customer_authorized_content"}
SCORED = KEPT | {"semantic": True, "semanticMaxCredits": 500}
REFERENCE = {
    "fileUri": "https://reader:hunter2@pictures.example/a.png?X-Goog-Signature=signed#part",
    "mimeType": "image/png",
    "sha256": "AB" * 32,
    "sizeBytes": 20 * 1024 * 1024,
}

_serials = itertools.count()


def inline(data=PNG, mime_type="image/png"):
    return {"inlineData": {"mimeType": mime_type, "data": base64.b64encode(data).decode()}}


def reply_with(*parts, finish="STOP"):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}]}


def event_with(*parts, **fields):
    """An event whose one turn has these parts after its question."""
    serial = next(_serials)
    turn = {"role": "user", "parts": [{"text": f"Where is parcel {serial}?"}, *parts]}
    return {
        "model": MODEL,
        "providerRequestId": f"request-{serial}",
        "geminiRequest": {"contents": [turn]},
        "geminiResponse": reply_with({"text": "It is in Tromsø."}),
    } | fields


def desk_events(count, kind, **fields):
    """The sample application's calls, each with whether its answer is right."""
    for ticket in take_tickets(count, kind, seed=next(_serials)):
        request = request_of(ticket)
        parts = json.loads(generate_content(request, MODEL))["candidates"][0]["content"]["parts"]
        text = parts[-1]["text"]
        said = {"geminiRequest": json.loads(request), "geminiResponse": reply_with({"text": text})}
        yield event_with(**said | fields), ticket.is_met_by(text)


class Bureau:
    def __init__(self, installation, tenant):
        self.installation, self.tenant = installation, tenant
        self.database, self.keys = installation.database, installation.keyring.master_keys()
        self.org, self.clock = tenant.organization_id, Clock()
        self.models = FunctionModels(simulated, cost_microusd=450)
        self.restart()

    def restart(self):
        self.workshop = open_workshop(self.installation, self.models, self.clock)

    def read(self, service, *arguments):
        return self.database.read(service, OPERATOR, self.org, *arguments)

    def write(self, service, *arguments):
        return self.database.write(service, OPERATOR, self.org, *arguments)

    def open(self, service, *arguments):
        """For the reads that decrypt."""
        return self.database.read(service, OPERATOR, self.keys, self.org, *arguments, self.clock())

    async def submit(self, body, key=None):
        event = msgspec.convert(msgspec.json.decode(json.dumps(body)), SidecarEvent)
        mutation = mutation_of(key or str(uuid.uuid4()), event.provider_request_id)
        sender = self.database, OPERATOR, self.keys, self.org
        return await submit_event(*sender, mutation, event, self.clock())

    def event(self, event_id):
        return self.open(read_event, event_id)

    async def finish(self, event_id):
        await score_event(self.workshop, event_id)
        return await self.event(event_id)

    async def score(self, body):
        return await self.finish((await self.submit(body)).event_id)

    async def stock(self, count, kind="plain", **fields):
        """Whether each new trajectory's answer is right, by its id."""
        events = desk_events(count, kind, **KEPT | fields)
        return {(await self.submit(body)).event_id: is_right for body, is_right in events}

    async def request(self, **body):
        request = msgspec.convert(body, AnalysisRequest)
        made = await request_analysis(
            self.database, OPERATOR, self.org, request, None, self.clock()
        )
        self.clock.advance(1)
        return made.window_id

    async def advance(self, window_id):
        await advance_analysis(self.workshop, window_id)
        return await self.read(catalog.read_analysis, window_id)

    async def analyse(self, **body):
        return await self.advance(await self.request(**body))

    async def trajectories(self, window_id=None, limit=100):
        items, cursor = [], None
        while True:
            page = await self.open(trajectories.list_trajectories, window_id, limit, cursor)
            items, cursor = items + page.items, page.next_cursor
            if cursor is None:
                return {each.trajectory_id: each for each in items}

    async def failures(self, window_id=None):
        return (await self.open(failures.list_failures, catalog.WindowChoice(window_id, 10))).items

    async def rules(self, window_id=None):
        choice = catalog.WindowChoice(window_id, 10)
        return (await self.open(failures.list_proposed_rules, choice)).items

    def withdraw(self, **target):
        place = self.keys, self.org, self.tenant.endpoint_id
        return self.database.write(withdraw, OPERATOR, *place, Target(**target))

    async def settled(self):
        """By key, from a ledger that verifies."""
        assert (await self.database.read(verify_ledger, OPERATOR)).ok
        report = await self.read(report_usage, ["key"], date(2000, 1, 1), date(2100, 1, 1))
        return {row.key_id: row.settled_microusd for row in report.rows}


async def add_evaluations(installation, tenant):
    """A scored event and a completed analysis. Gives their ids by their names in paths."""
    bureau = Bureau(installation, tenant)
    event = await bureau.score(event_with(**SCORED))
    await bureau.stock(6, "missing_field")
    window = await bureau.analyse(trajectoryTarget=7)
    return {"eventId": event.event_id, "analysisId": window.window_id}
