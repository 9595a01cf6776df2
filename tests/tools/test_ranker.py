import json
import random
import sqlite3
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whonext import Agent, ConfigError, InputError, Log, Team, ToolCall, ToolRanker
from whonext.embeddings import minilm

DESCRIPTIONS = {
    "send_email": "Send an email message",
    "find_file": "Find a file on disk by its name",
    "get_weather": "The weather forecast for a city",
    "book_flight": "Book a flight",
    "book_hotel": "Book a hotel room",
    "play_song": "Play a song",
    "translate": "Translate text into another language",
    "add_event": "Add an event to the calendar",
    "get_price": "The price of a share",
    "find_recipe": "Find a recipe for a dish",
    "hxq": "Internal service",
}
TOOLS = [{"name": name, "description": text} for name, text in DESCRIPTIONS.items()]
CITIES = ["Paris", "Lima", "Oslo", "Cairo", "Tokyo", "Quito", "Rome", "Delhi"]


@pytest.fixture
def ranker(path):
    with ToolRanker(TOOLS, store=path, seed=0) as ranker:
        yield ranker


def serve(ranker, query, right, k=2, **options):
    """The ranker hears of the right tool only if it showed it."""
    ranking = ranker.rank(query, k=k, **options)
    ranker.feedback(ranking.id, used=right if right in ranking.tools else None)
    return right in ranking.tools


def follow(ranker, query):
    chain = []
    while len(chain) < 6 and not (ranking := ranker.rank(query, chain, explore=False)).done:
        chain.append(ranking.tools[0])
    return chain


def play(ranker, query, chain, worked=True):
    for index, tool in enumerate(chain):
        ranker.feedback(ranker.rank(query, chain[:index]).id, used=tool)
    ranker.finish(ranker.rank(query, chain).id, worked=worked)


def test_the_first_request_is_ranked_by_descriptions(ranker):
    ranking = ranker.rank("Will it rain in Oslo tomorrow?", k=3)
    assert (ranking.tools[0], len(ranking.tools), ranking.done) == ("get_weather", 3, False)
    assert ranker.rank("Email the sales report", history=["find_file"]).tools[0] == "send_email"
    assert sorted(ranker.rank("Anything", k=99).tools) == sorted(DESCRIPTIONS)


@pytest.mark.field_case("feedback changes nothing")
def test_use_moves_the_ranking_and_survives_a_restart(ranker, path):
    for city in CITIES:
        ranker.feedback(ranker.rank(f"Book my trip to {city}").id, used="add_event")
    ranker.close()
    with ToolRanker(TOOLS, store=path) as again:
        assert again.rank("Book my trip to Bern").tools[0] == "add_event"
        assert again.rank("Play some jazz").tools[0] == "play_song"


def test_a_tool_that_keeps_failing_sinks(ranker):
    for city in CITIES * 4:
        ranker.feedback(ranker.rank(f"Book a flight to {city}").id, used="book_flight", worked=False)
    assert ranker.rank("Book a flight to Bern", explore=False).tools[0] != "book_flight"


def test_a_few_calls_with_bad_arguments_leave_the_right_tool_first(ranker):
    for _ in range(5):
        ranker.feedback(ranker.rank("Will it rain in Oslo?").id, used="get_weather", worked=False)
    assert ranker.rank("Will it rain in Oslo?").tools[0] == "get_weather"


def test_exploring_finds_a_tool_that_its_description_hides_sooner():
    def misses(explore):
        with ToolRanker(TOOLS, store=":memory:", explore=explore) as ranker:
            hits = [serve(ranker, f"Book a flight and hotel in {city}", "hxq", k=1) for city in CITIES * 8]
        assert hits[-1] or not explore
        return hits.count(False)

    assert misses(explore=True) < 0.8 * misses(explore=False)


def test_it_learns_the_order_of_a_chain_and_when_it_is_done(ranker):
    for city in CITIES * 2:
        play(ranker, f"Plan a trip to {city}", ["get_weather", "book_flight", "book_hotel"])
    assert follow(ranker, "Plan a trip to Bern") == ["get_weather", "book_flight", "book_hotel"]


def test_what_follows_a_failed_call_differs_from_what_follows_a_good_one(ranker):
    after = {True: "send_email", False: "add_event"}
    for worked in [True, False] * 40:
        ranking = ranker.rank("Sort out my trip", [ToolCall("book_flight", worked=worked)])
        ranker.feedback(ranking.id, used=after[worked])
    for worked, tool in after.items():
        assert ranker.rank("Sort out my trip", [ToolCall("book_flight", worked=worked)]).tools[0] == tool


def test_a_few_traces_teach_it_with_no_network(ranker):
    assert ranker.imitate([("Email the sales report", ["find_file", "send_email"])] * 5) is None
    assert follow(ranker, "Email the sales report") == ["find_file", "send_email"]


def test_an_improved_network_outlives_later_traces_in_any_process(ranker, path):
    traces, quick = [(f"Email report {n}", ["find_file"]) for n in range(100)], {"epochs": 1, "width": 8, "heads": 2}
    ranker.imitate(traces, **quick)
    improved = ranker.improve(["Email it"], lambda _, chain: float(len(chain) == 2), episodes=16).policy.weights.digest
    with ToolRanker(TOOLS, store=path) as other:
        assert other.imitate(traces[:1], **quick) is None
        assert other.policy.network.weights.digest == improved
        assert other.imitate([], again=True, **quick).policy.weights.digest != improved


def test_many_traces_train_a_network_that_other_processes_get_and_a_rollback_removes(ranker, path):
    rng, names = random.Random(0), [name for name in DESCRIPTIONS if name != "hxq"]
    chains = [rng.sample(names, 1) for _ in range(150)]
    trained = ranker.imitate([(f"{DESCRIPTIONS[chain[0]]}, please", [*chain, "hxq"]) for chain in chains], epochs=25)
    assert follow(ranker, "Play a song for me") == ["play_song", "hxq"]
    with ToolRanker([*TOOLS, {"name": "order_taxi", "description": "Order a taxi"}], store=path) as other:
        assert other.policy.network.weights.digest == trained.policy.weights.digest
        assert other.rank("Order a taxi").tools[0] == "order_taxi"
        ranking = other.rank("Play a song", ["translate", "play_song"])
        assert sum(other.explain(ranking.id)["steps"][0]["attention"]) == pytest.approx(1, abs=0.01)
    before = next(each["id"] for each in ranker.releases.snapshots.list() if each["reason"] == "before training")
    ranker.releases.rollback(before)
    assert ranker.policy.network is None


def test_tools_come_and_go_and_keep_what_they_learned(ranker):
    for city in CITIES:
        ranker.feedback(ranker.rank(f"Book my trip to {city}").id, used="hxq")
    ranker.update([*TOOLS[:-1], {"name": "order_taxi", "description": "Order a taxi"}])
    assert "hxq" not in ranker.rank("Book my trip to Bern", k=99).tools
    assert ranker.rank("I need a cab").tools[0] == "order_taxi"
    ranker.update(TOOLS)
    assert ranker.rank("Book my trip to Bern").tools[0] == "hxq"


def test_a_frozen_ranker_takes_new_tools_and_learns_nothing(path):
    with ToolRanker(TOOLS, store=path, learn=False) as frozen:
        frozen.update([*TOOLS, {"name": "order_taxi", "description": "Order a taxi"}])
        for _ in range(5):
            frozen.feedback(frozen.rank("I need a cab").id, used="hxq")
        assert frozen.rank("I need a cab").tools[0] == "order_taxi"


def test_a_restart_embeds_and_logs_no_known_tool_again(ranker, path):
    ranker.close()
    minilm.vector_of.cache_clear()
    with ToolRanker([], store=path) as again:
        again.update(TOOLS[:3])
        again.update(TOOLS)
        assert minilm.vector_of.cache_info().misses == 1
        for count in range(10, 15):
            again.update([{"name": "list_tabs", "description": f"List the browser's open tabs. There are {count} now"}])
    with Log(path) as log:
        assert len(log.store.read("tools", 0, 10, "lineup")) == 2


def test_feedback_counts_once_and_a_later_one_replaces_it(ranker):
    first = ranker.rank("Book my trip").id
    assert [ranker.feedback(first, used="hxq"), ranker.feedback(first, used="hxq")] == [True, False]
    ranker.feedback(first, used="translate")
    with ToolRanker(TOOLS, store=":memory:") as direct:
        direct.feedback(direct.rank("Book my trip").id, used="translate")
        assert ranker.policy.save() == direct.policy.save()


@pytest.mark.parametrize("keep", [False, True])
def test_argument_values_are_stored_only_when_asked(path, keep):
    call = ToolCall("send_email", {"to": "ann", "token": "s3cret-value"})
    with ToolRanker(TOOLS, store=path, store_arguments=keep) as ranker:
        ranking = ranker.rank("Send it", [call])
        ranker.feedback(ranking.id, used=call)
        assert set(ranker.explain(ranking.id)["calls"][0]["arguments"]) == {"to", "token"}
    connection = sqlite3.connect(path)
    assert ("s3cret-value" in "".join(connection.iterdump())) == keep
    connection.close()
    assert "s3cret" not in repr(call)


def test_the_report_lists_chains_that_work_those_that_fail_and_loops(ranker, path, capsys):
    from whonext.cli.options import LogLocation
    from whonext.cli.status import status

    for _ in range(2):
        play(ranker, "Email the report", ["find_file", "send_email"])
    play(ranker, "Email the report", ["translate", "find_file"] * 3, worked=False)
    report = ranker.chains()
    assert report["working"] == [{"chain": ["find_file", "send_email"], "times": 2, "worked": 2}]
    assert report["failing"] == [{"chain": ["translate", "find_file"] * 3, "times": 1, "worked": 0}]
    assert report["loops"] == [{"cycle": ["find_file", "translate"], "times": 1}]
    status(where=LogLocation(store=str(path)))
    assert "find_file → send_email" in capsys.readouterr().out


def test_it_earns_its_traffic_from_a_search_over_descriptions(path):
    with ToolRanker(TOOLS, store=path, seed=0, baseline="descriptions", rollout={"min_samples": 20}) as ranker:
        assert {ranker.rank("Play jazz").release for _ in range(60)} == {"baseline", "learned"}
        for city in CITIES * 150:
            ranker.feedback(ranker.rank(f"Book a flight to {city}", k=1).id, used="hxq")
        assert ranker.releases.current()["share"] == 0.95


def test_threads_may_rank_and_update_at_once(ranker):
    def work(number):
        for turn in range(10):
            ranker.update([*TOOLS, {"name": f"extra_{number}_{turn % 2}"}])
            ranker.feedback(ranker.rank("Play a song").id, used="play_song")

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert (ranker.health()["rated"], ranker.health()["problems"]) == (40, [])


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda r: r.rank("  "), "a query is text"),
        (lambda r: r.rank("Go", "find_file"), "a chain is a list"),
        (lambda r: r.rank("Go", k=0), "k must be"),
        (lambda r: r.update([{"description": "x"}]), "has no name"),
        (lambda r: r.update([TOOLS[0], TOOLS[0]]), "'send_email' is taken"),
        (lambda r: r.feedback(r.rank("Go").id, used="sendemail"), "no tool named 'sendemail'"),
        (lambda r: r.feedback("nope", used=None), "no episode has the id"),
        (lambda r: r.feedback_many([(r.rank("Go").id, 1)]), "takes no score"),
        (lambda r: r.imitate([("Go", ["find_file"])], epochz=3), "no setting 'epochz'"),
        (lambda r: r.finish(r.rank("Go").id), "had no history"),
        (lambda r: r.imitate([("Go", ["find_file"]), ("Go", ["nope"])]), "uses 'nope'"),
        (lambda r: r.improve(["Go"], lambda *_: 1, episodes=10), "imitate at least"),
    ],
)
def test_bad_input_is_refused_by_its_cause_and_teaches_nothing(ranker, act, cause):
    with pytest.raises((InputError, ConfigError), match=cause):
        act(ranker)
    assert (ranker.health()["rated"], len(ranker.tools)) == (0, len(TOOLS))


def test_a_name_that_a_team_has_and_a_missing_model_are_refused(path, tmp_path):
    Team([Agent("a", call=lambda task: "x")], store=path, name="tools").close()
    with pytest.raises(ConfigError, match="is a team in this store"):
        ToolRanker(TOOLS, store=path)
    with pytest.raises(ConfigError, match="folder that holds tokenizer"):
        ToolRanker(TOOLS, store=":memory:", embedder=tmp_path)


calls = st.builds(ToolCall, st.sampled_from([*DESCRIPTIONS, "gone"]), worked=st.booleans())
turns = st.tuples(st.sampled_from(CITIES), st.lists(calls, max_size=4), st.sampled_from([None, "", *DESCRIPTIONS]))


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(st.lists(turns, max_size=25))
def test_any_traffic_gives_distinct_tools_and_a_state_that_the_log_rebuilds(tmp_path_factory, traffic):
    store = tmp_path_factory.mktemp("ranker") / "whonext.db"
    with ToolRanker(TOOLS, store=store) as ranker:
        for query, history, used in traffic:
            ranking = ranker.rank(query, history)
            assert len(set(ranking.tools) & DESCRIPTIONS.keys()) == 5
            if used == "" and history:
                ranker.finish(ranking.id, worked=history[0].worked)
            else:
                ranker.feedback(ranking.id, used or None)
        with Log(store) as log:
            assert json.dumps(log.policy.save()) == json.dumps(ranker.policy.save())
        assert ranker.health()["problems"] == []


def test_a_trace_longer_than_the_history_is_learned_whole(ranker):
    ranker.imitate([("Do the rounds", ["hxq", *["book_flight", "book_hotel"] * 12])])
    assert {row["tool"]: row["times"] for row in ranker.chains()["tools"]} == {
        "hxq": 1,
        "book_flight": 12,
        "book_hotel": 12,
    }


def test_a_chain_may_be_an_array_of_names(ranker):
    ranking = ranker.rank("Email the file", history=np.array(["find_file", "translate"]))
    ranker.feedback(ranking.id, used=np.str_("send_email"))
    assert (ranker.health()["rated"], ranker.health()["problems"]) == (1, [])
