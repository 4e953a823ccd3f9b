"""Runs, and each one's receipt and content."""

from datetime import timedelta
from typing import get_args

from litestar import Controller, get, post

from gateway.api.shapes import Id, Query
from gateway.console.conversation import Conversation, read_conversation
from gateway.console.formats import words
from gateway.console.paging import PAGE_SIZE
from gateway.console.sections import ORG
from gateway.console.visit import Page, Visit
from learning.evidence.withdrawals import Target, withdraw
from ledger.clock import date_of, day_of, now_ms
from ledger.errors import NotFoundError
from ledger.runs.ids import is_run_id, time_of
from ledger.runs.receipts import get_receipt
from ledger.runs.run import Category, RunStatus
from ledger.runs.search import RunFilter, search_runs
from ledger.runs.usage import report_usage

# The filters offer the keys and models that have been used in this time.
_RECENTLY = timedelta(days=30)


class Search(RunFilter, frozen=True):
    cursor: str | None = None
    run_id: str | None = None


class Runs(Controller):
    path = ORG + "/runs"

    @get()
    async def search(self, request: Visit, org_id: Id, params: Query[Search]) -> Page:
        if params.run_id:
            run_id = params.run_id.lower().removeprefix("managed:")
            if not is_run_id(run_id):
                raise NotFoundError("That is not a run's id, as x-dharma-run-id gives it.")
            return request.redirect(f"{request.base}/runs/{run_id}")
        wanted = RunFilter(*(getattr(params, name) for name in RunFilter.__struct_fields__))
        found = await request.read(search_runs, org_id, wanted, PAGE_SIZE, params.cursor)
        ended_early = found.next_cursor if len(found.runs) < PAGE_SIZE else None
        today = date_of(day_of(now_ms()))
        used = await request.read(report_usage, org_id, ["key", "model"], today - _RECENTLY, today)
        return await request.page(
            "runs.html",
            search=params,
            is_filtered=wanted != RunFilter(),
            found=found,
            searched_to_ms=ended_early and time_of(ended_early),
            endpoints=await request.endpoint_names(),
            keys={row.key_id: row.key_name for row in used.rows if row.key_name},
            models={
                model: model for model in sorted(row.model or "" for row in used.rows) if model
            },
            statuses={status: words(status) for status in get_args(RunStatus)},
            categories={each: words(each) for each in get_args(Category) if each != "storage"},
        )

    @get("/{run_id:str}")
    async def show(self, request: Visit, org_id: Id, run_id: Id) -> Page:
        run = await request.read(get_receipt, org_id, run_id, now_ms())
        if run is None:
            return await request.page("run_pending.html", run_id=run_id)
        content: Conversation | str = run.evidence_status
        if content == "enrolled":
            content = await read_conversation(request, run.endpoint_id, run_id)
        day = date_of(day_of(run.started_at_ms))
        used = await request.read(report_usage, org_id, ["key"], day, day)
        return await request.page(
            "run.html",
            run=run,
            endpoint=(await request.endpoint_names()).get(run.endpoint_id, run.endpoint_id),
            key=next((row.key_name for row in used.rows if row.key_id == run.key_id), None),
            content=content,
        )

    @post("/{run_id:str}/erase")
    async def erase(self, request: Visit, org_id: Id, run_id: Id) -> Page:
        run = await request.read(get_receipt, org_id, run_id, now_ms())
        if run is None:
            raise NotFoundError("The run has not reached the ledger yet.")
        keys = request.keyring.master_keys()
        await request.write(withdraw, keys, org_id, run.endpoint_id, Target(run_id=run_id))
        return request.redirect(f"{request.base}/runs/{run_id}", "The content is withdrawn.")
