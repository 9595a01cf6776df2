import json

import pytest
from playwright.sync_api import expect

from tests.benchmark.test_log_replay import WRITE, App, only, records
from tests.chatting import chat, waiting
from tests.server.dashboard.test_browser import MARKUP
from tests.server.dashboard.test_first_use import READING, rate
from tests.shadowed import shadowed

PIXEL = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


@pytest.fixture
def card(page):
    return page.locator("section.review")


@pytest.fixture
def open_review(page, dashboard):
    def opened(**options):
        url = dashboard(**options).url
        page.goto(f"{url}#view=review")
        page.wait_for_selector("section.review[data-id]")
        return url

    return opened


def scores(team):
    return {item.id: [each.score for each in item.replies] for item in team.review(rated=True)}


def test_disagreements_are_rated_blind_once_each_and_corrected(page, card, open_review, path):
    with shadowed(path, 130) as team:
        first, second = (item.id for item in team.review(2))
        url = open_review()
        expect(card).to_have_attribute("data-id", first)
        assert not any(name in page.inner_text("main") for name in ("small", "large"))
        page.wait_for_timeout(READING)
        page.get_by_role("button", name="First is right").dblclick(delay=100)
        expect(card).to_have_attribute("data-id", second)
        page.locator(".rated button").click()
        expect(card).to_contain_text("Rated: First is right")
        rate(page, "b")
        expect(page.locator(".rated button")).to_contain_text("Both")
        assert scores(team) == {first: [1, 1]}
        for view, words in (("overview", "Not yet proven"), ("releases", "Testing a plan in shadow")):
            page.goto(f"{url}#view={view}")
            expect(page.locator("#main")).to_contain_text(words)
            assert "Rolled back" not in page.inner_text("#main")
        page.goto(f"{url}#view=decisions&episode={first}")
        expect(page.locator("#episode")).to_contain_text("No user saw these replies")


def test_undo_reopens_ones_own_rating_and_never_a_colleagues(page, card, open_review, board, path):
    def colleague_rates():
        item = team.review(4)[-1]
        board.rate_steps(item.id, [(reply.step, 0.0) for reply in item.replies])
        return item.id

    with waiting(path) as team:
        earlier = colleague_rates()
        open_review()
        expect(page.get_by_role("button", name="Undo")).to_be_disabled()
        own = rate(page, "2")
        later = colleague_rates()
        expect(page.locator(".rated button")).to_have_count(3)
        page.keyboard.press("u")
        expect(card).to_contain_text("Rated: First a little better")
        assert rate(page, "5") == own
        assert scores(team) == {earlier: [0, 0], own: [0, 1], later: [0, 0]}


def test_a_site_is_chosen_and_skipping_goes_through_one_site_before_the_next(page, card, open_review, path):
    with waiting(path, sites=("help", "sales")) as team:
        first, second = team.review_sites()
        open_review(read_only=True)
        expect(card).to_contain_text("5 replies in 100 much worse, or 20 in 100 a little worse")
        expect(card).to_contain_text("A skipped pair counts against the cheaper model")
        for _ in range(first["waiting"]):
            expect(card.locator("h2")).to_have_text(f"Site {first['site']}")
            rate(page, "s")
        expect(card.locator("h2")).to_have_text(f"Site {second['site']}")
        page.get_by_label("Site").select_option(first["site"])
        expect(card.locator("h2")).to_have_text(f"Site {first['site']}")
        expect(card).to_contain_text(f"About {first['left']} ratings left")


def test_what_people_and_models_wrote_runs_nothing_fetches_nothing_and_fits_a_phone(page, card, open_review, path):
    def conversation(number):
        images = [{"type": "image_url", "image_url": {"url": each}} for each in (PIXEL, "http://127.0.0.1:1/in.png")]
        return [*chat(number)[:3], {"role": "user", "content": [{"type": "text", "text": MARKUP}, *images]}]

    def say(name, task):
        wide = f"{'| column ' * 30}|\n{'|-' * 30}|\n\n```\n{'x' * 500}\n```"
        return f"{MARKUP} [run](javascript:alert(1)) ![](http://127.0.0.1:1/out.png) *{name[::-1]}*\n\n{wide}"

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 740})
    with waiting(path, say, conversation):
        url = open_review()
        for holder in (".turn >> nth=-1", ".reply >> nth=0"):
            expect(page.locator(holder)).to_contain_text(MARKUP)
        assert card.locator("#injected, script, a").count() == 0
        assert card.locator("img").evaluate_all("(all) => all.map((each) => each.naturalWidth)") == [1]
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        expect(page.get_by_role("button", name="Both bad")).to_be_in_viewport(ratio=1)
        page.keyboard.press("t")
        expect(page.locator(".replies")).to_contain_text("*egral*")
    assert [each for each in requests if not each.startswith((url, "data:"))] == []


def test_json_is_shown_by_field_with_its_differences(page, open_review, path):
    def say(name, task):
        return json.dumps(
            {"mood": "calm", "note": f"The lamp is dark, and needs {len(name) + (name < 'm')} new bulbs."}
        )

    with waiting(path, say):
        open_review()
        expect(page.locator(".reply").first.locator(".name")).to_have_text(["mood", "note"])
        assert sorted(page.locator(".reply mark").all_text_contents()) == ["5", "6"]


@pytest.mark.parametrize("width", [390, 1280])
def test_a_long_conversation_opens_with_its_passages_and_its_last_question_in_view(page, open_review, path, width):
    def conversation(number):
        system, *earlier, question = chat(number)
        return [system | {"content": system["content"] + f" More of lamp {number}." * 2000}, *earlier * 20, question]

    page.set_viewport_size({"width": width, "height": 800})
    with waiting(path, conversation=conversation):
        open_review()
        for words in ("takes a bulb of", "Go with B"):
            expect(page.locator(".conversation").get_by_text(words)).to_be_in_viewport()
        page.keyboard.press("e")
        assert page.locator(".pane").evaluate_all("(all) => all.every((x) => x.scrollHeight <= x.clientHeight)")


def test_a_benchmarks_pairs_are_rated_before_any_task(page, card, open_review, fake, path, tmp_path):
    app = App(fake, tmp_path)
    app.store = path
    app.write(records(WRITE, 20))
    app.benchmark()
    open_review()
    expect(page.locator("main")).to_contain_text("for the benchmark's verdict")
    rate(page, "2")
    expect(page.locator(".rated button")).to_have_count(1)
    assert only(app.benchmark())["ratings"] == 1
