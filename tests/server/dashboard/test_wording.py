from playwright.sync_api import expect

from whonext import Agent, Reply, Team

MARKUP = '<b id="injected">bold</b>'
ONLY = Agent("only", call=lambda task: Reply("Done", cost=0.001))


def test_a_command_is_code_and_text_stays_text(path, page, dashboard):
    with Team([ONLY], store=path, baseline="only") as team:
        team.run("Begin")
        team.releases.rollback(why=f"see `whonext status` and `{MARKUP}`, or a lone ` mark.")
    page.goto(f"{dashboard().url}#view=releases")
    expect(page.locator("code.inline").first).to_have_text("whonext status")
    expect(page.locator("#main")).to_contain_text(f"whonext status and `{MARKUP}`, or a lone ` mark.")
    expect(page.locator("#injected")).to_have_count(0)
    for view in ("Overview", "Releases"):
        page.get_by_role("navigation").get_by_role("link", name=view).click()
        expect(page.get_by_role("main")).not_to_have_attribute("aria-busy", "true")
        assert not [mark for mark in ("`whonext", "mark..") if mark in page.inner_text("#main")]
    said = page.evaluate("['it broke.', 'daily_cap is spent', 'why?'].map((each) => stated(each).join(''))")
    assert said == ["It broke.", "daily_cap is spent.", "Why?"]


def test_a_rated_row_opens_on_a_phones_screen(path, page, dashboard):
    with Team([ONLY], store=path) as team:
        for number in range(12):
            team.feedback(team.run(f"task {number}").id, 1.0, source="person")
    page.set_viewport_size({"width": 390, "height": 600})
    page.goto(f"{dashboard().url}#view=review")
    page.locator(".rated button").last.click()
    expect(page.locator("section.review")).to_contain_text("Rated: Right")
    expect(page.locator("section.review h2")).to_be_in_viewport(timeout=2000)
