"""An app's log, replayed against a loopback provider."""

import asyncio
import json
import random
import zlib
from collections import Counter
from datetime import timedelta

import pytest

import whonext
from tests.fakes.replies import Turn
from tests.sites.apps import CLASSIFY, LABELS, chat, sentence, tools
from whonext import Agent, Log, Team
from whonext.benchmark.replay import wording

WRITE = "Write a warm reply to the customer, in two sentences."
LOOK_UP = "Find the customer's order with the tools, and tell them where it is."
PRICES = {"large": 10.0, "small": 1.0}
DAY = 86_400


def question(body):
    return next(each["content"] for each in body["messages"] if each["role"] == "user")


def chance(text):
    return zlib.crc32(text.encode()) % 100 / 100


def said(model, body, poor=()):
    """`small` is as good as `large`, but on half of the requests of the `poor` prompts."""
    system, asked = body["messages"][0]["content"], question(body)
    wrong = model == "small" and system in poor and chance(asked) < 0.5
    if system == CLASSIFY:
        return Turn(LABELS[(len(asked) + wrong) % 3])
    if system == LOOK_UP and body["messages"][-1]["role"] == "user":
        return Turn("", tool_calls=[("find", {"words": asked[:8]})])
    return Turn(f"{sentence(random.Random(model + asked), 20)} It is {'wrong' if wrong else 'right'}.")


def records(system, count, model="large", **settings):
    rng = random.Random(system)
    for number in range(count):
        request = chat(system, sentence(rng), model=model, **settings)
        while True:
            turn = said("large", request)
            calls = [
                {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
                for name, given in turn.tool_calls
            ]
            message = {"role": "assistant", "content": turn.text or None} | ({"tool_calls": calls} if calls else {})
            usage = {"prompt_tokens": 40, "completion_tokens": 10}
            created = 1_790_000_000 + round(15 * DAY * number / max(count - 1, 1))
            reply = {"object": "chat.completion", "created": created, "model": model, "usage": usage}
            yield {"request": request, "response": reply | {"choices": [{"index": 0, "message": message}]}}
            if not calls:
                break
            result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": "It is on its way."}
            request = request | {"messages": [*request["messages"], message, result]}


def judge(task, reply):
    return 0.0 if "wrong" in reply.text else 1.0


class App:
    def __init__(self, fake, folder):
        self.fake, self.log, self.store, self.poor = fake, folder / "log.jsonl", folder / "whonext.db", ()
        fake.respond = lambda request: self._turn(said(request.model, request.body, self.poor))

    def write(self, *prompts):
        self.log.write_text("".join(f"{json.dumps(each)}\n" for lines in prompts for each in lines))

    def team(self, **settings):
        prices = {name: {"input": x, "output": x, "cached_input": x / 10} for name, x in PRICES.items()}
        agents = [
            Agent(name, model=f"openai:{name}", base_url=self.fake.openai_url, price=prices[name]) for name in PRICES
        ]
        return Team(agents, **{"store": self.store, "baseline": "large", "shadow": True, "seed": 0} | settings)

    def benchmark(self, settings=None, **options):
        with self.team(**settings or {}) as team:
            return team.benchmark(self.log, concurrency=4, **options)

    def calls(self):
        return Counter(each.model for each in self.fake.requests)

    def rate(self, count, score=lambda reply: float("wrong" not in reply.text)):
        with Log(self.store) as log:
            for item in log.review(count):
                for reply in item.replies:
                    log.feedback(item.id, score(reply), source="person", step=reply.step)

    def _turn(self, turn):
        return Turn(turn.text, turn.tool_calls, input_tokens=40, output_tokens=10)


@pytest.fixture
def app(fake, tmp_path):
    return App(fake, tmp_path)


def only(report):
    (site,) = report["sites"]
    return site


def test_a_sample_is_sent_as_it_was_and_the_baseline_is_not_paid_again(app):
    settings = {"temperature": 0.3, "tools": tools("note"), "tool_choice": "none", "seed": 7}
    logged = [*records(CLASSIFY, 400, **settings)]
    app.write(logged)
    report = app.benchmark()
    site = only(report)
    assert app.calls() == {"small": 150}
    requests = [each["request"] | {"model": "small"} for each in logged]
    assert all(each.body in requests for each in app.fake.requests)
    assert (site["verdict"], site["basis"], site["plan"], site["rows"]) == ("promising", "agreement", "small", 150)
    assert site["monthly_cost"] == pytest.approx(2 * 400 * 50 * 10 / 1e6)
    assert site["monthly_saving"] == pytest.approx(0.9 * site["monthly_cost"])
    assert report["spent"] == pytest.approx(150 * 50 / 1e6)
    assert {each["name"]: each["score"] for each in report["agents"]} == {"large": 1, "small": 1}
    with Log(app.store) as log:
        assert sum(each["spent"] for each in log.usage()) == pytest.approx(report["spent"])


def test_a_second_run_pays_for_nothing_and_a_limit_leaves_the_rest_for_it(app):
    app.write(records(CLASSIFY, 200, max_tokens=20), records(WRITE, 200, max_tokens=40))
    first = app.benchmark(limit=0.004)
    assert first["left"]
    assert first["spent"] <= 0.004
    assert all(site["rows"] > 10 for site in first["sites"])
    second, third = app.benchmark(), app.benchmark()
    assert (second["left"], third["spent"], app.calls()) == (0, 0, {"small": 300})
    assert third["sites"] == second["sites"]


def test_the_estimate_covers_the_bill_and_names_what_cannot_be_read_or_sent(app):
    app.write(
        records(WRITE, 80), [{"request": {"model": "large", "messages": []}}], records(LOOK_UP, 30, tools=tools("find"))
    )
    agents = [Agent("large", call=str, typical_cost=0.01), Agent("plain", call=lambda task: "Hi", typical_cost=0.001)]
    seen = []
    with Team(agents, store=":memory:", baseline="large") as team:
        assert team.benchmark(app.log, confirm=seen.append)["spent"] == 0
    assert any("line 81" in note for note in seen[0].notes)
    assert any("plain can't be sent 60" in note and "supports_tools" in note for note in seen[0].notes)
    report = app.benchmark(confirm=lambda estimate: seen.append(estimate) or True)
    assert seen[1].cost == pytest.approx(report["spent"])


def test_a_plainly_worse_model_is_dropped_early_and_the_judge_is_named(app, tmp_path):
    app.poor = (WRITE,)
    app.write(records(WRITE, 300))
    site = only(app.benchmark({"judge": judge}, html=tmp_path / "report.html"))
    assert (site["verdict"], site["judge_alone"], app.calls()) == ("worse", True, {"small": 50})
    assert site["difference"]["low"] < -0.5 < site["difference"]["high"] < 0
    assert "by the judge alone" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("poor", "ratings", "verdict"), [((), 60, "promising"), ((WRITE,), 20, "worse")])
def test_with_no_judge_people_settle_it_in_review(app, poor, ratings, verdict):
    app.poor = poor
    app.write(records(WRITE, 200))
    site = only(app.benchmark())
    assert (site["verdict"], site["waiting"], site["difference"]["mean"]) == ("can't tell", 150, None)
    with Log(app.store) as log:
        item, asking, advice = log.review(1)[0], log.review_sites(), log.summary().next
    assert advice.verdict == "Send it some requests"
    assert "150 pairs from the benchmark" in advice.evidence[1]
    assert (item.site, item.graded, item.messages[0]["content"]) == (site["name"], True, WRITE)
    assert {each.agent for each in item.replies} == set(PRICES)
    assert [(each["site"], each["monthly_saving"]) for each in asking] == [(site["name"], site["monthly_saving"])]
    app.rate(ratings // 2)
    app.rate(ratings // 2)
    site = only(app.benchmark())
    assert (site["verdict"], site["basis"], site["ratings"], site["waiting"]) == (verdict, "ratings", ratings, 0)
    assert app.calls() == {"small": 150}


def test_skipping_the_bad_pairs_fakes_nothing(app):
    app.poor = (WRITE,)
    app.write(records(WRITE, 200))
    app.benchmark()
    with Log(app.store) as log:
        for item in log.review(150):
            for reply in item.replies if all("right" in each.text for each in item.replies) else ():
                log.feedback(item.id, 1.0, source="person", step=reply.step)
    assert only(app.benchmark())["verdict"] == "can't tell"


def test_people_overrule_a_harsh_judge(app):
    def harsh(task, reply):
        return 1.0 if reply.text == task.metadata["reference"] else 0.8

    app.write(records(WRITE, 200))
    verdicts = []
    for ratings in (10, 80, 0):
        verdicts.append(only(app.benchmark({"judge": harsh}))["verdict"])
        app.rate(ratings)
    assert verdicts == ["worse", "can't tell", "promising"]


@pytest.mark.parametrize("judge_comes_late", [False, True])
def test_a_loop_is_replayed_round_by_round_and_counts_once(app, judge_comes_late):
    app.poor, judged = (LOOK_UP,), []
    app.write(records(LOOK_UP, 40, tools=tools("find")))
    if judge_comes_late:
        app.benchmark()
    site = only(app.benchmark({"judge": lambda task, reply: judged.append(reply.text) or judge(task, reply)}))
    assert (site["calls"], site["rows"], site["verdict"], app.calls()) == (80, 40, "worse", {"small": 80})
    assert len(judged) == 80  # the two final replies of each loop, and no call that both made
    assert Counter(each.body["messages"][-1]["role"] for each in app.fake.requests) == {"user": 40, "tool": 40}


def test_a_judge_that_gives_no_verdict_is_not_paid_again(app):
    asked = []
    app.write(records(WRITE, 20))
    reports = [app.benchmark({"judge": lambda task, reply: asked.append(reply)}) for _ in range(2)]
    assert (len(asked), [each["left"] for each in reports]) == (40, [0, 0])


def test_a_scorer_scores_the_logged_reply_too(app):
    app.poor = (WRITE,)
    app.write(records(WRITE, 60))
    site = only(app.benchmark({"scorer": judge}))
    assert (site["verdict"], site["basis"], site["waiting"]) == ("worse", "scorer", 0)


def test_a_reply_that_the_app_could_not_parse_is_a_loss(app):
    app.write(records(CLASSIFY, 60))
    app.fake.respond = lambda request: f"```\n{said('large', request.body).text}\n```"
    assert only(app.benchmark())["verdict"] == "worse"


@pytest.mark.parametrize(
    "logged", [{"usage": None}, {"usage": {"prompt_tokens": 40, "completion_tokens": 10, "cost": 9}}]
)
def test_a_saving_is_at_like_prices_for_like_counts(app, logged):
    app.write(each | {"response": each["response"] | logged, "cost": 1} for each in records(CLASSIFY, 30))
    site = only(app.benchmark())
    assert (site["cost"] >= 30, site["saving"]["mean"]) == (True, pytest.approx(0.9))


def test_a_logged_reply_takes_nothing_from_todays_cap(app):
    app.write(records(CLASSIFY, 30, max_tokens=20))
    with app.team(daily_cap=1) as team:
        spent = team.benchmark(app.log)["spent"]
        assert team.health()["budget"]["spent_today"] == pytest.approx(spent)


def test_a_cache_that_only_the_replay_kept_warm_is_no_saving(app):
    app.write(records(CLASSIFY, 30))
    app.fake.respond = lambda x: Turn(said("large", x.body).text, input_tokens=40, output_tokens=10, cached_tokens=40)
    report = app.benchmark()
    assert report["spent"] == pytest.approx(30 * 14 / 1e6)
    assert only(report)["saving"]["mean"] == pytest.approx(0.9)


def test_requests_that_the_cheaper_model_refuses_save_nothing(app):
    app.write(records(CLASSIFY, 150))
    answer = app.fake.respond
    app.fake.respond = lambda x: Turn(status=400, error="no") if chance(x.prompt) < 0.1 else answer(x)
    report = app.benchmark()
    refused = report["failures"]["small"]["kinds"]["rejected"]
    assert only(report)["saving"]["mean"] == pytest.approx(0.9 * (1 - refused / 150))


@pytest.mark.parametrize(("model", "aliases"), [("whonext", ()), ("gpt-old", ["gpt-*"])])
@pytest.mark.parametrize("served_before", [False, True])
def test_the_gateway_starts_from_its_sites_and_plans_and_proves_them_anew(app, model, aliases, served_before):
    app.poor, settings = (WRITE,), {"judge": judge, "aliases": aliases}
    app.write(records(CLASSIFY, 200, "gpt-old"), records(WRITE, 60, "gpt-old"))
    rng = random.Random(0)

    def send(team, system):
        return asyncio.run(team.achat(chat(system, sentence(rng), model=model)))

    if served_before:
        with app.team(**settings) as team:
            while send(team, CLASSIFY).site.startswith("unrecognised"):
                pass
    found = {each["verdict"]: each["name"] for each in app.benchmark(settings)["sites"]}
    with app.team(**settings) as team:
        before = {each["name"]: each["testing"] for each in team.sites() if each["name"] in found.values()}
        results = [send(team, CLASSIFY), send(team, WRITE)]
        sites = {each["name"]: each for each in team.sites()}
    assert before == {found["promising"]: "small", found["worse"]: None}
    assert [(each.site, each.agent) for each in results] == [(found["promising"], "large"), (found["worse"], "large")]
    assert [(sites[name]["testing"], sites[name]["share"]) for name in before] == [(before[name], 0) for name in before]


def test_with_no_baseline_the_logs_model_is_it_or_else_the_replies_are_references(app):
    app.write(records(CLASSIFY, 30))
    assert only(app.benchmark({"baseline": None, "shadow": None}))["baseline"] == "large"
    app.write(records(CLASSIFY, 30, "gpt-old"))
    report = app.benchmark({"baseline": None, "shadow": None})
    assert ("sites" in report, [each["score"] for each in report["agents"]]) == (False, [1, 1])


def test_a_log_with_no_replies_asks_the_baseline_and_says_so(app):
    app.write({"url": "/v1/chat/completions", "custom_id": "a", "body": x["request"]} for x in records(CLASSIFY, 30))
    report = app.benchmark()
    assert (app.calls(), only(report)["agreement"], only(report)["monthly_saving"]) == (
        {"large": 30, "small": 30},
        1,
        None,
    )
    assert any("no reply to 30" in note for note in report["notes"])


@pytest.mark.parametrize(
    "exported",
    [
        lambda asked, said, user: {
            "type": "GENERATION",
            "traceId": "a",
            "input": asked,
            "output": said,
            "userId": user,
        },
        lambda asked, said, user: {
            "run_type": "llm",
            "inputs": asked,
            "outputs": said,
            "extra": {"metadata": {"user_id": user}},
        },
        lambda asked, said, user: {
            "call_type": "acompletion",
            "request_id": "a",
            "proxy_server_request": asked,
            "response": said,
            "spend": 1,
            "end_user": user,
        },
        lambda asked, said, user: {"request": asked, "response": said, "user_id": user},
    ],
)
def test_a_user_whom_only_the_exporter_names_can_be_forgotten(app, exported):
    logged = [*records(WRITE, 12)]
    app.write(exported(each["request"], each["response"], f"u{at}") for at, each in enumerate(logged))
    app.benchmark()
    whonext.forget(app.store, "u3")
    stored = b"".join(each.read_bytes() for each in app.store.parent.glob("whonext.db*"))
    assert [at for at, each in enumerate(logged) if question(each["request"]).encode() not in stored] == [3]


def test_no_text_is_kept_without_store_text_and_none_is_offered_after_a_prune(app):
    app.poor = (WRITE,)
    app.write(records(WRITE, 40))
    site = only(app.benchmark({"judge": judge, "store_text": False}))
    assert (site["verdict"], site["waiting"]) == ("worse", 0)
    assert b"It is " not in b"".join(each.read_bytes() for each in app.store.parent.glob("whonext.db*"))
    app.store = app.store.with_name("other.db")
    assert only(app.benchmark())["waiting"] == 40
    whonext.prune(app.store, timedelta(0))
    with Log(app.store) as log:
        assert (log.review(), log.review_sites()) == ([], [])


@pytest.mark.parametrize("model", ["small-2026-05-01", "openai/small", "openai/small-20260501"])
def test_a_dated_or_prefixed_name_is_its_own_agents_and_not_the_baselines(app, model):
    app.write(records(CLASSIFY, 30, model))
    site = only(app.benchmark())
    assert (site["baseline"], site["verdict"], site["saving"]) == ("small", "not tested", None)


def test_a_model_that_is_no_agent_is_named(app):
    app.write(records(CLASSIFY, 30, "gpt-old"))
    assert any("gpt-old, so its replies stand for large's" in note for note in app.benchmark()["notes"])


def test_of_a_sites_models_the_costliest_is_tested_and_only_its_calls_save(app):
    small, large = [*records(CLASSIFY, 150, "small")][:100], [*records(CLASSIFY, 150)][100:]
    app.write(small, large)
    report = app.benchmark()
    site = only(report)
    assert (site["baseline"], site["rows"]) == ("large", 50)
    assert site["monthly_saving"] == pytest.approx(2 * 0.9 * 50 * 50 * 10 / 1e6)
    assert site["saving"]["mean"] == pytest.approx(site["monthly_saving"] / site["monthly_cost"])
    assert any("83% of its cost" in note for note in report["notes"])


def test_a_limit_does_not_cut_off_a_reply_as_long_as_the_logged_one(app):
    text, logged = "word " * 5000, [*records(WRITE, 20)]
    for each in logged:
        each["response"]["choices"][0]["message"]["content"] = text
        each["response"]["usage"]["completion_tokens"] = 5000
    app.write(logged)
    app.fake.respond = lambda request: text
    assert only(app.benchmark(limit=5))["difference"]["mean"] == 0


def test_what_only_a_limit_kept_back_is_left_for_a_run_without_one(app):
    request = {"model": "large", "instructions": WRITE, "tools": [{"type": "code_interpreter", "container": "c"}]}
    app.write({"request": request | {"input": question(each["request"])}} for each in records(WRITE, 20))
    seen = []
    assert app.benchmark(limit=5, confirm=lambda estimate: seen.append(estimate) or True)["left"] == 20
    assert (seen[0].cost, app.calls()) == (0, {})


@pytest.mark.parametrize(
    "given",
    [
        {"input": "Refund me.", "tools": [{"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1"}]},
        chat(None, "Refund me.", max_tokens=9) | {"system": WRITE, "mcp_servers": [{"url": "http://127.0.0.1"}]},
    ],
)
def test_a_request_whose_tools_the_provider_would_call_is_not_sent(app, given):
    app.write(records(CLASSIFY, 20), [{"request": given | {"model": "large"}}])
    report = app.benchmark()
    assert any("line 21" in note and "MCP servers" in note for note in report["notes"])
    assert app.calls() == {"small": 20}


def test_longer_replies_cost_more_where_the_log_has_no_counts(app):
    app.write(each | {"response": each["response"] | {"usage": None}} for each in records(WRITE, 20))
    app.fake.respond = lambda request: said("small", request.body).text * 40
    assert only(app.benchmark())["verdict"] == "not tested"


def test_a_changed_baseline_is_not_paid_for_and_a_changed_candidate_is_judged_anew(app):
    def run(**own):
        agents = [
            Agent(name, model=f"openai:{name}", base_url=app.fake.openai_url, price={"input": x, "output": x}, **own)
            for name, x in PRICES.items()
        ]
        with Team(agents, store=app.store, baseline="large", judge=judge) as team:
            return only(team.benchmark(app.log))["verdict"]

    app.write(records(WRITE, 40))
    app.poor = (WRITE,)
    before, app.poor = run(), ()
    assert (before, run(version="2"), app.calls()) == ("worse", "promising", {"small": 80})


def test_a_refused_key_is_no_finding(app):
    app.write(records(CLASSIFY, 30))
    app.fake.respond = lambda request: Turn(status=401)
    assert wording.headline(app.benchmark()) == ("The run is unfinished. No call site could be tested.", "")


def test_ratings_are_not_asked_for_where_there_is_nothing_to_rate(app):
    app.write(records(CLASSIFY, 30))
    report = app.benchmark()
    assert only(report)["verdict"] == "can't tell"
    assert "ratings" not in " ".join([*wording.headline(report), wording.sentence(report, only(report))]).lower()


def test_prompts_that_are_no_site_save_nothing(app):
    app.write(records(WRITE, 3))
    site = only(app.benchmark())
    assert (site["name"], site["rows"], site["saving"], site["waiting"]) == ("unrecognised", 3, None, 0)
