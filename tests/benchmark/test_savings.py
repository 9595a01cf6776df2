import random
from dataclasses import replace

import pytest

from tests.benchmark.logged import AGENT, PROMPTS, call, calls
from tests.sites.apps import sentence
from whonext.benchmark.rates import Rates
from whonext.benchmark.savings import report_on
from whonext.providers.prices import Price, Tokens
from whonext.providers.upstream import Lineup

MANUAL = " ".join(sentence(random.Random(number)) for number in range(700))
TOKENS, CALLS = 10_000, 100
PRICES = {
    "anthropic:own": Price(10, 50, cached_input=1),
    "openai:gpt-9-own": Price(10, 50, cached_input=1, cache_write=12.5),
    "openai:automatic": Price(10, 50, cached_input=5),
    "openai:cheap": Price(1, 5),
}
PLAIN = TOKENS * 10 / 1e6  # dollars for a call's input


def rows_of(log):
    """With dollars for the whole log."""
    report = report_on(log, Rates(PRICES))
    scaled = {"cost", "saving_by_caching", "saving_if_reordered", "most_saving_by_cheaper_model"}
    return [
        row | {key: row[key] * (report["months"] or 1) for key in scaled if row[key] is not None}
        for row in report["sites"]
    ]


def traffic(model, gap, system=lambda _number: MANUAL, tokens=lambda _number: Tokens(TOKENS)):
    rng = random.Random(0)
    log = [
        call(system(number), sentence(rng), model, time=number * gap, tokens=tokens(number), cost=None)
        for number in range(CALLS)
    ]
    return rng.sample(log, CALLS)


@pytest.mark.parametrize(
    ("model", "gap", "calls_saved"),
    [
        ("own", 60, 99 * 0.9 - 0.25),
        ("own", 1200, 99 * 0.9 - 1),  # the hour's cache
        ("own", 4000, 0),
        ("gpt-9-own", 1200, 99 * 0.9 - 0.25),
        ("gpt-9-own", 2000, 0),
        ("automatic", 60, 99 * 0.5),
        ("automatic", 1200, 0),
        ("cheap", 60, 0),
    ],
)
def test_caching_follows_the_logs_times_and_the_vendors_rules(model, gap, calls_saved):
    (row,) = rows_of(traffic(model, gap))
    assert row["saving_by_caching"] == pytest.approx(calls_saved * PLAIN, rel=0.003)
    assert row["saving_if_reordered"] is None


@pytest.mark.parametrize(("model", "calls_saved"), [("own", 49 * 0.9 - 0.25), ("automatic", 0)])
def test_what_was_cached_already_is_not_saved_again(model, calls_saved):
    (row,) = rows_of(traffic(model, 60, tokens=lambda number: Tokens(TOKENS, cached=TOKENS if number % 2 else 0)))
    assert row["saving_by_caching"] == pytest.approx(calls_saved * PLAIN, rel=0.01)


@pytest.mark.parametrize(("model", "is_cached"), [("claude-sonnet-4-5", True), ("claude-haiku-4-5", False)])
def test_a_prompt_below_the_models_least_is_not_cached(model, is_cached):
    (row,) = rows_of(traffic(model, 60, lambda _number: MANUAL[:8000], lambda _number: Tokens(2000)))
    assert (row["saving_by_caching"] > 0) is is_cached


def test_a_conversations_turns_read_the_one_before():
    messages, log = [], []
    for turn in range(4):
        messages = [*messages, {"role": "user", "content": f"{turn}{MANUAL}"}]
        tokens = Tokens(TOKENS * (turn + 1))
        log.append(call(None, "", "own", request={"messages": messages}, time=turn * 30, tokens=tokens, cost=None))
        messages = [*messages, {"role": "assistant", "content": "ok"}]
    (row,) = rows_of(log[::-1])
    assert row["saving_by_caching"] == pytest.approx(((1 + 2 + 3) * 0.9 - 4 * 0.25) * PLAIN, rel=0.003)


@pytest.mark.parametrize("model", ["own", "gpt-9-own"])
def test_a_prompt_that_begins_with_the_time_is_told_what_moving_that_would_save(model):
    (row,) = rows_of(traffic(model, 60, lambda number: f"The time is {number}:00. {MANUAL}"))
    assert row["saving_by_caching"] == 0
    assert row["saving_if_reordered"] == pytest.approx(99 * 0.9 * PLAIN, rel=0.03)


def test_savings_are_in_proportion_to_the_logged_cost():
    (row,) = rows_of([replace(each, cost=PLAIN / 2) for each in traffic("own", 60)])
    assert row["saving_by_caching"] == pytest.approx((99 * 0.9 - 0.25) * PLAIN / 2, rel=0.003)
    assert (row["cheaper_model"], row["most_saving_by_cheaper_model"]) == ("cheap", pytest.approx(0.9 * row["cost"]))


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4o-2024-08-06", "openai/gpt-4o"])
def test_a_listed_model_is_set_against_the_cheapest_that_the_gateway_would_try(model):
    (row,) = rows_of(calls(AGENT, 20, model=model, tokens=Tokens(1000, 100), cost=None))
    cheapest = Lineup("openai").candidates("gpt-4o")[0].model
    (other,) = rows_of(calls(AGENT, 20, model=cheapest, tokens=Tokens(1000, 100), cost=None))
    assert row["cost"] == pytest.approx(20 * (1000 * 2.5 + 100 * 10) / 1e6)
    assert row["cheaper_model"] == cheapest
    assert row["most_saving_by_cheaper_model"] == pytest.approx(row["cost"] - other["cost"])
    assert (other["cheaper_model"], other["most_saving_by_cheaper_model"]) == (None, 0)
    assert row["saving_by_caching"] is None  # the log has no times


def test_with_no_price_at_all_shares_are_of_tokens():
    log = calls(PROMPTS["classify"], 30, cost=None) + calls(PROMPTS["translate"], 30, cost=None, tokens=Tokens(300))
    report = report_on(log, Rates({}))
    assert report["shares_by"] == "tokens"
    assert [(row["bill_share"], row["cost"]) for row in report["sites"]] == [(0.75, None), (0.25, None)]


def test_an_unpriced_site_beside_priced_ones_has_no_share():
    report = report_on(calls(PROMPTS["classify"], 30) + calls(PROMPTS["translate"], 30, cost=None), Rates({}))
    assert [(row["bill_share"], row["most_saving_by_cheaper_model"]) for row in report["sites"]] == [
        (1, None),
        (None, None),
    ]
    assert "Savings leave out models with no known price: large." in report["notes"][-1]


def test_a_template_is_quoted_from_where_it_differs():
    log = [each for text in PROMPTS.values() for each in calls(f"{AGENT} {text}", 30)]
    assert {row["template"] for row in rows_of(log)} == {*PROMPTS.values()}
