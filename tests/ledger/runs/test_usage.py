import csv
from datetime import date

import pytest

from ledger.accounts.actors import Actor
from ledger.accounts.tokens import issue_token
from ledger.clock import DAY_MS, day_number
from ledger.errors import ForbiddenError, InvalidError, NotFoundError
from ledger.runs.usage import DIMENSIONS, report_usage, usage_csv
from tests.ledger.books import answered, refused, retried, timed_out, unpriced

FIRST, SECOND = date(2026, 3, 1), date(2026, 3, 2)
MIDNIGHT_MS = day_number(SECOND) * DAY_MS


async def test_usage_is_grouped_and_cut_at_utc_days(books, neighbour):
    await books.store(
        answered(books.run(at_ms=MIDNIGHT_MS - 1, model="a"), 1),
        answered(books.run(at_ms=MIDNIGHT_MS, model="a"), 20),
        answered(books.run(at_ms=MIDNIGHT_MS, model="b"), 300),
        answered(neighbour.run(at_ms=MIDNIGHT_MS, model="a"), 4_000),
    )
    report = await books.usage("day", "model")

    assert [(row.day, row.model, row.settled_microusd) for row in report.rows] == [
        (FIRST, "a", 1),
        (SECOND, "a", 20),
        (SECOND, "b", 300),
    ]
    assert (report.total.settled_microusd, report.total.input_tokens) == (321, 3_000)
    assert (await books.usage(first=SECOND, last=SECOND)).total.settled_microusd == 320
    assert len((await books.usage(*DIMENSIONS)).rows) == 3


async def test_first_attempt_failures_final_failures_and_unknown_costs_are_told_apart(books):
    saved = answered(retried(refused(books.run())), 5)
    await books.store(saved, refused(books.run()), timed_out(books.run()), unpriced(books.run()))
    total = (await books.usage()).total
    assert (total.runs, total.failed_first_attempts, total.failed_runs) == (4, 3, 2)
    assert total.unresolved_runs == 2


async def test_only_the_operator_sees_across_organizations(books, neighbour, operator):
    await books.store(answered(books.run(), 1), answered(neighbour.run(), 2))

    def report(actor, owner, group_by=("organization",), days=(date.min, date.max)):
        return books.database.read(report_usage, actor, owner, group_by, *days)

    rows = (await report(operator, None)).rows
    assert [(r.organization_name, r.settled_microusd) for r in rows] == [
        ("default", 1),
        ("neighbour", 2),
    ]
    owner = books.organization_id
    for error, arguments in [
        (ForbiddenError, (books.admin, None, ["day"])),
        (ForbiddenError, (Actor("dev", "developer", owner, ("skills:read",)), owner, ["day"])),
        (NotFoundError, (neighbour.admin, owner, ["day"])),
        (InvalidError, (operator, owner, ["colour"])),
        (InvalidError, (operator, owner, ["day"], (SECOND, FIRST))),
    ]:
        with pytest.raises(error):
            await report(*arguments)


async def test_a_name_never_becomes_a_spreadsheet_formula(books, operator):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", 'plain, "quoted";=1']
    for name in names:
        arguments = operator, books.organization_id, "gateway", name
        key = await books.database.write(issue_token, *arguments, endpoint_id=books.endpoint_id)
        await books.store(answered(books.run(key_id=key.id, at_ms=MIDNIGHT_MS), 7))

    rows = list(csv.DictReader(usage_csv(await books.usage("day", "key")).splitlines()))

    assert {row["key_name"] for row in rows} == {*(f"'{name}" for name in names[:4]), names[4]}
    assert {(row["day"], row["settled_microusd"]) for row in rows} == {("2026-03-02", "7")}
