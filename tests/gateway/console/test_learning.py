"""The Learning pages, over a loop that has really reviewed, validated and released."""

import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from gateway import __version__
from gateway.console.diffs import diff_lines
from gateway.installation import open_installation
from ledger.accounts.organizations import OrganizationChange, change_organization
from tests.databases import run_apart
from tests.gateway.console.browsing import Session
from tests.gateway.harness import OPERATOR, Gateway
from tests.learning.release.rig import Rig, shrink
from tests.learning.review.bench import MODEL, Bench

MARKUP = '<img src="x" onerror="alert(1)">'
FAMILY = "ignores a later correction"


async def learn(settings, first):
    """`default` learns a skill. `app` has one rejected and one active, and `new` has a canary."""
    async with open_installation(settings) as installation:
        granted = OrganizationChange(learning_granted=True)
        await installation.database.write(
            change_organization, OPERATOR, first.organization_id, granted
        )
        bench = await Bench.open(installation, first)
        rig = bench.archive = await Rig.over(installation, first, MODEL)
        requests = [json.loads(each) for each in bench.requests(100, "correction")]
        for request in requests:
            request["systemInstruction"]["parts"].append({"text": MARKUP})
        await bench.send([json.dumps(each).encode() for each in requests])
        assert await bench.advance()
        rig.effects[(await bench.candidate()).rules[0].text] = "Splendid"
        await rig.hold_out()
        await rig.settle()
        await rig.serve_arms()
        await rig.settle()
        await bench.review("correction", share=0.1)

        other = await Rig.enrol(installation, first)
        await other.publish(f"Be brief.\n{MARKUP}")
        await other.propose("Feeble")
        await other.hold_out()
        await other.settle()
        await other.to_active(text="Be brief.\nName the order.")

        third = await Rig.enrol(installation, first, "new")
        await third.to_canary()
        await third.serve_arms(treated=1, control=2)
        await third.settle()
        return rig.policy, other.policy, third.policy


@pytest.fixture(scope="module")
def site(shared_google, tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("learned"), shared_google) as gateway:
        with pytest.MonkeyPatch.context() as patch:
            shrink(patch, 3)
            learned, other, in_canary = run_apart(learn(gateway.settings, gateway.first))
        gateway.start()
        owner = f"/orgs/{gateway.first.organization_id}"

        def token(*scopes):
            body = {"name": "-".join(scopes), "role": "developer", "scopes": scopes}
            return gateway.api("POST", f"{owner}/tokens", body)["secret"]

        yield SimpleNamespace(
            gateway=gateway,
            admin=gateway.first.admin_token,
            reader=token("evals:read", "skills:read"),
            narrow_reader=token("evals:read"),
            owner=owner,
            learned=f"{owner}/learning/{learned.id}",
            other=f"{owner}/learning/{other.id}",
            in_canary=f"{owner}/learning/{in_canary.id}",
        )


def visit(console, site, token, path):
    console.url = site.gateway.url
    console.sign_in(token)
    console.open(path)
    return console.page


def follow(page, name):
    page.locator("main").get_by_role("link", name=name).first.click()


def cells(page, table, row):
    region = page.get_by_role("region", name=table, exact=True)
    return region.get_by_role("row", name=re.compile(f"^{row}")).get_by_role("cell")


def test_an_admin_follows_a_fault_to_its_evidence_and_its_release(console, site):
    page = visit(console, site, site.admin, f"{site.owner}/learning")
    expect(page.locator(".policy").first).to_contain_text("200 reviewed")
    follow(page, "default")
    expect(page.get_by_label("What it is waiting for")).to_contain_text("Review")
    expect(page.locator("#standing")).to_contain_text("use the latest value")
    console.check("learning-status")

    follow(page, "Atlas")
    shares = page.locator(".chart tbody td:last-child")
    expect(shares).to_have_count(2)
    before, after = (float(text.removesuffix("%")) for text in shares.all_text_contents())
    assert before > 25 > after
    console.check("learning-atlas")

    follow(page, FAMILY)
    page.wait_for_url("**/atlas/*")
    console.check("learning-family")
    follow(page, "Older")
    page.wait_for_url("**cursor=*")
    follow(page, "…")
    expect(page.locator(".turns")).to_contain_text(MARKUP)

    console.open(f"{site.learned}/releases/1")
    expect(cells(page, "Gates", "Net wins")).to_have_text(["Net wins", "3", "≥ 1", "Pass"])
    arms, sizes = "Canary against control", ["Requests", "3", "3", "", "≥ 3", "Pass"]
    expect(cells(page, arms, "Requests")).to_have_text(sizes, use_inner_text=True)
    expect(cells(page, arms, "Source-support")).to_contain_text(["100%", "100%", "Pass"])
    expect(page.locator(".timeline h3")).to_contain_text(["Validation", "Canary", "Activation"])
    console.check("learning-release")

    follow(page, "a reviewed window")
    expect(page.get_by_role("heading", level=1)).to_have_text("Window 1 Reviewed")
    console.check("learning-window")


def test_on_a_phone_an_admin_pauses_resumes_and_rolls_back_after_confirming(console, site):
    console.use_phone()
    page = visit(console, site, site.admin, site.other)
    heading = page.get_by_role("heading", level=1)
    console.press("Pause")
    console.press("Cancel")
    expect(heading).to_have_text("app Enabled")
    for button, state in (("Pause", "Paused"), ("Resume", "Enabled")):
        console.press(button)
        console.press(button)
        expect(heading).to_have_text(f"app {state}")

    console.expect_refusal(400)
    console.press("Change caps")
    page.get_by_label("Daily cap").fill("2000")
    console.press("Save")
    expect(page.get_by_role("alert")).to_contain_text("cannot be above the monthly cap")
    page.get_by_label("Daily cap").fill("12.50")
    console.press("Save")
    expect(page.get_by_role("region", name="Spending")).to_contain_text("of $12.50")

    follow(page, "Release 2")
    expect(page.locator(".diff del")).to_have_text([f"Removed: {MARKUP}"])
    expect(page.locator(".diff ins")).to_have_text(["Added: Name the order."])
    console.press("Roll back")
    console.press("Roll back")
    expect(heading).to_have_text("Release 2 Rolled back")
    expect(page.locator(".timeline li").last).to_contain_text("Revision 1 took its place.")

    console.open(f"{site.other}/skills")
    expect(page.locator(".revision .badge")).to_have_text(["Revoked", "Active"])
    console.check("learning-skills")
    console.press("Roll back")
    console.press("Roll back")
    expect(page.get_by_role("status")).to_have_text("No skill is served.")


def test_a_reader_sees_why_a_release_was_rejected_and_can_change_nothing(console, site):
    page = visit(console, site, site.reader, f"{site.other}/releases/1")
    first_gate = page.get_by_role("region", name="Gates").locator("tbody tr").first
    expect(first_gate.get_by_role("cell")).to_have_text(["Mean improvement", "0", "≥ 0.05", "Fail"])
    console.check("learning-rejected")

    with Session(site.gateway, site.reader) as reader:
        for path, fields in (
            ("/state", {"state": "paused"}),
            ("/caps", {"dailyUsd": "1", "monthlyUsd": "1"}),
            ("/releases/1/rollback", {}),
        ):
            assert reader.submit(site.learned + path, **fields).status_code == 403
        skills = f"{site.owner}/learning/endpoints/{site.gateway.first.endpoint_id}/skills"
        assert reader.submit(f"{skills}/rollback", toRevision="0").status_code == 403


def test_a_canary_that_is_under_way_shows_how_full_each_arm_is(site):
    page = Session(site.gateway, site.reader).get(f"{site.in_canary}/releases/1").text
    sizes = re.findall(r"<dt>(\w+) requests</dt><dd>(\d+ of \d+)", page)
    assert sizes == [("Canary", "1 of 100"), ("Control", "2 of 100")]


@pytest.mark.parametrize("who", ["reader", "narrow_reader"])
def test_every_link_that_a_reader_is_offered_opens_with_no_button_and_no_prompt(site, who):
    found = [site.learned]
    with Session(site.gateway, getattr(site, who)) as reader:
        for path in found:
            reply = reader.get(path)
            assert reply.status_code == 200, path
            main = reply.text.partition("<main")[2]
            assert not re.search("<form|<button|/evidence/|<img", main), path
            for link in re.findall(r'href="/console([^"]*)"', main):
                if (link := link.replace("&amp;", "&")) not in found and site.learned in link:
                    found.append(link)
    assert any("section=candidates" in path for path in found)


def test_a_request_is_shown_only_to_an_admin_and_only_until_it_is_withdrawn(site):
    gateway = site.gateway
    with Session(gateway, site.admin) as admin, Session(gateway, site.reader) as reader:
        [family] = re.findall(r'/console(\S*/atlas/[^"]+)', admin.get(site.learned).text)
        request = re.findall(r'/console(\S*/evidence/[^"]+)', admin.get(family).text)[0]
        assert "Reply as kept" in admin.get(request).text
        assert "Only an admin may read it" in reader.get(request).text

        run_id = request.rpartition("/")[2]
        assert admin.submit(f"{site.owner}/runs/{run_id}/erase").status_code == 303
        assert "Withdrawn, and no longer readable" in admin.get(request).text
        assert "Its evidence was withdrawn." in admin.get(family).text


def test_an_endpoint_with_no_traffic_says_what_each_page_waits_for(console, gateway, tenant):
    console.sign_in(tenant.admin_token)
    console.open("/learning", tenant)
    expect(console.page.get_by_role("link", name="Switch learning on")).to_be_visible()
    console.check("learning-none")

    tenant.enrol()
    console.open("/learning", tenant)
    follow(console.page, "default")
    expect(console.page.locator("#standing")).to_contain_text("Nothing is left of the daily cap")
    expect(console.page.locator(".blockers code")).to_have_count(0)
    tenant.call()
    expect(console.page.locator(".pipeline")).to_contain_text("1 kept")

    home = console.page.url.partition("/console")[2]
    with Session(gateway, tenant.admin_token) as admin:
        for tab in ("atlas", "windows", "releases", "skills"):
            html = admin.get(f"{home}/{tab}").text
            assert 'class="empty"' in html
            assert f"v{__version__} " in html
        for lost in ("atlas/x", "atlas?version=2", "windows/x", "releases/1"):
            assert admin.get(f"{home}/{lost}").status_code == 404
    stranger = gateway.new_tenant()
    with Session(gateway, stranger.admin_token) as other:
        assert other.get(home.replace(tenant.id, stranger.id)).status_code == 404


@pytest.mark.parametrize(
    ("before", "after"), [("", "a\nb"), ("a\nb\nc", "a\nx\nc\nd"), ("a\n\nb", "b"), ("a", "a")]
)
def test_a_diff_holds_every_line_of_both_texts(before, after):
    lines = list(diff_lines(before, after))
    assert [text for change, text in lines if change != "added"] == before.splitlines()
    assert [text for change, text in lines if change != "removed"] == after.splitlines()
