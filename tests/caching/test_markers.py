"""Automatic markers, against a loopback provider that keeps the vendors' caches."""

import asyncio
import copy
import json
import random
from dataclasses import replace

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from benchmarks import cached_traffic as apps
from benchmarks.cached_traffic import MANUAL, agent_for, play
from tests.fakes.prompt_caches import PromptCaches
from tests.fakes.provider import Turn
from tests.server.gateways import OnThread
from whonext import Team
from whonext.caching.outline import WHOLE, outline_of
from whonext.cli import app as command
from whonext.wire.cache_markers import MARKER_FIELDS
from whonext.wire.prompt_blocks import Markers, blocks_of, with_markers

CLAUDE, GPT = "claude-sonnet-5-6", "gpt-6.2-sol"


class Clock:
    now = apps.START

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def caches(fake, clock):
    fake.respond = (made := PromptCaches(clock)).respond
    return made


def markers_in(request):
    return sum(json.dumps(request.body).count(f'"{field}"') for field in MARKER_FIELDS)


@pytest.mark.field_case("shared prefix had no cache marker")
@pytest.mark.parametrize(
    ("app", "model", "gap", "most"),
    [
        (apps.one_prompt, CLAUDE, 30, 0.25),
        (apps.one_prompt, GPT, 30, 0.2),
        (apps.one_prompt, CLAUDE, 900, 0.45),  # only the hour's lifetime pays
        (apps.conversations, CLAUDE, 30, 0.25),
        (apps.conversations, GPT, 30, 0.5),
    ],
)
def test_markers_cut_the_bill_and_their_saving_is_reported_apart(app, model, gap, most):
    run = play(app, [model], gap, 60, evenly=True)
    assert run.bill < most * run.alone
    assert (run.markers, run.health["release"]) == (pytest.approx(run.alone - run.bill), None)
    assert sum(site["saved_by_markers"] for site in run.sites) == pytest.approx(run.markers)
    assert any(call.is_long for call in run.calls) == (gap == 900)
    assert not run.health["caching"]["monthly_saving_if_reordered"]


@pytest.mark.parametrize(
    ("app", "gap"), [(apps.one_prompt, 4000), (apps.time_first, 5), (apps.lone_documents, 5), (apps.many_prompts, 900)]
)
def test_nothing_is_marked_where_it_would_not_be_read(app, gap):
    assert not any(call.written for call in play(app, [CLAUDE], gap, 40, evenly=True).calls)


@pytest.mark.parametrize("app", [apps.one_prompt, apps.conversations])
def test_markers_stop_where_the_provider_never_reads_them_however_the_traffic_looks(app):
    run = play(app, [CLAUDE], 4000, 80, evenly=True, sees_clock=False)
    assert run.alone < run.bill <= 1.02 * run.alone
    assert run.markers == pytest.approx(run.alone - run.bill)


@pytest.mark.parametrize("model", [CLAUDE, GPT])
def test_a_price_that_names_no_cache_rates_gets_markers_all_the_same(fake, caches, model):
    agent = replace(agent_for(model, fake, instructions=MANUAL), price={"input": 2, "output": 10})
    with Team([agent], store=":memory:") as team:
        for number in range(6):
            team.run(f"Ticket {number}")
    assert [call.read for call in caches.calls] == [0, 0, 6000, 6000, 6000, 6000]


def test_writes_that_raced_each_other_do_not_stop_the_markers(fake, caches):
    with Team([agent_for(CLAUDE, fake, instructions=MANUAL)], store=":memory:") as team:
        team.run("Ticket 0")
        fake.script(*[Turn(input_tokens=6002, cache_write_tokens=6000, hold=True)] * 8)

        async def wave():
            calls = asyncio.gather(*(team.arun(f"Ticket {number}") for number in range(8)))
            await asyncio.to_thread(fake.wait_for, lambda: fake.in_flight == 8)
            fake.release()
            await calls

        asyncio.run(wave())
        team.run("Ticket 9")
    assert markers_in(fake.requests[-1]) == 1


@pytest.mark.parametrize("at_once", [None, 2])
def test_a_wave_of_calls_does_not_write_one_prefix_many_times(fake, caches, at_once):
    agent = agent_for(CLAUDE, fake, instructions=MANUAL, max_concurrency=at_once)
    with Team([agent], store=":memory:") as team:
        team.run("Ticket 0")
        fake.respond = lambda request: replace(caches.respond(request), hold=True)

        async def wave():
            calls = asyncio.gather(*(team.arun(f"Ticket {number}") for number in range(20)))
            await asyncio.to_thread(fake.wait_for, lambda: fake.in_flight == (at_once or 20))
            racing = sum(map(markers_in, fake.requests))
            fake.release()
            await calls
            return racing

        assert asyncio.run(wave()) == 1
    if at_once:  # those that waited their turn read it
        assert [call.read for call in caches.calls[-10:]] == [6000] * 10


def test_markers_stop_where_only_the_smaller_of_two_is_ever_read(fake, caches, clock):
    system, rng = {"role": "system", "content": apps.TENANTS[0][:5500]}, random.Random(0)

    def respond(request):  # as when the app changes `tool_choice`, which voids the cache of the messages alone
        noise = {"role": "user", "content": str(rng.random())}
        return caches.respond(replace(request, body=request.body | {"messages": [noise, *request.body["messages"]]}))

    fake.respond = respond
    with Team([agent_for(CLAUDE, fake)], store=":memory:", clock=clock) as team:
        for _ in range(30):
            messages = [system, {"role": "user", "content": apps.words(rng, 12_000)}]
            for turn in range(5):
                clock.now += 10
                asyncio.run(team.achat({"messages": messages}))
                messages += [{"role": "assistant", "content": "72"}, {"role": "user", "content": f"And {turn}?"}]
    assert any(call.read for call in caches.calls)
    assert caches.bill <= 1.02 * sum(call._replace(read=0, written=0).dollars for call in caches.calls)


@pytest.mark.parametrize(
    ("model", "extra_body", "gap"),
    [
        (CLAUDE, {"cache_control": {"type": "ephemeral", "ttl": "1h"}}, 30),  # none may outlive a marker before it
        (CLAUDE, {"cache_control": {"type": "ephemeral"}}, 900),  # and a block can't have two lifetimes
        (GPT, {"prompt_cache_options": {"mode": "explicit"}}, 30),
    ],
)
def test_an_agent_whose_settings_manage_the_cache_gets_no_marker(fake, caches, clock, model, extra_body, gap):
    with Team([agent_for(model, fake, extra_body=extra_body)], store=":memory:", clock=clock) as team:
        for _, request in zip(range(20), apps.conversations(random.Random(0)), strict=False):
            clock.now += gap
            asyncio.run(team.achat(request))
        assert team.health()["caching"]["saved_by_markers"] == 0
    assert {markers_in(each) for each in fake.requests} == {1 if model == CLAUDE else 0}


def test_workers_that_share_a_store_see_each_others_prefixes(fake, caches, path):
    for number in range(3):
        with Team([agent_for(CLAUDE, fake, instructions=MANUAL)], store=path) as team:
            [step] = team.run(f"Ticket {number}").steps
    assert [(call.written, call.read) for call in caches.calls] == [(0, 0), (6000, 0), (0, 6000)]
    assert (step.cached_tokens, step.cache_write_tokens) == (6000, 0)


@pytest.mark.parametrize(
    ("model", "more"),
    [(CLAUDE, {"cache_control": {"type": "ephemeral"}}), (GPT, {"prompt_cache_options": {"mode": "explicit"}})],
)
def test_an_app_that_manages_the_cache_itself_gets_no_marker(fake, caches, model, more):
    with Team([agent_for(model, fake)], store=":memory:") as team:
        for _, request in zip(range(4), apps.one_prompt(random.Random(0)), strict=False):
            asyncio.run(team.achat(request | more))
    assert {markers_in(each) for each in fake.requests} == {1 if model == CLAUDE else 0}


HOURLY = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


@pytest.mark.parametrize(
    "holding",
    [
        lambda mark: {"tools": [{"type": "function", "function": {"name": "find", **mark}}]},
        lambda mark: {"messages": [{"role": "assistant", "tool_calls": [{"id": "a", **mark}]}]},
        lambda mark: {"messages": [{"role": "user", "content": [{"type": "text", "text": " ", **mark}]}]},
        lambda mark: {"messages": [{"role": "user", "content": [{"type": "tool_result", "content": [{**mark}]}]}]},
        lambda mark: {"input": [{"type": "function_call_output", "output": [{"type": "input_text", **mark}]}]},
    ],
)
def test_an_apps_marker_is_seen_wherever_it_stands_and_is_no_part_of_the_prefix(holding):
    marked, plain = (outline_of({"system": "A manual. " * 500, **holding(mark)}, 0) for mark in (HOURLY, {}))
    assert (marked.lifetime, plain.lifetime) == (3600, None)
    assert marked.prefixes[WHOLE] == plain.prefixes[WHOLE]


def test_an_agents_own_tool_loop_reads_its_earlier_rounds(fake, clock):
    def look_up() -> str:
        """Finds the manual."""
        return MANUAL

    def answer(request):
        return Turn("", [("look_up", {})]) if len(request.body["messages"]) < 7 else "Done."

    fake.respond = (caches := PromptCaches(clock, answer)).respond
    with Team([agent_for(CLAUDE, fake, tools=[look_up])], store=":memory:") as team:
        team.run("Read it three times.")
        assert team.health()["caching"]["saved_by_markers"] > 0
    assert [call.read // 6000 for call in caches.calls] == [0, 0, 1, 2]


def test_a_request_that_is_passed_through_is_marked_before_what_changes(fake, caches, path):
    served = OnThread(Team([agent_for(CLAUDE, fake)], store=path))
    client = anthropic.Anthropic(base_url=served.url.removesuffix("/v1"), api_key="x")
    for number in range(4):
        texts = f"x-anthropic-billing-header: cch={number};", MANUAL, f"The time is {number}."
        system = [{"type": "text", "text": text} for text in texts]
        client.messages.create(
            model="whonext", max_tokens=200, system=system, messages=[{"role": "user", "content": "Hi"}]
        )
    served.stop()
    assert ["cache_control" in block for block in fake.requests[-1].body["system"]] == [False, True, False]
    assert [block["text"] for block in fake.requests[-1].body["system"]] == list(texts)


def test_a_responses_request_is_marked_too(fake, caches, path):
    agent = agent_for(GPT, fake)
    served = OnThread(
        Team(
            [type(agent)(GPT, model=f"openai-responses:{GPT}", base_url=fake.openai_url, price=agent.price)], store=path
        )
    )
    client = openai.OpenAI(base_url=served.url, api_key="x")
    for number in range(3):
        client.responses.create(
            model="whonext", input=[{"role": "developer", "content": MANUAL}, {"role": "user", "content": f"{number}?"}]
        )
    served.stop()
    assert [call.read for call in caches.calls] == [0, 0, 6000]


def test_a_cap_with_no_room_for_an_hours_write_gets_the_call_without_it(fake, caches, clock):
    agent, request = agent_for(CLAUDE, fake, max_tokens=1), next(apps.one_prompt(random.Random(0)))
    usual = 2.5e-6 * len(json.dumps(request))
    with Team([agent], store=":memory:", clock=clock, max_task_cost=1.2 * usual) as team:
        for _ in range(20):
            clock.now += 900
            asyncio.run(team.achat(request))
        assert not any(call.is_long for call in caches.calls)


@pytest.mark.parametrize("model", [CLAUDE, GPT, "gpt-5.4"])
def test_a_prompt_that_starts_with_the_time_is_told_what_moving_that_would_save(model):
    now, moved = (
        play(app, [model], 600 if model == GPT else 240, 400, evenly=True) for app in (apps.time_first, apps.one_prompt)
    )
    [monthly] = now.health["caching"]["monthly_saving_if_reordered"].values()
    tasks_a_month = 30 * 86400 / (600 if model == GPT else 240)
    assert monthly == pytest.approx((now.bill - moved.bill) / 400 * tasks_a_month, rel=0.25)


def test_the_commands_say_what_markers_saved_and_what_moving_the_time_would(fake, caches, path):
    with Team([agent_for(CLAUDE, fake)], store=path) as team:
        for site, app in (("help", apps.one_prompt), ("clock", apps.time_first)):
            for _, request in zip(range(25), app(random.Random(0)), strict=False):
                asyncio.run(team.achat(request, site=site))
    for name in ("status", "sites"):
        said = " ".join(CliRunner().invoke(command, [name, "--store", str(path)]).output.split())
        assert (said.count("Cache markers have saved $0.2"), said.count("Moving that part")) == (1, 1)


TEXT = st.text(max_size=12)
CONTENT = TEXT | st.lists(
    TEXT.map(lambda text: {"type": "text", "text": text}) | st.just({"type": "image"}), max_size=3
)
MESSAGE = st.fixed_dictionaries({"role": st.sampled_from(["system", "user", "assistant", "tool"]), "content": CONTENT})


@given(
    st.sampled_from(["messages", "input"]),
    st.lists(MESSAGE, min_size=1),
    CONTENT,
    st.none() | st.integers(0, 99),
    st.booleans(),
)
def test_markers_change_no_text_and_leave_the_apps_request_alone(key, messages, system, prefix, end):
    body = {key: messages, "system": system}
    before = copy.deepcopy(body)
    marked = [*blocks_of(with_markers(body, Markers("cache_control", {"type": "ephemeral"}, prefix, end)))]
    assert [each._replace(marker=None) for each in marked] == [*blocks_of(body)]
    assert len([each for each in marked if each.marker]) <= 2
    assert not any(each.marker for each in marked if each.role == "assistant")
    assert body == before
