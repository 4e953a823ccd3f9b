"""The evidence history page, at both widths."""

import json
import re

import pytest
from playwright.sync_api import expect

from gateway.installation import open_installation
from ledger.accounts.onboarding import NewTenant
from tests.databases import run_apart
from tests.gateway.api.historian import append_pairs, arm, pair
from tests.gateway.console.browsing import Session
from tests.learning.release.rig import add_release

PAIRS = 1_010
UNKNOWN_COST = pair(candidate=arm(1.0, cost_microusd=None), member_id="<b>first</b>")
BUSY = {"status": 503, "json": {"error": {"message": "Too many history requests are running."}}}
SCROLLERS = """() => [...document.querySelectorAll("main, main *")].filter((each) =>
    each.scrollHeight > each.clientHeight + 1
    && /auto|scroll/.test(getComputedStyle(each).overflowY)
).length"""


def file_pairs(tenant, pairs, *, opening=False):
    async def write():
        async with open_installation(tenant.gateway.settings) as installation:
            if opening:
                await add_release(installation, NewTenant(tenant.id, tenant.endpoint_id, "", ""))
            keys = installation.keyring.master_keys()
            await installation.database.write(append_pairs, keys, tenant.endpoint_id, pairs)

    run_apart(write())


@pytest.fixture(scope="module")
def company(shared_gateway):
    """It has a captured request, and a release whose one loss lies beyond a page's scan."""
    tenant = shared_gateway.new_tenant()
    tenant.enrol()
    tenant.receipt(tenant.call())
    file_pairs(tenant, [UNKNOWN_COST, *[pair()] * PAIRS, pair(outcome="loss")], opening=True)
    return tenant


class Reader:
    def __init__(self, console, company):
        self.console, self.company, self.page = console, company, console.page
        self.press = console.press
        self.entries = self.page.locator("section:visible .entries button")
        self.status = self.page.locator("section:visible [role=status]")
        self.section = self.page.locator("#history > section:visible")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def open_evidence(self, token=None):
        self.console.sign_in(token or self.company.admin_token)
        self.console.open("/history", self.company)
        self.entries.click()
        self.press("View evidence history")
        expect(self.entries).to_have_count(50)

    def search(self, text):
        self.page.get_by_label("Title, status or identifier").fill(text)
        self.press("Search")

    def fact(self, label):
        return self.section.locator(f"dt:text-is('{label}') + dd")

    def answer_once(self, route, handler):
        self.page.route(f"**/history/{route}", handler, times=1)


@pytest.fixture(params=["desktop", "phone"])
def reader(request, console, company):
    if request.param == "phone":
        console.use_phone()
    return Reader(console, company)


def test_the_keyboard_leads_from_the_catalog_to_a_receipt_and_back(reader, company):
    page, keys = reader.page, reader.page.keyboard
    reader.console.sign_in(company.admin_token)
    reader.console.open("/history", company)
    expect(reader.entries).to_contain_text("Release 1: Be exact.")
    reader.entries.press("Enter")
    expect(page.get_by_role("heading", name="Current resource")).to_be_focused()
    observed = reader.fact("Pairs compared").inner_text()
    reader.button("View evidence history").press("Enter")
    expect(page.get_by_role("heading", name="Evidence", exact=True)).to_be_focused()
    expect(page.locator("#selected")).to_contain_text(
        "Project default Agent default Private owner None", use_inner_text=True
    )
    expect(reader.status).to_have_text("50 loaded. There may be more.")
    assert page.evaluate(SCROLLERS) == 0
    assert reader.section.bounding_box()["width"] == min(780, page.viewport_size["width"] - 32)

    reader.entries.nth(40).press("Enter")
    expect(reader.fact("Identifier")).to_have_text("pair-41")
    keys.press("Escape")
    expect(reader.entries.nth(40)).to_be_focused()
    expect(reader.entries.nth(40)).to_be_in_viewport()
    reader.entries.first.press("Enter")
    expect(reader.fact("Decision")).to_contain_text("Accepted")
    expect(reader.fact("Actor")).to_contain_text("gateway")
    expect(reader.fact("State afterwards")).to_have_text("Candidate")
    expect(reader.fact("Request")).to_have_text("<b>first</b>")
    expect(page.get_by_role("row", name="Cost").get_by_role("cell")).to_have_text(
        ["Cost", "$0.00012", "Unknown"]
    )
    page.get_by_text("Original receipt and technical identity").click()
    assert page.evaluate(SCROLLERS) == 0
    with page.expect_download() as saving:
        reader.press("Export JSON")
    exported = json.loads(saving.value.path().read_text())
    asked = {"contract_version": 1, "evidence": exported["evidence"]}
    route = f"/company/learning/evidence/read?company_id={company.id}"
    assert exported == company.gateway.api("POST", route, asked)
    reader.press("Back to evidence list")
    expect(reader.entries.first).to_be_focused()

    page.get_by_label("Paired comparisons").check()
    reader.search("FIRST")
    expect(reader.entries).to_have_count(1)
    expect(reader.entries).to_contain_text("Qualification")
    expect(page.get_by_label("Title, status or identifier")).to_be_focused()

    file_pairs(company, [pair()])
    reader.press("Back to current resource")
    expect(reader.button("View evidence history")).to_be_focused()
    expect(reader.fact("Pairs compared")).to_have_text(observed)
    reader.press("Refresh details")
    expect(reader.fact("Pairs compared")).to_contain_text("in qualification")
    expect(reader.fact("Pairs compared")).not_to_have_text(observed)
    keys.press("Escape")
    expect(reader.entries).to_be_focused()


def test_a_partial_list_says_so_and_a_failed_page_loses_nothing(reader):
    page, cursors = reader.page, []
    reader.console.expect_refusal(503)
    reader.open_evidence()

    def refuse(route):
        cursors.append(route.request.post_data_json["query"]["cursor"])
        route.fulfill(**BUSY)

    for name in ("Load more", "Retry"):
        reader.answer_once("evidence/query", refuse)
        reader.press(name)
        expect(reader.button("Retry")).to_be_focused()
    expect(reader.section.get_by_role("alert")).to_contain_text("Too many")
    expect(reader.entries).to_have_count(50)
    assert cursors[0] == cursors[1] is not None
    reader.press("Retry")
    expect(reader.entries.nth(50)).to_contain_text("pair-51")
    expect(reader.entries.nth(50)).to_be_focused()

    for loaded in range(150, 501, 50):
        page.locator("section:visible [data-more]").dispatch_event("click")
        expect(reader.status).to_contain_text(f"{loaded} loaded")
    expect(reader.status).to_contain_text("the limit")
    expect(page.locator("section:visible [data-more]")).to_be_hidden()

    reader.search("loss")
    expect(reader.status).to_contain_text("incomplete")
    page.get_by_text("Evidence coverage and ordering").click()
    expect(reader.fact("Records scanned")).to_have_text("1,000 of at most 1,000")
    expect(reader.fact("Last page stopped")).to_contain_text("scanned records")
    expect(reader.fact("Ordering")).to_contain_text("storage key")
    reader.press("Load more")
    expect(reader.status).to_have_text("1 loaded. There are no more.")


def test_only_a_confirmed_reply_to_the_present_selection_is_shown(reader):
    page, held = reader.page, []
    reader.console.expect_refusal(503)
    reader.open_evidence()
    reader.answer_once("evidence/read", lambda route: held.append(route))
    with page.expect_request("**/evidence/read"):
        reader.entries.first.click()
    page.keyboard.press("Escape")
    reader.entries.nth(1).click()
    expect(reader.fact("Identifier")).to_have_text("pair-2")
    late = held[0].fetch()
    held[0].fulfill(response=late)
    page.evaluate("fetch(location.href).then((reply) => reply.text())")
    expect(reader.fact("Identifier")).to_have_text("pair-2")

    page.keyboard.press("Escape")
    reader.answer_once("evidence/read", lambda route: route.fulfill(**BUSY))
    reader.entries.nth(2).click()
    expect(reader.button("Retry")).to_be_focused()
    expect(reader.fact("Identifier")).to_have_count(0)
    reader.answer_once("evidence/read", lambda route: route.fulfill(response=late))
    reader.press("Retry")
    expect(reader.section.get_by_role("alert")).to_contain_text("another selection")
    expect(reader.fact("Identifier")).to_have_count(0)
    reader.press("Retry")
    expect(reader.fact("Identifier")).to_have_text("pair-3")
    expect(page.get_by_role("heading", name="Receipt")).to_be_focused()


def test_losing_access_clears_the_catalog_and_the_details(reader, company):
    token = company.api(
        "POST", "/tokens", {"name": str(reader.page.viewport_size["width"]), "role": "admin"}
    )
    reader.console.expect_refusal(401)
    reader.open_evidence(token["secret"])
    company.api("DELETE", f"/tokens/{token['id']}")
    reader.entries.first.click()
    expect(reader.page.get_by_role("link", name="Sign in")).to_be_focused()
    reader.page.keyboard.press("Escape")
    assert not [each for each in ("Be exact", "pair-1") if each in reader.page.content()]


def test_each_area_and_level_passes_the_pages_checks(console, company):
    reader, page = Reader(console, company), console.page
    reader.open_evidence()
    reader.search("pair-99")
    expect(reader.entries).to_have_count(11)
    console.check("history-evidence")
    reader.entries.first.click()
    expect(reader.fact("Identifier")).to_be_visible()
    console.check("history-receipt")

    console.open("/history", company)
    page.get_by_role("link", name="Learned tools").click()
    expect(reader.status).to_have_text("None found.")
    console.check("history-empty")
    page.get_by_role("link", name="Experiences").click()
    reader.entries.click()
    expect(page.locator("#selected dd").last).to_have_text(re.compile("^[0-9a-f]{16}$"))
    console.check("history-experience")
    reader.press("View evidence history")
    reader.entries.click()
    expect(reader.fact("Outcome")).to_have_text("Succeeded")


def test_a_token_that_is_no_admins_gets_no_page(gateway, company):
    reading = {"name": "reader", "role": "developer", "scopes": ["evals:read", "usage:read"]}
    with Session(gateway, company.api("POST", "/tokens", reading)["secret"]) as session:
        assert session.get(f"/orgs/{company.id}/history").status_code == 403
