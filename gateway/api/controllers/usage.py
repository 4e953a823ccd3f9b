"""Usage reports, as JSON and as CSV."""

import asyncio
from datetime import date

from litestar import Controller, get

from gateway.api.call import Call
from gateway.api.shapes import ORG, ROOT, Id, Input, Query
from ledger.clock import date_of, day_of, now_ms
from ledger.runs.usage import Dimension, UsageReport, report_usage, usage_csv


class UsageQuery(Input, frozen=True):
    group_by: tuple[Dimension, ...] = ("day",)
    first_day: date | None = None
    last_day: date | None = None


class Usage(Controller):
    @get(f"{ORG}/usage")
    async def get_usage(self, request: Call, org_id: Id, params: Query[UsageQuery]) -> UsageReport:
        """Report the organization's usage; by default, this UTC month's, day by day."""
        return await _report(request, org_id, params)

    @get(f"{ORG}/usage.csv", media_type="text/csv")
    async def export_usage(self, request: Call, org_id: Id, params: Query[UsageQuery]) -> str:
        """Report the organization's usage as CSV."""
        return await asyncio.to_thread(usage_csv, await _report(request, org_id, params))

    @get(f"{ROOT}/usage")
    async def get_all_usage(self, request: Call, params: Query[UsageQuery]) -> UsageReport:
        """Report usage across organizations; by default, this UTC month's, day by day."""
        return await _report(request, None, params)

    @get(f"{ROOT}/usage.csv", media_type="text/csv")
    async def export_all_usage(self, request: Call, params: Query[UsageQuery]) -> str:
        """Report usage across organizations as CSV."""
        return await asyncio.to_thread(usage_csv, await _report(request, None, params))


async def _report(request: Call, org_id: str | None, query: UsageQuery) -> UsageReport:
    last_day = query.last_day or date_of(day_of(now_ms()))
    first_day = query.first_day or last_day.replace(day=1)
    return await request.read(report_usage, org_id, query.group_by, first_day, last_day)
