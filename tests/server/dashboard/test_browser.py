import json
import random
import re

import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse
from typer.testing import CliRunner

from tests.stage import Everyone
from whonext import Agent, Chooser, Judge, Reply, Team, ToolRanker
from whonext.cli import app

MARKUP = '<img src=x onerror="document.title=1"><b id="injected">bold</b></script><script>document.title=1</script>'
READ_ONLY_VIEWS = ["Overview", "Policy", "Learning", "Decisions", "Releases"]
TOOLS = [{"name": name, "description": name.replace("_", " ")} for name in ("find_file", "send_email", "__proto__")]


def agent(name, cost):
    return Agent(name, call=lambda task: Reply(f"Re: {task.text}", cost=cost), typical_cost=cost)


@pytest.fixture
def team(path):
    with Team([agent("small", 0.001), agent("large", 0.01)], store=path, seed=0, baseline="large") as team:
        yield team


def work(team, tasks, task_type="sums"):
    chance = random.Random(0)
    for number in range(tasks):
        team.feedback(team.run(f"task {number}", task_type).id, float(chance.random() < 0.7))


def choose(path):
    with Chooser("__proto__", ["retry", "constructor"], store=path, group="testing", seed=0) as chooser:
        for number in range(30):
            choice = chooser.choose({"size": "large" if number % 2 else MARKUP})
            if number % 5:
                chooser.feedback(choice.id, score=float(choice.action == "retry"))


def rank(path):
    with ToolRanker(TOOLS, store=path, seed=0, name="tools") as ranker:
        for _ in range(5):
            ranker.feedback(ranker.rank("Email the report").id, used="find_file")
            ranker.feedback(ranker.rank("Email the report", history=["find_file"]).id, used="send_email")
        return ranker.rank("Find the slides")


def open_view(page, name):
    tab = page.get_by_role("navigation").get_by_role("link", name=name)
    tab.click()
    expect(tab).to_have_attribute("aria-current", "page")
    expect(page.get_by_role("main")).not_to_have_attribute("aria-busy", "true")
    expect(page.locator("main .card").first).to_be_visible()
    expect(page.locator("#notice")).to_be_empty()


def fact(page, label):
    return page.locator(".facts > div").filter(has=page.get_by_text(label, exact=True)).locator("dd")


def expected_score(page, agent):
    open_view(page, "Policy")
    heat = page.locator(".heat").first
    column = heat.locator("thead .named").all_inner_texts().index(agent)
    return float(heat.locator("tbody tr").first.locator("td b").nth(column).inner_text())


def test_a_rating_from_the_keyboard_moves_the_values_and_can_be_changed(page, dashboard, team):
    work(team, 4)
    team.feedback(team.run("rated", "sums", agent="small").id, 0.5)
    ids = {team.run(f"unrated {number}", "sums", agent="small").id for number in range(3)}
    page.goto(dashboard().url)
    before = expected_score(page, "small")
    open_view(page, "Review")
    card = page.locator(".review")
    first = card.get_attribute("data-id")
    assert first in ids

    page.keyboard.press("5")
    expect(card).not_to_have_attribute("data-id", first)
    expect(page.locator(".moved.good").first).to_contain_text("+")
    assert team.explain(first)["score"] == 1

    page.keyboard.press("u")
    expect(card).to_have_attribute("data-id", first)
    page.keyboard.press("1")
    expect(fact(page, "Last rating")).to_have_text("Wrong")
    skipped = card.get_attribute("data-id")
    page.keyboard.press("s")
    expect(card).not_to_have_attribute("data-id", skipped)
    assert [team.explain(id)["score"] for id in (first, skipped)] == [0, None]
    assert expected_score(page, "small") < before


def test_a_ranking_is_rated_by_naming_the_right_tool(page, dashboard, board, path):
    ranking = rank(path)
    page.goto(dashboard().url + "#view=review")
    expect(page.locator(".review")).to_have_attribute("data-id", ranking.id)
    page.keyboard.press("2")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    assert board.episode(ranking.id)["feedback"][0]["used"]["tool"] == ranking.tools[1]


def test_a_rollback_waits_for_its_confirmation_and_can_be_resumed(page, dashboard, team):
    work(team, 20)
    page.goto(dashboard().url + "#view=releases")
    confirmation = page.get_by_role("dialog")
    page.get_by_role("button", name="Roll back…").click()
    expect(confirmation).to_contain_text("large")
    page.keyboard.press("Enter")  # Cancel has the focus
    expect(confirmation).to_be_hidden()
    assert team.releases.current()["share"] == 0.1

    page.get_by_role("button", name="Roll back…").click()
    confirmation.get_by_role("button", name="Roll back").click()
    expect(page.locator(".verdict")).to_have_text("Rolled back")
    assert team.releases.history()[-1]["reason"] == "rollback"

    page.get_by_role("button", name="Resume…").click()
    confirmation.get_by_role("button", name="Resume").click()
    expect(page.locator(".verdict")).to_contain_text("serves 10%")


def test_markup_in_tasks_replies_and_names_is_shown_as_text(page, dashboard, path):
    name = "<i id=injected>a</i>"
    with Team([agent(name, 0.001)], store=path, seed=0) as team:
        work(team, 3, "<u id=injected>type</u>")
        team.run(MARKUP, "__proto__")
    page.goto(dashboard().url)
    for view in [*READ_ONLY_VIEWS, "Review"]:
        open_view(page, view)
        assert page.locator("#injected, main img").count() == 0
    expect(page.locator(".review .text").first).to_have_text(MARKUP)
    open_view(page, "Decisions")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("dialog").locator(".text")).to_have_text([MARKUP, f"Re: {MARKUP}"])
    expect(page.get_by_role("dialog")).to_contain_text(name)
    assert page.locator("#injected, img").count() == 0


def test_an_episode_shows_the_attention_paid_to_earlier_steps(page, dashboard, path):
    class Attending(Everyone):
        def attention(self, situation):
            return [0.25, 0.75][: len(situation.steps)]

    with Team([agent(name, 0.001) for name in "abc"], store=path, policy=Attending()) as team:
        team.run("the task", "t")
    page.goto(dashboard().url)
    open_view(page, "Decisions")
    page.get_by_role("link", name="the task").first.click()
    last = page.get_by_role("dialog").locator(".step").nth(2)
    expect(last).to_contain_text("Attention to earlier steps")
    expect(last).to_contain_text(re.compile(r"1\. a\s*25%\s*2\. b\s*75%"))


def test_the_theme_follows_the_system_until_it_is_switched(page, dashboard, team):
    def brightness():
        return page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")

    page.emulate_media(color_scheme="dark")
    page.goto(dashboard().url)
    assert brightness() < 60
    page.get_by_role("button", name="light and dark").click()
    page.reload()
    assert brightness() > 200


def test_an_empty_store_shows_how_to_begin_and_then_fills_in(page, dashboard, path):
    page.goto(dashboard().url)
    expect(page.get_by_text("whonext demo")).to_be_visible()
    with Team([agent("small", 0.001)], store=path) as team:
        work(team, 3)
    expect(fact(page, "Tasks")).to_have_text("3")


def test_a_live_update_keeps_the_search_the_focus_and_the_scroll(page, dashboard, team):
    work(team, 40)
    team.run("something else")
    page.goto(dashboard().url + "#view=decisions")
    rows, search = page.locator("tr.opens"), page.get_by_role("searchbox")
    search.press_sequentially("task")
    expect(rows).to_have_count(40)
    page.evaluate("scrollTo(0, 200)")
    team.run("a new task")
    expect(rows.first).to_contain_text("a new task")
    expect(search).to_be_focused()
    expect(search).to_have_value("task")
    assert page.evaluate("scrollY") == 200


def test_a_live_update_reaches_an_open_episode_and_leaves_the_review_card(page, dashboard, team):
    id = team.run("the first", "sums").id
    page.goto(dashboard().url + "#view=review")
    page.get_by_role("link", name="Open the episode").click()
    expect(page.get_by_role("dialog")).to_contain_text("None yet")
    team.run("the second", "sums")
    team.feedback(id, 0.25, source="a colleague")
    expect(page.get_by_role("dialog")).to_contain_text("a colleague")
    page.keyboard.press("Escape")
    expect(page.locator(".review")).to_have_attribute("data-id", id)


def test_it_says_when_the_connection_is_lost(page, dashboard, team, complaints):
    work(team, 3)
    served = dashboard()
    page.goto(served.url)
    expect(page.get_by_role("status")).to_have_text("Live")
    served.close()
    expect(page.get_by_role("status")).to_have_text("Connection lost")
    page.close()
    complaints.clear()


def test_it_asks_for_the_key_and_keeps_it_for_the_tab(page, dashboard, team, complaints):
    work(team, 3)
    page.goto(dashboard(keys=["secret"]).url)
    for key, then in [("wrong", "That key was not accepted"), ("secret", "Is it learning?")]:
        page.get_by_label("Key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_text(then)).to_be_visible()
    complaints.clear()
    page.reload()
    expect(page.get_by_text("Is it learning?")).to_be_visible()


def test_a_page_on_another_origin_can_neither_rate_nor_roll_back(page, dashboard, site, board, team, complaints):
    work(team, 3)
    actions = {"rate": {"id": team.run("unrated").id, "score": 0}, "rollback": {"member": "default"}}
    url, head = dashboard().url, board.head()
    send = """([url, body, mode]) =>
        fetch(url, {method: "POST", mode, body, headers: {"Content-Type": "application/json"}})
        .then((response) => response.status, () => "blocked")"""
    page.goto(site(HTMLResponse("<p>Another site</p>")).url)
    for action, body in actions.items():
        assert page.evaluate(send, [f"{url}api/{action}", json.dumps(body), "cors"]) == "blocked"
        page.evaluate(send, [f"{url}api/{action}", json.dumps(body), "no-cors"])
    assert board.head() == head

    page.goto(url)
    complaints.clear()
    for action, body in actions.items():
        assert page.evaluate(send, [f"{url}api/{action}", json.dumps(body), "cors"]) == 200


@pytest.mark.parametrize("member", ["default", "__proto__", "tools"], ids=["team", "chooser", "ranker"])
def test_every_view_is_drawn_whole_and_fits_a_phone(page, dashboard, team, path, member):
    work(team, 40)
    choose(path)
    rank(path)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{dashboard().url}#member={member}")
    for view in [*READ_ONLY_VIEWS, "Review"]:
        open_view(page, view)
        expect(page).to_have_title(f"{view} · {member} · whonext")
        assert not re.search(r"NaN|undefined|\bnull\b|Infinity|\[object", page.get_by_role("main").inner_text())
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view
    open_view(page, "Decisions")
    page.locator(".task").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("Feedback")


def test_a_filter_narrows_the_view_and_outlasts_a_reload(page, dashboard, team):
    work(team, 3, "sums")
    work(team, 2, "poems")
    page.goto(dashboard().url + "#view=decisions")
    expect(page.locator("tr.opens")).to_have_count(5)
    page.get_by_label("Task type").select_option("poems")
    expect(page.locator("tr.opens")).to_have_count(2)
    page.reload()
    expect(page.locator("tr.opens")).to_have_count(2)
    page.locator(".pick").last.hover()
    expect(page.get_by_role("tooltip")).to_contain_text("Tasks")


def test_the_report_opens_as_a_file_and_makes_no_request(page, team, path, tmp_path):
    work(team, 20)
    team.run(MARKUP)
    file, requests = tmp_path / "report.html", []
    assert CliRunner().invoke(app, ["report", "--store", str(path), "--out", str(file), "--text"]).exit_code == 0
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(READ_ONLY_VIEWS)
    for view in READ_ONLY_VIEWS:
        open_view(page, view)
        assert page.locator("main input, button.danger, #filters:visible").count() == 0
    open_view(page, "Decisions")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Re: {MARKUP}")
    assert requests == [file.as_uri()]


def test_it_is_not_live_while_its_store_is_replaced(page, dashboard, path, complaints):
    other = path.with_name("other.db")
    for store, tasks in ((other, 7), (path, 3)):
        with Team([agent("small", 0.001)], store=store) as team:
            page.goto(dashboard().url if store == path else "about:blank")
            work(team, tasks)
    expect(fact(page, "Tasks")).to_have_text("3")
    other.replace(path)
    expect(page.get_by_role("status")).to_have_text("Not live")
    expect(page.locator("#notice")).to_contain_text("deleted or replaced")
    for end in ("-wal", "-shm"):
        path.with_name(path.name + end).unlink()
    expect(fact(page, "Tasks")).to_have_text("7")
    expect(page.get_by_role("status")).to_have_text("Live")
    complaints.clear()


def test_a_problem_in_the_log_and_a_judge_that_is_never_understood_are_shown(page, dashboard, path):
    judge = Judge(Agent("judge", call=lambda task: "Hard to say."), "It is right.")
    with Team([agent("small", 0.001)], store=path, judge=judge, baseline="small") as team:
        team.run("a task")
        team.flush()
        team.releases.rollback()
    page.goto(dashboard().url)
    expect(fact(page, "Failed or unreadable")).to_have_text("1")
    expect(page.locator(".answer").nth(2)).to_contain_text("rolled back until you resume it")
