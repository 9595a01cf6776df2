"""With no judge, a person's grades in the browser alone give a cheaper model traffic."""

import json

import pytest
from playwright.sync_api import expect

from tests.chatting import LAST_WORDS, RULES, chat, send, steps, team_saying
from tests.server.dashboard.test_first_use import READING

QUICK = {"margins": [0.3], "min_samples": 20}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("find_order", "send_part")
]


def orders(name, task):
    """Both find the order alike. They word the note on the part differently, and so the reply."""
    messages = task.request["messages"]
    number, results = int(task.text.split()[-1]), sum(each["role"] == "tool" for each in messages)
    soon = {"large": "today", "small": "at once"}[name]
    calls = [("find_order", {"order": number}), ("send_part", {"order": number, "note": f"Send a new shade {soon}."})]
    if results == len(calls):
        return f"I am sorry about order {number}. We are sending you a new shade {soon}, at no charge."
    function = {"name": calls[results][0], "arguments": json.dumps(calls[results][1])}
    made = {"id": f"call-{number}-{results}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [made]}


def run_loop(team, number):
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": f"The shade broke in order {number}"}]
    while True:
        result = send(team, messages, "orders", tools=TOOLS)
        message = result.raw["choices"][0]["message"] if result.raw else {}
        if not message.get("tool_calls"):
            return result
        done = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": '{"state": "delivered"}'}
        messages = [*messages, message, done]


@pytest.fixture
def rate_until_promoted(page, dashboard):
    """Serves tasks, and grades every pair that the page offers as the same. `look` sees each card first."""

    def rate(team, serve, look):
        url, card = dashboard().url, page.locator("section.review")
        page.clock.install()
        for number in range(600):
            if serve(number).agent == "small":
                page.goto(f"{url}#view=releases")
                expect(page.locator("#main .verdict").first).to_contain_text("The plan serves")
                return team.review(500, rated=True)
            if number % 5 == 0 and team.review(1):
                page.goto("about:blank")
                page.goto(f"{url}#view=review")
                card.wait_for()
                while id := card.get_attribute("data-id"):
                    look(card)
                    page.clock.fast_forward(READING)
                    page.keyboard.press("3")
                    expect(card).not_to_have_attribute("data-id", id)
        pytest.fail(f"the plan got no traffic: {team.sites()}")

    return rate


def test_a_chat_with_long_replies_is_rated_through_to_a_promotion(rate_until_promoted, path):
    def look(card):
        expect(card.locator(".turn h3")).to_have_text(["System", "User", "Assistant", "User"])
        expect(card.get_by_text("takes a bulb of")).to_be_visible()
        expect(card.locator(".reply .prose > :last-child")).to_have_text([LAST_WORDS] * 2)
        assert sorted(card.locator("mark").all_text_contents()) == ["gently", "slowly"]
        folded.append(card.locator(".fold").count())

    folded = []
    with team_saying(steps, path, rollout=QUICK) as team:
        rated = rate_until_promoted(team, lambda number: send(team, chat(number), "help"), look)
    assert {reply.score for item in rated for reply in item.replies} == {1}
    assert min(len(reply.text) for reply in rated[0].replies) > 4000
    assert folded[-1] == 1


def test_a_tool_loop_is_rated_through_to_a_promotion(rate_until_promoted, path):
    def look(card):
        expect(card.locator(".turn .tool-call").first).to_contain_text("Calls find_order")
        expect(card.locator(".turn", has_text="Result of find_order")).to_contain_text("delivered")
        assert sorted(card.locator("mark").all_text_contents()) == ["at once", "today"]
        called.add(tuple(card.locator(".reply .tool-call > p").all_text_contents()))

    called = set()
    with team_saying(orders, path, rollout=QUICK) as team:
        rate_until_promoted(team, lambda number: run_loop(team, number), look)
    assert called == {("Calls send_part",) * 2, ()}  # the round that differs and the final reply, but not the tie
