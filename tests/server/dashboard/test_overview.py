"""The first screen, live and in a report: three answers, a row for each call site, and the bill over time."""

import random
import re
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from tests.shadowed import shadowed
from tests.sites.apps import CLASSIFY, quick, sentence, team_of, wrong_if
from tests.stage import Clock
from whonext import Chooser
from whonext.cli import app
from whonext.core.store import DAY
from whonext.core.text import day

START = 1_700_000_000.0
QUESTIONS = ["What did we save?", "Did quality hold?", "What should I do next?"]
PHONE = {"width": 390, "height": 800}
PROMPTS = {"triage": CLASSIFY, "refunds": "Decide on the refund, by the policy.", "rare": "Greet the customer."}
SPLIT = {"shadow": False, "policy": "fixed:small", "rollout": {"stages": [0.5]}}


@pytest.fixture(scope="module")
def three_weeks(tmp_path_factory):
    """`small` is good at triage and bad at refunds. The third site has two tasks. Gives the store and the bill."""
    path, clock, rng = tmp_path_factory.mktemp("app") / "whonext.db", Clock(START), random.Random(0)
    calls = dict.fromkeys(("large", "small"), 0)
    with quick(small=wrong_if("Decide"), store=path, clock=clock, calls=calls) as team:
        for number in range(21):
            clock.now += DAY
            for site, tasks in (("triage", 12), ("refunds", 3), ("rare", 1 if number < 2 else 0)):
                for _ in range(tasks):
                    team.run(f"{PROMPTS[site]} {sentence(rng)}", site=site)
                    team.flush()
    return path, 0.01 * calls["large"] + 0.001 * calls["small"]


def served(path, tasks, score=None, **settings):
    clock = Clock(START)
    with team_of(store=path, clock=clock, **settings) as team:
        for number in range(tasks):
            clock.now += 3600
            result = team.run(f"task {number}")
            if score is not None:
                team.feedback(result.id, score(result.agent, number))


def verdicts(page):
    expect(page.locator(".answer h2").nth(2)).to_be_visible()
    assert page.locator(".answer h2").all_inner_texts()[:3] == QUESTIONS
    assert not re.search(r"NaN|undefined|\bnull\b|Infinity|\[object|`", page.inner_text("main"))
    return page.locator(".answer .verdict").all_inner_texts()[:3]


def site_row(page, name):
    return page.locator(".sites tbody tr").filter(has=page.get_by_role("link", name=name, exact=True))


def dollars(locator):
    return [
        float(each.replace("−", "-").replace("$", "")) for each in re.findall(r"−?\$[\d.]*\d", locator.inner_text())
    ]


def bill(page):
    return page.locator(".card", has_text="The bill over time")


class TestAShadowedApp:
    @pytest.fixture
    def path(self, three_weeks):
        return three_weeks[0]

    @pytest.fixture(params=["live", "report"])
    def url(self, request, dashboard, path, tmp_path):
        if request.param == "live":
            return dashboard().url
        file = tmp_path / "report.html"
        assert CliRunner().invoke(app, ["report", "--store", str(path), "--out", str(file)]).exit_code == 0
        return file.as_uri()

    def test_it_says_what_was_saved_which_sites_moved_and_why_the_others_stay(self, page, url, three_weeks):
        page.goto(url)
        saved, quality, _ = verdicts(page)
        true = 0.01 * (21 * 15 + 2) - three_weeks[1]
        assert float(re.match(r"\$([\d.]+) so far", saved)[1]) == pytest.approx(true, abs=0.01)
        assert quality == "Yes, at the 1 site that moved"
        triage, refunds = site_row(page, "triage"), site_row(page, "refunds")
        expect(triage).to_contain_text(re.compile("small, 95%.*At most 10 replies in 100 worse"))
        expect(triage.locator(".pill.good")).to_have_text("moved")
        expect(refunds.locator(".served bdi")).to_have_text("large")
        expect(refunds.locator(".pill.good")).to_have_count(0)
        spent, gains = zip(*(dollars(row)[:2] for row in page.locator(".sites tbody tr").all()), strict=True)
        assert (sum(spent), sum(gains)) == pytest.approx((three_weeks[1], true), abs=0.02)
        assert list(spent) == sorted(spent, reverse=True)
        link = parse_qs(triage.get_by_role("link").first.get_attribute("href")[1:])
        assert link == {"view": ["site"], "site": ["triage"]}
        expect(page.get_by_text("Is it learning?")).to_have_count(0)
        expect(page.locator(".measure", has_text="Cost a task")).to_contain_text(re.compile("Moved.*Baseline"))
        expect(page.get_by_text("Only of the traffic that has moved")).to_be_visible()

    def test_the_chart_ends_at_the_bill_and_marks_the_day_on_which_the_lines_cross(self, page, url, board, three_weeks):
        page.set_viewport_size({"width": 1280, "height": 1400})  # scrolling would put the tooltip away
        page.goto(url)
        expect(bill(page).locator("polyline")).to_have_count(2)
        assert dollars(bill(page).locator(".legend")) == pytest.approx([three_weeks[1], 3.17], abs=0.01)
        paid_off = board.view("overview")["summary"]["paid_off"]
        expect(bill(page).locator(".paid-off")).to_have_text(f"Proof paid off, {day(paid_off).rpartition(' ')[0]}")
        mark = float(bill(page).locator(".paid-off line").get_attribute("x1"))
        theirs, ours = (
            [tuple(map(float, point.split(","))) for point in line.get_attribute("points").split()]
            for line in bill(page).locator("polyline").all()
        )
        dearer = [x for (x, y), (_, baseline) in zip(ours, theirs, strict=True) if y < baseline]  # y grows downwards
        assert max(dearer) <= mark <= min(x for x, _ in ours if x > max(dearer))
        bill(page).locator(".slot").hover()
        expect(page.get_by_role("tooltip")).to_contain_text(re.compile(r"Your bill\$.*The baseline alone\$"))

    def test_a_phone_shows_the_three_verdicts_at_once_and_every_figure_of_a_site(self, page, url):
        page.set_viewport_size(PHONE)
        page.goto(url)
        for verdict in page.locator(".answer .verdict").all()[: len(verdicts(page))]:
            expect(verdict).to_be_in_viewport(ratio=1)
        first = page.locator(".answer").first
        expect(first.locator("li:visible")).to_have_count(1)
        first.get_by_role("button", name="More").click()
        expect(first.locator("li").last).to_be_visible()
        assert page.locator(".sites .scroll").evaluate("(box) => box.scrollWidth <= box.clientWidth")
        assert re.search(r"Spent\s+\$.*Saved\s+\$.*Served by\s+small", site_row(page, "triage").inner_text(), re.DOTALL)

    def test_scores_that_no_task_has_take_no_column(self, page, url):
        page.goto(f"{url}#view=learning")
        expect(page.locator(".card", has_text="Efficiency by")).not_to_contain_text("Score")

    def test_a_filter_narrows_the_money_and_leaves_the_quality(self, page, dashboard, three_weeks):
        url = dashboard().url
        page.goto(url)
        whole, parts = verdicts(page), []
        for stretch in ("until", "since"):
            page.goto("about:blank")
            page.goto(f"{url}#{stretch}={START + 14.5 * DAY}")
            saved, quality, _ = verdicts(page)
            assert ("on these tasks" in saved, quality) == (True, whole[1])
            parts.append(dollars(bill(page).locator(".legend"))[0])
        assert sum(parts) == pytest.approx(three_weeks[1], abs=0.02)
        expect(page.locator(".sites tbody .site-name a")).to_have_text(["refunds", "triage"])
        page.goto(f"{url}#until={START}")
        expect(page.locator(".verdict").first).to_have_text("No tasks match these filters")
        expect(page.locator(".sites, .chart")).to_have_count(0)


def test_a_split_rollout_that_scores_lower_is_not_called_well(page, dashboard, path):
    served(path, 80, lambda agent, number: float(agent == "large" or number % 8 > 0), **SPLIT)
    page.goto(dashboard().url)
    saved, *rest = verdicts(page)
    assert (saved.endswith("with quality in doubt"), rest) == (True, ["It is in doubt", "Look at the quality"])
    expect(page.locator(".sites .pill.warn")).to_have_text("in doubt")
    expect(page.locator(".answer code", has_text="whonext rollback")).to_be_visible()
    expect(page.locator(".answer", has_text="Is it learning?").locator("polyline")).to_be_visible()
    expect(bill(page).locator("polyline")).to_have_count(2)


def test_with_no_scores_a_saving_is_of_unknown_quality(page, dashboard, path):
    served(path, 40, **SPLIT)
    page.goto(dashboard().url)
    saved, quality, _ = verdicts(page)
    assert (saved.endswith("but quality is unknown"), quality) == (True, "It is unknown")
    expect(page.locator(".sites .why").last).to_contain_text("Not tested")
    expect(page.locator(".measure h2")).to_have_text(["Cost a task", "Latency", "Completion rate"])


def test_with_no_baseline_there_is_a_bill_and_no_saving(page, dashboard, path):
    served(path, 40, lambda agent, number: 1.0, baseline=None, shadow=False)
    page.goto(dashboard().url)
    assert verdicts(page)[::2] == ["Not measured, since there is no baseline", "Set a baseline"]
    assert "Saved" not in page.inner_text(".sites")
    expect(bill(page).locator("polyline")).to_have_count(1)
    assert "baseline" not in bill(page).inner_text()


def test_the_command_to_rate_opens_review(page, dashboard, path):
    shadowed(path, 130).close()
    page.goto(dashboard().url)
    page.locator(".answer").get_by_role("link", name="whonext review").click()
    expect(page.locator("section.review[data-id]")).to_be_visible()


def test_many_sites_are_folded_but_for_the_costliest_and_those_in_trouble(page, dashboard, path):
    with quick(small=wrong_if("Decide"), store=path) as team:
        for number in range(200):
            team.run(f"{'Sort' if number < 80 else 'Decide'} {number}", site="cheap-and-poor")
            team.flush()
        for number in range(199):
            team.run("a task", site=f"site-{number}", metadata={"size": 300 + number})
        page.goto(dashboard().url)
        rows = page.locator(".sites tbody tr:visible")
        expect(rows).to_have_count(11)
        expect(rows.last).to_contain_text("cheap-and-poor")
        expect(rows.last.locator(".pill.warn")).to_be_visible()
        page.get_by_role("button", name="Show all 200 sites").click()
        expect(rows).to_have_count(200)
        team.run("a task", site="site-0")
        expect(site_row(page, "site-0")).to_contain_text("2 tasks")
        expect(rows).to_have_count(200)


def test_a_choosers_words_never_cover_its_figures_on_a_phone(page, dashboard, path):
    rng = random.Random(0)
    with Chooser("tester", ["retry", "skip", "ask"], store=path, seed=0) as chooser:
        for _ in range(300):
            load = rng.random()
            choice = chooser.choose({"load": load})
            chooser.feedback(choice.id, float((choice.action == "retry") == (load < 0.5)))
    page.set_viewport_size(PHONE)
    url = dashboard().url
    spilling = """() => [...document.querySelectorAll("main :is(th, td, .card)")]
        .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.innerText)"""
    for view in ("policy", "learning", "decisions", "releases", "overview"):
        page.goto("about:blank")
        page.goto(f"{url}#view={view}")
        expect(page.locator("main .card").first).to_be_visible()
        assert page.evaluate(spilling) == [], view
    expect(page.locator(".answer h2")).to_have_text(
        ["Is it learning?", "Does it beat the baseline?", "Does anything need me?"]
    )
