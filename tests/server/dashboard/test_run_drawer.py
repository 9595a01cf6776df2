from playwright.sync_api import expect

from whonext import Agent, Reply, Team

MARKUP = '<b id="injected">bold</b>'


def test_a_run_is_one_row_that_opens_as_a_timeline(path, page, dashboard):
    with Team([Agent("only", call=lambda task: Reply(MARKUP, cost=0.001))], store=path) as team:
        for _ in range(150):
            team.run("Fix the bug", run=MARKUP)
        team.run("Look around", run=MARKUP, subagent="scout")
        page.goto(dashboard().url)
        expect(page.locator(".answer").last).to_contain_text("0 of 1 results are rated")
        page.get_by_role("link", name="Decisions").click()
        expect(page.locator("tr.opens")).to_have_count(1)
        page.get_by_role("link", name="Fix the bug").click()
        drawer = page.locator("#episode")
        expect(drawer).to_contain_text("sub-agent 1")
        expect(drawer.locator("tbody tr")).to_have_count(0)
        drawer.get_by_text("150 calls · $0.15").click()
        expect(drawer.locator("tbody tr")).to_have_count(150)
        team.run("Fix the bug", run=MARKUP)
        expect(drawer.locator("tbody tr")).to_have_count(151)
        expect(page.locator("#injected")).to_have_count(0)


def test_runs_have_names_and_tables_say_that_they_count_attempts(path, page, dashboard):
    with Team([Agent("only", call=lambda task: Reply("Done", cost=0.001))], store=path) as team:
        for score in (0, 1):
            team.feedback(team.run("Fix the bug", run="ticket-17").id, score, source="tests")
    url = dashboard().url
    for view in ("overview", "learning"):
        page.goto(f"{url}#view={view}")
        expect(page.get_by_role("columnheader", name="Attempts")).to_be_visible()
        expect(page.locator("#main")).to_contain_text("A run is one task")
    page.goto(f"{url}#view=decisions")
    expect(page.locator("tr.opens .run-name")).to_have_text("ticket-17")
