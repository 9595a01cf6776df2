"""A site's page in a browser, beside a gateway that is running."""

import random

import pytest
from playwright.sync_api import expect

from tests.reports.test_site import ticket
from tests.server.dashboard.test_routes import JSON, whonext
from tests.server.gateways import CHAT, OnThread, eventually
from tests.sites.apps import CLASSIFY, label, play, prompt, quick
from whonext.server.keys import Keys

OTHER = prompt("Decide on the refund, by the policy. Answer with a single word.")


@pytest.fixture
def team(path):
    """One of its sites has a plan that serves, and a pair that a person has rated."""
    asked = []

    def small(task):
        asked.append(task)
        return "wrong" if len(asked) == 1 else label(task)

    with quick(store=path, small=small) as team:
        for _ in range(12):
            team.site = play(team, [ticket], 10)[0][-1].site
            for item in team.review():
                for reply in item.replies:
                    team.feedback(item.id, reply.agent == "large", step=reply.step, source="person")
        play(team, [OTHER], 2, site="refunds")
        yield team


def confirm(page, label):
    page.locator("#confirm").get_by_role("button", name=label, exact=True).click()


def act(page, label):
    page.get_by_role("button", name=f"{label}…", exact=True).click()
    confirm(page, label)
    expect(page.locator("#confirm")).to_be_hidden()


def test_a_site_opens_to_its_template_its_history_and_its_pairs(page, dashboard, team):
    page.goto(dashboard().url)
    page.locator(".sites").get_by_role("link", name=team.site).click()
    expect(page.locator(".site")).to_contain_text("At most 10 replies in 100 worse")
    expect(page.locator(".template")).to_contain_text(f"{CLASSIFY} You are helping varies, who has varies orders.")
    expect(page.locator(".history b")).to_have_text(
        ["Promoted to 95%", "New plan under test: small", "Started in shadow, against large"]
    )
    first = page.locator(".example").first
    expect(first.locator("> h3")).to_contain_text("rated worse")
    expect(first.locator(".reply h3")).to_have_text(["Baseline: large", "Plan: small"])
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_gateway_follows_a_pin_an_unpin_a_rollback_and_a_resumption(page, dashboard, team, path):
    gateway, rng = OnThread(quick(store=path)), random.Random(1)

    def agent(request, **headers):
        return gateway.send(CHAT, {"model": "whonext", **request(rng)}, headers).headers["x-whonext-agent"]

    try:
        url = dashboard().url
        page.goto(f"{url}#view=site&site=refunds")
        page.get_by_role("button", name="Pin…").click()
        page.get_by_label("Agent to pin it to").select_option("small")
        expect(page.locator("#confirm")).to_contain_text("Not tested")
        confirm(page, "Pin")
        expect(page.locator(".site")).to_contain_text("small, pinned")
        expect(page.locator(".site")).to_contain_text("Not tested")
        eventually(lambda: agent(OTHER, **{"x-whonext-site": "refunds"}) == "small")
        act(page, "Unpin")
        eventually(lambda: agent(OTHER, **{"x-whonext-site": "refunds"}) == "large")
        expect(page.locator(".history")).to_contain_text("Unpinned")

        page.goto(f"{url}#view=site&site={team.site}")
        expect(page.locator(".site h2")).to_have_text(team.site)
        eventually(lambda: agent(ticket) == "small")
        act(page, "Roll back")
        expect(page.locator(".history b").first).to_have_text("Rolled back")
        eventually(lambda: {agent(ticket) for _ in range(5)} == {"large"})
        assert [site["name"] for site in team.sites() if site["state"] == "rolled back"] == [team.site]
        act(page, "Resume")
        expect(page.locator(".history")).to_contain_text("Resumed in shadow")
    finally:
        gateway.stop()


def test_a_stale_page_undoes_nothing_that_a_colleague_did(page, dashboard, team, complaints):
    page.goto(f"{dashboard().url}#view=site&site={team.site}")
    page.get_by_role("button", name="Pin…").click()
    team.releases.rollback(site="refunds")  # another site's change is no obstacle
    confirm(page, "Pin")
    page.get_by_role("button", name="Unpin…").click()
    team.releases.pin("small", site=team.site)
    confirm(page, "Unpin")
    expect(page.locator("#confirm")).to_contain_text("since this page was drawn")
    assert team.releases.history()[-1]["title"] == "Pinned to small"
    complaints.clear()


def test_a_pin_in_the_settings_leaves_nothing_to_press(page, dashboard, team, path):
    with quick(store=path, sites={"refunds": {"agent": "large"}}) as restarted:
        play(restarted, [OTHER], 1, site="refunds")
        page.goto(f"{dashboard().url}#view=site&site=refunds")
        expect(page.locator(".site")).to_contain_text("The settings pin it to large, and they come first")
        expect(page.locator(".site button")).to_have_count(0)


@pytest.mark.parametrize(
    ("route", "more"), [("pin", {"agent": "small"}), ("unpin", {}), ("rollback", {}), ("resume", {})]
)
def test_only_an_operator_changes_a_site_and_not_when_read_only(page, dashboard, board, path, route, more):
    with quick(store=path) as team:
        play(team, [OTHER], 2, site="refunds")
    body = {"member": "default", "site": "refunds", **more}
    gateway = OnThread(quick(store=path), keys=Keys(clients=["client"], operators=["operator"]), board=board)
    try:
        before = board.head()
        refused = gateway.send(f"/dashboard/api/{route}", body, JSON | {"authorization": "Bearer client"})
        assert refused.error == (403, "operator_key_required")
        refused = page.request.post(f"{dashboard(read_only=True).url}api/{route}", data=body)
        assert (refused.status, refused.json()["error"]["code"], board.head()) == (403, "read_only", before)
    finally:
        gateway.stop()


@pytest.mark.parametrize("text", [False, True])
def test_a_report_opens_each_site_and_holds_its_text_only_when_asked(page, team, path, tmp_path, text):
    out = tmp_path / "report.html"
    assert whonext(path, "report", "--out", out, *["--text"] * text).exit_code == 0
    held = out.read_text(encoding="utf-8")
    assert [words in held for words in ("Say nothing else", "ticket to sort", '"shipping"')] == [text] * 3
    page.goto(f"{out.as_uri()}#view=site&site={team.site}")
    expect(page.locator(".history")).to_contain_text("Promoted to 95%")
    expect(page.locator("#main")).to_contain_text("Say nothing else" if text else "unless it is made with --text")
    expect(page.locator(".site button")).to_have_count(0)
