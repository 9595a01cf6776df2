"""What a new user meets in a browser: long states, links, two people at once, and rolling back."""

import shlex

import pytest
from playwright.sync_api import expect

from tests.shadowed import shadowed
from tests.stage import Everyone
from whonext import Agent, Chooser, Reply, Team, ToolRanker, Verdict

READING = 600  # milliseconds


def team_on(path, tasks=0, **settings):
    agents = [Agent(name, call=lambda task: Reply("a reply", cost=0.001)) for name in ("small", "large")]
    team = Team(agents, store=path, seed=0, **settings)
    for number in range(tasks):
        team.run(f"task {number}", "sums")
    return team


def rate(page, key):
    card = page.locator("section.review")
    id = card.get_attribute("data-id")
    page.wait_for_timeout(READING)
    page.keyboard.press(key)
    expect(card).not_to_have_attribute("data-id", id)
    return id


@pytest.mark.parametrize("width", [390, 1280])
def test_states_that_differ_in_their_last_label_are_shown_whole(page, dashboard, path, width):
    with Chooser("tester", ["retry", "skip"], store=path, seed=0) as chooser:
        for size in ("large", "small") * 3:
            state = {"complexity": "very_complicated", "framework": "playwright_python", "size": size}
            chooser.feedback(chooser.choose(state).id, 1.0)
    page.set_viewport_size({"width": width, "height": 800})
    url = dashboard().url
    is_cut = """(node) => {
        for (let box = node; !box.matches("td, th"); box = box.parentElement)
            if (box.scrollWidth > box.clientWidth + 1 || box.scrollHeight > box.clientHeight + 3) return true;
        return false;
    }"""
    for view, holder in (("policy", ".heat tbody th"), ("decisions", ".task")):
        page.goto(f"{url}#view={view}")
        for size in ("large", "small"):
            assert not page.locator(holder).get_by_text(f"size={size}").first.evaluate(is_cut)


@pytest.mark.parametrize("kind", ["team", "textless", "chooser", "ranker"])
def test_any_earlier_rating_can_be_corrected_after_a_reload(page, dashboard, board, path, kind):
    if kind == "chooser":
        with Chooser("tester", ["retry", "skip"], store=path, seed=0) as chooser:
            for size in "abc":
                chooser.choose({"size": size})
    elif kind == "ranker":
        with ToolRanker([{"name": "find"}, {"name": "send"}], store=path, seed=0) as ranker:
            for query in "abc":
                ranker.rank(query)
    else:
        team_on(path, 3, store_text=kind == "team").close()
    page.goto(dashboard().url + "#view=review")
    first, _ = rate(page, "1"), rate(page, "1")
    page.reload()
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()  # they may be a colleague's
    page.locator(f'.rated [data-key="{first}"]').click()
    expect(page.locator("section.review")).to_contain_text("Rated: ")
    assert rate(page, "2") == first
    before, after = board.episode(first)["feedback"]
    assert after["used"] != before["used"] if kind == "ranker" else (before["score"], after["score"]) == (0, 0.25)


def test_a_long_reply_is_shown_whole(page, dashboard, path):
    reply = "A long reply. " * 10_000 + "The end."
    with Team([Agent("only", call=lambda task: reply)], store=path) as team:
        team.run("a task")
    page.goto(dashboard().url + "#view=review")
    expect(page.locator(".review .text").last).to_have_text(reply)


def test_neither_a_double_click_nor_a_double_press_rates_the_next_result(page, dashboard, path):
    with team_on(path, 5) as team:
        page.clock.install()
        page.goto(dashboard().url + "#view=review")
        page.get_by_role("button", name="Good").dblclick(delay=100)
        expect(page.locator(".rated button")).to_have_count(1)
        page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
        rate(page, "5")
        page.keyboard.press("5")
        page.wait_for_timeout(READING)
        assert team.health()["rated"] == 2


def test_skipping_reaches_every_result_that_waits(page, dashboard, path):
    team_on(path, 26).close()
    page.goto(dashboard().url + "#view=review")
    seen = set()
    for _ in range(26):
        seen.add(page.locator("section.review[data-id]").get_attribute("data-id"))
        page.keyboard.press("s")
    expect(page.locator("section.review")).to_contain_text("Only skipped ones are left")
    assert len(seen) == 26


@pytest.mark.parametrize("paired", [False, True])
def test_a_second_reviewer_is_told_before_replacing_the_first(page, dashboard, board, path, complaints, paired):
    with shadowed(path, 130) if paired else team_on(path, 2) as team:
        page.goto(dashboard().url + "#view=review")
        id = page.locator("section.review[data-id]").get_attribute("data-id")
        if paired:
            board.rate_steps(id, [(reply.step, 1.0) for reply in team.review(1)[0].replies])
        else:
            board.rate(id, score=1.0)
        head = board.head()
        page.wait_for_timeout(READING)
        page.keyboard.press("1")
        expect(page.locator("section.review")).to_contain_text("Someone else has just rated this")
        assert board.head() == head
        assert rate(page, "1") == id
        assert 0 in [each["score"] for each in team.explain(id)["step_feedback" if paired else "feedback"]]
    complaints.clear()


def test_a_stale_dialog_does_not_roll_back_again_and_the_views_say_rolled_back(
    page, dashboard, board, path, complaints
):
    with team_on(path, 8, baseline="large") as team:
        url = dashboard().url
        page.goto(f"{url}#view=releases")
        page.get_by_role("button", name="Roll back…").click()
        board.rollback()
        page.get_by_role("dialog").get_by_role("button", name="Roll back").click()
        expect(page.get_by_role("dialog")).to_contain_text("has been rolled back since")
        assert [each["reason"] for each in team.releases.history()] == ["start", "rollback"]
        page.keyboard.press("Escape")
        page.goto(f"{url}#view=overview")
        expect(page.locator(".sites tbody tr")).to_contain_text("Rolled back")
        page.goto(f"{url}#view=review")
        expect(page.locator("section.review")).to_contain_text("A rollback unlearned it")
        assert board.view("review")["waiting"] == 8
    complaints.clear()


def test_the_welcome_snippets_write_to_the_store_on_show(page, dashboard, path):
    page.goto(dashboard().url)
    python, shell = (page.locator(".command").nth(at).inner_text() for at in (1, 2))
    assert shlex.split(shell)[4:6] == ["--store", str(path)]
    names = {"answer": lambda task: "42"}
    for model in [line.partition("model=")[2].rstrip("),") for line in python.splitlines() if "model=" in line]:
        python = python.replace(f"model={model}", "call=answer")
    exec(python, names)
    names["team"].close()
    expect(page.get_by_text("Is it learning?")).to_be_visible()


def test_a_link_is_followed_exactly_or_refused(page, dashboard, path):
    team_on(path, 2).close()
    url = dashboard().url
    for link in ("member=nobody", "view=nothing"):
        page.goto(f"{url}#{link}")
        expect(page.locator("#notice")).to_contain_text(f"named “{link.partition('=')[2]}”")
        expect(page.locator("main .card")).to_have_count(0)
    for until, label in ((86_400 * 3, "2 Jan, 00:00 to 4 Jan, 00:00"), (90_030, "2 Jan, 00:00 to 01:00:30")):
        page.goto(f"{url}#view=decisions&since=86400&until={until}")
        expect(page.locator("#last option:checked")).to_have_text(label)


def test_tasks_whose_caller_named_the_agent_are_shown(page, dashboard, path):
    with team_on(path) as team:
        for _ in range(4):
            team.feedback(team.run("a task", "sums", agent="small").id, 1.0)
    url = dashboard().url
    for view, title in (("overview", "Who gets the work"), ("learning", "Share of the traffic")):
        page.goto(f"{url}#view={view}")
        expect(page.locator(".card", has_text=title).first).to_contain_text("small")
        expect(page.locator("main")).to_contain_text("The caller named the agent")
        assert "No tasks here" not in page.inner_text("main")


def test_an_episode_shows_a_checks_reason_and_a_validators_verdict(page, dashboard, board, path):
    agents = [
        Agent("coder", call=lambda task: "print(", sees_history=True),
        Agent("reviewer", call=lambda task: Reply("It returns nothing.", answer=False), validator=True),
    ]
    settings = {"check": lambda task, reply: Verdict(0.5, reason="Line 1: never closed"), "policy": Everyone()}
    with Team(agents, store=path, seed=0, **settings) as team:
        id = team.run("Write it", "code").id
    page.goto(f"{dashboard().url}#episode={id}")
    expect(page.locator("#episode .step").first).to_contain_text("Line 1: never closed")
    expect(page.locator("#episode .step").nth(1).locator(".pill")).to_have_text(["validator", "Fail"])
    assert "never closed" not in str([board.episode(id, text=False), *board.episodes(text=False)])


def test_a_page_reloads_only_when_the_server_has_rested(page, dashboard, path, monkeypatch):
    monkeypatch.setattr("whonext.server.dashboard.pacing.BURST", 0)
    monkeypatch.setattr("whonext.server.dashboard.pacing.SHARE", 1e-9)
    with team_on(path, 1) as team:
        page.goto(dashboard().url + "#view=decisions")
        for rows in (1, 2):
            expect(page.locator("tr.opens")).to_have_count(rows)
            team.run("another", "sums")
        expect(page.get_by_role("status")).to_contain_text("updating less often")
        expect(page.locator("tr.opens")).to_have_count(2)
        page.reload()
        expect(page.locator("tr.opens")).to_have_count(3)
