import random
import weakref
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.benchmark.logged import AGENT, PROMPTS, call, calls, loop
from tests.sites.apps import passage, sentence, team_of, word
from whonext.benchmark import sorting
from whonext.benchmark.survey import survey
from whonext.core.errors import InputError
from whonext.core.sites import UNRECOGNISED
from whonext.core.store import DAY
from whonext.datasets.logs.calls import Skipped
from whonext.providers.prices import Tokens
from whonext.sites.unlogged import UnloggedSites


def surveyed(records, sample=5, price=lambda _call: None):
    return survey(records, UnloggedSites().locate, price, sample)


def app():
    rng = random.Random(0)
    loops = [each for number in range(30) for each in loop(sentence(rng), f"l{number}")]
    return [*(each for at, text in enumerate(PROMPTS.values()) for each in calls(text, 20 + 20 * at)), *loops]


@pytest.fixture
def small_buffers(monkeypatch):
    monkeypatch.setattr(sorting, "HELD", 100_000)
    monkeypatch.setattr(sorting, "STRAYS_HELD", 100_000)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers())
def test_any_order_gives_the_same_sites_and_samples(seed):
    log = app()
    found = surveyed(random.Random(seed).sample(log, len(log)))
    assert [site.calls for site in found.sites] == [90, 60, 40, 20]
    assert [site.cost for site in found.sites] == pytest.approx([0.9, 0.6, 0.4, 0.2])
    assert found == surveyed(log)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_log_larger_than_the_buffer_has_the_same_shares_and_samples(monkeypatch, is_shuffled):
    log = app()
    whole = [(site.calls, site.sample) for site in surveyed(log).sites]
    monkeypatch.setattr(sorting, "HELD", 100_000)
    found = surveyed(random.Random(0).sample(log, len(log)) if is_shuffled else log)
    assert [(site.calls, site.sample) for site in found.sites] == whole


def test_a_file_sorted_by_text_does_not_make_a_site_of_each_passage():
    log = [each for number in range(60) for each in calls(f"{PROMPTS['summarise']}\n{passage(number)}", 14)]
    assert [site.calls for site in surveyed(log).sites] == [840]


def test_a_rare_prompts_first_calls_wait_for_its_site(small_buffers):
    log = calls(PROMPTS["classify"], 1200)
    log[::100] = calls(PROMPTS["translate"], 12)
    assert [site.calls for site in surveyed(log).sites] == [1188, 12]


def test_calls_move_to_a_site_that_splits_off_from_theirs():
    plain = calls(PROMPTS["classify"], 300)
    rng = random.Random(1)
    ask = "Rewrite the following text in a formal tone, and keep every number as it is:\n"
    own = [call(PROMPTS["classify"], ask + sentence(rng)) for _ in range(60)]
    found = surveyed(plain + own, sample=400)
    assert [(site.calls, len(site.sample)) for site in found.sites] == [(300, 300), (60, 60)]


def test_a_sampled_unit_goes_where_the_gateway_would_now_put_it(small_buffers):
    seen = []

    def locate(task):
        seen.append(task)
        return "late" if len(seen) > 150 and len(task.text) % 2 else "early"

    sites = survey(calls(AGENT, 300), locate, lambda _call: None, 300).sites
    assert {site.name: {len(unit[0].task.text) % 2 for unit in site.sample} for site in sites} == {
        "early": {0},
        "late": {1},
    }


def test_hundreds_of_sites_are_found():
    rng = random.Random(0)
    prompts = [" ".join(word(rng) for _ in range(12)) + "." for _ in range(200)]
    assert [site.calls for site in surveyed(each for text in prompts for each in calls(text, 15)).sites] == [15] * 200


def test_a_teams_own_locator_finds_the_same_sites():
    with team_of() as team:
        own = survey(app(), lambda task: team._decisions.locator.locate(task).site, lambda _call: None, 5)
    assert own == surveyed(app())


def test_few_calls_are_held_at_once(small_buffers):
    class Mark:
        pass

    held, most = weakref.WeakSet(), []

    def log():
        rng = random.Random(0)
        for number in range(2000):
            held.add(mark := Mark())
            most.append(len(held))
            yield call(sentence(rng) if number % 2 else AGENT, sentence(rng), metadata={"mark": mark})

    assert [site.calls for site in surveyed(log()).sites] == [1000, 1000]
    assert max(most) < 120


def test_a_sample_is_distinct_and_a_larger_one_begins_with_it():
    log = calls(AGENT, 40) * 3
    small, large = (surveyed(log, size).sites[0].sample for size in (5, 100))
    assert len(large) == len({unit[0].task.text for unit in large}) == 40
    assert large[:5] == small != [[each] for each in log[:5]]


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"system": lambda number: f"{AGENT} The time is 10:3{number}:07."},
        {"beside": [{"role": "user", "content": "Remember to be brief."}]},
    ],
)
def test_a_loop_is_one_unit_whole_and_in_order(how):
    rng = random.Random(0)
    loops = [[*loop(sentence(rng), f"l{number}", 2 + number % 3, **how)] for number in range(40)]
    log = [each for rounds in loops for each in rounds]
    (site,) = surveyed(rng.sample(log, len(log)), 10).sites
    assert len(site.sample) == 10
    assert all(unit in loops for unit in site.sample)


@pytest.mark.parametrize("seed", range(4))
def test_loops_that_began_alike_are_not_mixed(seed):
    loops = [[*loop("Where is my order?", name, rounds)] for name, rounds in (("b", 4), ("a", 2), ("c", 3))]
    log = [each for rounds in loops for each in rounds]
    assert surveyed(random.Random(seed).sample(log, len(log))).sites[0].sample == [loops[1]]


def test_a_later_turn_is_a_unit_of_its_own():
    first, last = loop("Where is my order?", "a", 2)
    turn = [{"role": "assistant", "content": "ok"}, {"role": "user", "content": "And the other?"}]
    later = replace(last, request=last.request | {"messages": last.request["messages"] + turn})
    assert sorted(surveyed([later, last, first]).sites[0].sample, key=len) == [[later], [first, last]]


def test_missing_tokens_are_estimated_and_missing_costs_priced():
    log = [call(AGENT, "x" * 4000, said="y" * 400, tokens=None, cost=None), call(AGENT, "Hello", cost=0.0)]
    found = surveyed(log, price=lambda each: each.tokens.output / 1000)
    estimated = next(unit[0] for unit in found.sites[0].sample if unit[0].tokens != Tokens(90, 10))
    assert estimated.tokens[:2] == (pytest.approx(1000, rel=0.05), 100)
    assert estimated.cost == found.sites[0].cost == 0.1
    assert found.sites[0].name == UNRECOGNISED
    assert "estimated from the text for 1 call " in found.notes[0]


@pytest.mark.parametrize(
    ("times", "months", "told"),
    [
        ([60 * DAY, 0], 2, None),
        ([0, 3 * DAY], 0.1, "only 3.0 days"),
        ([0, 60], 1 / 30, "less than a day"),
        ([None, None], None, "has no times"),
        ([0, None, 30 * DAY], 1, "no time for 1 call"),
    ],
)
def test_months_follow_from_the_times(times, months, told):
    found = surveyed([call(AGENT, "Hello", time=time) for time in times])
    assert found.months == pytest.approx(months)
    assert [told in note for note in found.notes] == ([True] if told else [])


def test_notes_name_what_was_left_out_and_what_has_no_price():
    broken = call(AGENT, [{"type": "text"}], line=9, time=0)
    log = [Skipped(3, "it has no input"), Skipped(7, "it has no input"), broken]
    found = surveyed([*log, call(AGENT, "Hi", "own-7b", cost=None, time=0), call(AGENT, "Hi", time=9 * DAY)])
    assert found.skipped == 3
    assert found.notes == [
        "Left out 2 records (first at line 3): it has no input.",
        "Left out 1 record (at line 9): a message has a part that is not in the form of a chat's.",
        "Costs leave out 1 call with no cost in the log and no known price: own-7b.",
    ]


def test_a_log_with_nothing_readable_is_an_error_that_gives_the_causes():
    with pytest.raises(InputError, match=r"no call of a model .* 2 records \(first at line 4\): it was redacted"):
        surveyed([Skipped(4, "it was redacted"), Skipped(5, "it was redacted")])
