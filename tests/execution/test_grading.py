import asyncio
import json
import threading

import pytest

from tests.fakes.provider import Turn
from tests.stage import agent, model, output_of, share
from whonext import Agent, Judge, Log, Team, Verdict
from whonext.scoring.judge import DEFAULT_RUBRIC


def verdict(score):
    return json.dumps(dict.fromkeys(DEFAULT_RUBRIC, score))


def test_an_expected_answer_scores_at_once_and_moves_the_traffic():
    team = Team([agent("wrong"), agent("right")], store=":memory:", seed=0)
    results = [team.run("x", expected="Right.") for _ in range(60)]
    assert all(result.score == (result.agent == "right") for result in results)
    assert share([result.agent for result in results[30:]], "right") > 0.9


def test_a_scorer_sees_the_task_and_the_reply_and_its_cost_counts():
    def scorer(task, reply):
        return Verdict(reply.text == task.metadata["wanted"], cost=0.5)

    team = Team([agent("a", 0.25)], store=":memory:", scorer=scorer)
    assert [team.run("x", metadata={"wanted": wanted}).score for wanted in "ab"] == [1, 0]
    assert team.health()["spent"] == 1.5


@pytest.mark.parametrize("scorer", [lambda task, reply: 1 / 0, lambda task, reply: 7])
def test_a_broken_scorer_gives_no_score_and_loses_no_reply(scorer):
    team = Team([agent("a")], store=":memory:", scorer=scorer)
    result = team.run("x")
    assert (result.text, result.score, team.health()["rated"]) == ("a", None, 0)
    assert "scorer failed" in team.health()["problems"][0]


def test_a_judge_moves_the_traffic_without_knowing_who_replied(fake):
    fake.respond = lambda request: verdict(0.9 if "Canberra" in request.prompt else 0.1)
    agents = [
        Agent("alpha", call=lambda task: "Sydney", instructions="You know geography."),
        Agent("beta", call=lambda task: "Canberra", instructions="You know geography."),
    ]
    team = Team(agents, store=":memory:", judge=Judge(model("grader", fake)), seed=0)
    for _ in range(40):
        team.run("Australia's capital?")
        team.flush()
    assert team.run("Australia's capital?", explore=False).agent == "beta"
    team.flush()
    sent = json.dumps([request.body for request in fake.requests])
    assert "alpha" not in sent
    assert "beta" not in sent
    assert "You know geography." in sent
    assert team.health()["spent"] == pytest.approx((fake.input_tokens + fake.output_tokens) / 1000)


def test_the_judge_is_off_the_callers_path():
    go_on = threading.Event()
    team = Team([agent("a")], store=":memory:", judge=lambda task, reply: go_on.wait(30))
    team.run("x")
    assert (team.flush(0), team.health()["rated"]) == (False, 0)
    go_on.set()
    assert (team.flush(), team.health()["rated"]) == (True, 1)


def test_the_judge_can_rate_a_sample():
    judge = Judge(Agent("grader", call=lambda task: '{"quality": 1}'), rubric="It is polite.", sample=0.25)
    team = Team([agent("a")], store=":memory:", judge=judge, seed=0)
    for _ in range(200):
        team.run("x")
    team.flush()
    assert 30 <= team.health()["rated"] <= 70


@pytest.mark.parametrize(
    ("turn", "rated"),
    [
        (Turn(f"```json\n{verdict(1)}\n```"), 1),
        (Turn(verdict(1)[:-8]), 0),
        (Turn(f"I would say {verdict(1)}, but no."), 0),
        (Turn('{"accuracy": 1}'), 0),
        (Turn(verdict(8)), 0),
        (Turn(verdict(float("nan"))), 0),
        (Turn(verdict("high")), 0),
        (Turn("0.8"), 0),
        (Turn("[" * 100_000), 0),
    ],
)
@pytest.mark.field_case("unreadable verdict")
def test_an_unreadable_verdict_is_counted_and_is_no_score(fake, turn, rated):
    fake.script(turn)
    team = Team([agent("a")], store=":memory:", judge=model("grader", fake))
    team.run("x")
    team.flush()
    health = team.health()
    assert (health["rated"], health["judge"]["unreadable"]) == (rated, 1 - rated)
    assert health["judge"]["spent"] > 0


def test_the_judges_agreement_with_trusted_scores_is_reported():
    team = Team([agent("a")], store=":memory:", judge=lambda task, reply: float(task.text))
    pairs = [(0.9, 1), (0.7, 1), (0.2, 0), (0.6, 0)]
    ids = [team.run(str(judged)).id for judged, _ in pairs]
    team.flush()
    assert team.health()["judge"]["agreement"] is None
    team.feedback(ids[0], 0.3)
    for id, (_, trusted) in zip(ids, pairs, strict=True):
        team.feedback(id, trusted)
    assert team.health()["judge"]["agreement"] == pytest.approx(
        {"tasks": 4, "same_verdict": 0.75, "mean_gap": 0.3, "bias": 0.1, "correlation": 0.7845}, abs=1e-4
    )
    assert team.health()["mean_score"] == 0.5


def test_a_short_script_ends_with_its_results_rated(fake, path):
    fake.script(Turn('{"quality": 1}', delay=0.3))
    code = """
        import sys
        from whonext import Agent, Judge, Team
        grader = Agent("grader", model="openai:m", base_url=sys.argv[2], price={"input": 1, "output": 1})
        Team([Agent("a", call=str)], store=sys.argv[1], judge=Judge(grader, "It is right.")).run("x")
    """
    output_of(code, path, fake.openai_url.replace("127.0.0.1", "localhost"))
    assert Log(path).health()["rated"] == 1


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "cancel_order", "arguments": '{"order": "B9"}'}}
LONG_CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "My order is A7."}, IMAGE]},
    *[{"role": "assistant", "content": "Anything else?"}, {"role": "user", "content": "Gift-wrap it."}] * 10,
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "B9 is cancelled."},
]


def judged_chat(fake, **judge):
    fake.respond = lambda request: verdict(1)
    team = Team([agent("a", supports_images=True)], store=":memory:", judge=Judge(model("grader", fake, **judge)))
    asyncio.run(team.achat({"messages": LONG_CHAT}))
    team.flush()
    return team


def test_a_judge_sees_the_whole_conversation_with_its_calls_results_and_images(fake):
    assert judged_chat(fake).health()["judge"]["scored"] == 1
    ((image, question),) = [message["content"] for message in fake.requests[0].body["messages"]]
    assert image == IMAGE
    assert all(words in question["text"] for words in ("order is A7", "cancel_order", "B9 is cancelled"))


def test_a_judge_that_could_not_see_it_all_is_not_asked(fake):
    health = judged_chat(fake, supports_images=False).health()
    assert (fake.requests, health["rated"], health["judge"]["spent"]) == ([], 0, 0)
    assert "it does not take images" in health["problems"][0]
