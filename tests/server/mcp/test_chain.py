"""What a client's searches and calls teach a real ranker."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whonext import ToolCall, ToolRanker
from whonext.core.records import MAX_HISTORY
from whonext.server.mcp import clients
from whonext.server.mcp.chain import CALLS_A_SEARCH, Chain
from whonext.server.mcp.clients import IDLE_SECONDS, Clients

NEEDS = {"mail": "Send an email", "weather": "Forecast the weather", "sum": "Add up numbers", "zq": "Run zq"}
TOOLS = [{"name": name, "description": text} for name, text in NEEDS.items()]
MAIL, WEATHER, SUM, _ = NEEDS.values()


class Watched(ToolRanker):
    def __init__(self, learn=False):
        super().__init__(TOOLS, store=":memory:", seed=0, explore=False, learn=learn)
        self.asked, self.lessons, self.answered = {}, [], []

    def rank(self, query, history=(), k=5):
        ranking = super().rank(query, history=history, k=k)
        self.asked[ranking.id] = query, [call.name for call in history]
        return ranking

    def feedback(self, id, used, worked=True):
        super().feedback(id, used=used, worked=worked)
        self.answered.append(id)
        self.lessons.append((*self.asked[id], used and used.name, worked))

    def finish(self, id, worked=True):
        super().finish(id, worked=worked)
        self.answered.append(id)
        self.lessons.append((*self.asked[id], "the end", worked))


def play(*moves):
    """A need is a search, a tool's name a call ("!" if it fails, "?" if it is cut short), and a bool a report."""
    ranker = Watched()
    chain = Chain(ranker)
    for move in moves:
        if isinstance(move, bool):
            chain.finish(move)
        elif move in NEEDS.values():
            chain.find(move, 1)
        elif move.endswith("?"):
            chain.interrupted(move[:-1])
        else:
            chain.called(ToolCall(move.rstrip("!"), worked=not move.endswith("!")))
    chain.settle()
    ranker.close()
    return ranker


def test_a_call_answers_the_search_and_later_calls_follow_it():
    assert play(MAIL, "mail!", "mail", "zq", True, SUM, "sum").lessons == [
        (MAIL, [], "mail", False),
        (MAIL, ["mail"], "mail", True),
        (MAIL, ["mail", "mail"], "zq", True),
        (MAIL, ["mail", "mail", "zq"], "the end", True),
        (SUM, [], "sum", True),
    ]


def test_a_reworded_search_credits_the_earlier_words_too():
    assert play(WEATHER, MAIL, "mail").lessons == [(MAIL, [], "mail", True), (WEATHER, [], "mail", True)]


@pytest.mark.parametrize("calls", [("mail", "sum"), ("sum", "mail")])
def test_two_searches_for_two_needs_each_get_their_own_tool(calls):
    assert sorted(play(MAIL, SUM, *calls).lessons) == [(SUM, [], "sum", True), (MAIL, [], "mail", True)]


def test_a_search_that_was_passed_over_in_vain_served_nothing():
    assert play(WEATHER, MAIL).lessons == [(WEATHER, [], None, True)]
    assert play(WEATHER, MAIL, "mail!").lessons[-1] == (WEATHER, [], None, True)
    assert play(WEATHER, MAIL, "mail", False).lessons[1] == (WEATHER, [], None, True)


def test_a_call_that_is_cut_short_counts_against_nothing():
    assert play(MAIL, "mail?", SUM, "sum").lessons == [(SUM, [], "sum", True)]


def test_calls_before_any_search_are_only_history():
    assert play("zq", MAIL, "mail").lessons == [(MAIL, ["zq"], "mail", True)]


def test_a_search_is_not_credited_with_calls_long_after_it():
    assert len(play(MAIL, "mail", *["sum", "zq"] * 10).lessons) == CALLS_A_SEARCH


def test_the_history_is_bounded():
    assert len(play(*["zq"] * (MAX_HISTORY + 5), MAIL, "mail").lessons[-1][1]) == MAX_HISTORY


@given(st.lists(st.sampled_from([MAIL, WEATHER, SUM, "mail", "sum!", "sum?", "zq", True, False]), max_size=25))
def test_no_ranking_is_answered_twice_and_only_tools_that_were_called_get_credit(moves):
    ranker = play(*moves)
    assert len(set(ranker.answered)) == len(ranker.answered)
    assert {used for _, _, used, worked in ranker.lessons if worked} <= {None, "the end", *moves}


def test_rewording_surfaces_a_tool_that_its_description_hides():
    ranker, need = Watched(learn=True), "how much did we spend in total"
    assert ranker.rank(need, k=1).tools[0] != "zq"
    for _ in range(5):
        chain = Chain(ranker)
        chain.find(need, 1)
        chain.find(NEEDS["zq"], 1)
        chain.called(ToolCall("zq"))
        chain.settle()
    assert ranker.rank(need, k=1).tools[0] == "zq"
    ranker.close()


@pytest.mark.anyio
async def test_a_client_is_forgotten_when_idle_crowded_out_or_at_the_end(monkeypatch):
    monkeypatch.setattr(clients, "MAX_CLIENTS", 2)
    ranker, now = Watched(), 0
    everyone = Clients(lambda: ranker, lambda: now)

    async def history(client):
        await everyone.find(client, MAIL, 1)
        everyone.tell(client, lambda chain: chain.called(ToolCall("mail")))
        await everyone.find(client, SUM, 1)
        return len(list(ranker.asked.values())[-1][1])

    assert [await history(client) for client in "abacab"] == [1, 1, 2, 1, 3, 1]
    now += IDLE_SECONDS
    assert await history("a") == 1
    await everyone.find("a", WEATHER, 1)
    await everyone.close()
    assert ranker.lessons[-1] == (SUM, ["mail"], None, True)
