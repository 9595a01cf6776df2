"""Tasks and choosers over HTTP. Calls alternate between two gateways that share only a store."""

import itertools
import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.server.gateways import ASK, CHAT, OnThread
from tests.test_docs import ROOT, blocks
from whonext import Agent, Chooser, ConfigError, Team, Verdict, load_team
from whonext.agents.agent import external
from whonext.config import open_choosers
from whonext.server import open_tasks
from whonext.server.http import ApiError
from whonext.server.keys import Keys

KEYS = Keys(["ann", "bob"], ["operator"])
CHOOSE, SCORE = "/choosers/eu/choose", "/choosers/eu/feedback"


class Pair:
    def __init__(self, workers):
        self.team, self.first, self._turns = workers[0].team, workers[0], itertools.cycle(workers)

    def post(self, path, key="ann", **body):
        return next(self._turns).send(f"/v1{path}", body, {"x-api-key": key})

    def ok(self, path, key="ann", **body):
        answer = self.post(path, key, **body)
        assert answer.status == 200, answer.body
        return answer.json

    def begin(self, **body):
        return "/tasks/" + self.ok("/tasks", **{"text": "What is 6 x 7?", "task_type": "sums"} | body)["id"]

    def play(self, text="42", cost=0.5, **body):
        task = self.begin(**body)
        while (state := self.ok(f"{task}/choose"))["next"]:
            self.ok(f"{task}/report", step=state["step"], text=text, cost=cost)
        return self.ok(f"{task}/finish")

    def at_once(self, path, **body):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda _: self.post(path, **body), range(4)))

    def held(self):
        return self.team.store.balance(self.team.name, open_tasks.time.time())


@pytest.fixture
def pair(path):
    with ExitStack() as stack:

        def start(path=path, **settings):
            workers = []
            for seed in range(2):
                agents = [Agent(name, call=external, max_cost=1) for name in ("small", "large")]
                team = Team(agents, store=path, **{"seed": seed, "max_steps": 1} | settings)
                choosers = [Chooser(name, ["quick", 2], store=path, group="support") for name in ("eu", "us")]
                workers.append(OnThread(team, keys=KEYS, choosers=[stack.enter_context(each) for each in choosers]))
                stack.callback(workers[-1].stop)
            return Pair(workers)

        yield start


def test_the_curl_lines_of_the_docs_run_on_two_workers_with_no_provider_key(command, tmp_path):
    page = ROOT / "docs/decisions.md"
    served = command(blocks(page, "toml")[0], "--workers", "2").started()
    script = "\n".join(blocks(page, "sh")).replace(":8000", f":{served.port}").replace("curl", "curl --noproxy '*'")
    printed = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True, timeout=60).stdout
    *_, result, scored, chosen = json.loads(f"[{printed.replace('}{', '},{')}]")
    assert (result["text"], scored["new"], chosen["new"]) == ("42", 1, 1)
    assert served.send(CHAT, ASK).error == (400, "no_agent_fits")


def test_a_config_may_have_only_choosers_and_they_join_the_librarys_fleet(command, tmp_path):
    served = command('store = "s.db"\n[[choosers]]\nname = "eu"\nactions = ["a", "b"]\ngroup = "g"\n').started()
    assert served.send("/v1/choosers").json["data"][0]["group"] == "g"
    for _ in range(40):
        choice = served.send(f"/v1{CHOOSE}", {}).json
        served.send(f"/v1{SCORE}", {"id": choice["id"], "score": choice["action"] == "b"})
    assert served.send("/health").json["rated"] == 40
    with Chooser("us", ["a", "b"], store=tmp_path / "s.db", group="g", seed=0) as relative:
        assert relative.choose(explore=False).action == "b"


@pytest.mark.parametrize("seed", range(3))
def test_repeats_in_any_order_count_once(pair, seed):
    served, draw = pair(max_steps=2, daily_cap=100, check=lambda task, reply: 0.0), random.Random(seed)
    sent = []

    def send(path, **body):
        sent.append((path, body))
        answer = served.ok(path, **body)
        for again, same in draw.choices(sent, k=2):
            if not again.endswith("choose"):  # which would be the next step's
                served.ok(again, **same)
        return answer

    id, chosen = send("/tasks", text="Hello", task_type="t", idempotency_key="k")["id"], []
    while (state := send(f"/tasks/{id}/choose"))["next"]:
        assert served.ok(f"/tasks/{id}/choose") == state
        chosen.append((state["next"], state["probability"], 0.25))
        send(f"/tasks/{id}/report", step=state["step"], text="Hi", cost=0.25)
    assert send(f"/tasks/{id}/finish")["cost"] == 0.25 * len(chosen)
    assert [(step.action, step.probability, step.cost) for step in served.team.episode(id).steps] == chosen
    assert (served.team.health()["episodes"], served.held()) == (1, (0.25 * len(chosen), 0))


@pytest.mark.parametrize("store", ["path", "postgres"])
def test_calls_sent_at_once_count_once(request, store):
    location = request.getfixturevalue(store)  # first, so that it outlasts the gateways
    served = request.getfixturevalue("pair")(location, daily_cap=100)
    (id,) = {each.json["id"] for each in served.at_once("/tasks", text="Hi", task_type="t", idempotency_key="k")}
    for call, body in (
        ("choose", {}),
        ("report", {"step": 0, "text": "a", "cost": 0.5}),
        ("choose", {}),
        ("finish", {}),
    ):
        assert len({(each.status, each.body) for each in served.at_once(f"/tasks/{id}/{call}", **body)}) == 1
    assert (served.team.health()["episodes"], served.held()) == (1, (0.5, 0))
    (first,) = {each.json["id"] for each in served.at_once(CHOOSE, idempotency_key="k", state={"n": 1, "big": True})}
    assert sum(each.json["new"] for each in served.at_once(SCORE, id=first, reward=3, done=False)) == 1
    assert sorted(each.status for each in served.at_once(CHOOSE, after=first)) == [200, 400, 400, 400]


def test_a_client_cannot_change_what_is_settled_or_anothers(pair):
    served = pair()
    task = served.begin(idempotency_key="k")
    assert served.post("/tasks", text="Other", idempotency_key="k").error == (409, "key_reused")
    assert served.ok("/tasks", "bob", text="Other", idempotency_key="k")["id"] not in task
    assert served.post(f"{task}/report", step=0, text="a").error == (409, "not_chosen")
    assert served.post(f"{task}/choose", forced="large").status == 403
    served.ok(f"{task}/choose")
    for call, body in (("choose", {}), ("report", {"step": 0, "text": "a"}), ("finish", {"cancelled": True})):
        assert served.post(f"{task}/{call}", "bob", **body).error == (404, "task_not_found")
    for bad in ({"probability": 1}, {"cost": -1}, {"failure": "timeout"}):
        assert served.post(f"{task}/report", step=0, text="a", **bad).status == 400
    assert served.post(f"{task}/report", step=0, text="a" * 2**20).status == 413
    served.ok(f"{task}/report", step=0, text="a", cost=0.5)
    assert served.post(f"{task}/report", step=0, text="a", cost=0).error == (409, "already_reported")
    assert served.post(f"{task}/finish").error == (409, "not_ended")
    assert served.post(f"{task}/finish", returned=0).status == 403
    served.ok(f"{task}/choose")
    result = served.ok(f"{task}/finish")
    assert served.ok(f"{task}/finish", cancelled=True) == result
    assert [served.post("/feedback", key, id=result["id"], score=1).status for key in ("bob", "ann")] == [404, 200]
    id = served.ok(CHOOSE, idempotency_key="k")["id"]
    assert served.post(SCORE, "bob", id=id, score=1).status == served.post(CHOOSE, "bob", after=id).status == 404
    assert served.post("/choosers/us/feedback", id=id, score=1).status == 404
    assert served.post(SCORE, id=id, score=1, source="person").status == 403
    assert served.post(CHOOSE, idempotency_key="k", state={"new": 1}).status == 400
    assert served.post(CHOOSE, explore=True).status == served.post("/tasks", text="Hi", explore=True).status == 403
    assert served.post(CHOOSE, actions=["invented"]).status == 400
    assert served.ok(CHOOSE, actions=[2])["action"] == 2
    assert served.post("/choosers/asia/choose").error == (404, "chooser_not_found")


def test_a_check_gives_its_reason_and_a_failure_leads_to_another_agent(pair):
    served = pair(max_steps=2, check=lambda task, reply: Verdict(0, reason=f"not {task.metadata['want']}"))
    task = served.begin(metadata={"want": 42})
    assert served.ok(f"{task}/choose", "operator", forced="small")["next"] == "small"
    assert served.ok(f"{task}/report", step=0, text="41")["reason"] == "not 42"
    task = served.begin()
    first = served.ok(f"{task}/choose")["next"]
    served.ok(f"{task}/report", step=0, failure="outage")
    assert served.ok(f"{task}/choose")["next"] not in (first, None)


def test_caps_hold_across_workers_and_a_run_keeps_its_agent(pair):
    served = pair(daily_cap=3.2, max_run_cost=2.2)
    calls = [served.play(run="ticket") for _ in range(4)]
    assert [call["ended"] for call in calls] == ["max_steps"] * 3 + ["budget"]
    assert len({call["agent"] for call in calls[:3]}) == 1
    assert served.ok("/feedback", run="ticket", score=1)["new"] == 1
    task = served.begin()
    served.ok(f"{task}/choose")
    served.ok(f"{task}/report", step=0, text="a", cost=1.5)  # past its reservation, and not yet finished
    assert served.play()["ended"] == "budget"


def test_an_unreported_call_is_charged_when_cancelled_or_abandoned(pair, monkeypatch):
    served = pair(daily_cap=100)
    cancelled, abandoned = served.begin(), served.begin()
    served.ok(f"{cancelled}/choose")
    monkeypatch.setattr(open_tasks, "IDLE_SECONDS", -1000)
    monkeypatch.setattr(open_tasks, "SWEEP_SECONDS", 0)
    served.ok(f"{abandoned}/choose")
    result = served.ok(f"{cancelled}/finish", cancelled=True)
    assert (result["agent"], result["ended"], result["cost"]) == (None, "cancelled", 1)
    served.begin()
    assert served.post(f"{abandoned}/choose").status == served.post(f"{cancelled}/finish").status == 404
    assert (served.team.health()["episodes"], served.held()) == (2, (2, 0))


@pytest.mark.parametrize("store", ["path", "postgres"])
def test_only_unfinished_tasks_count_towards_the_limit(pair, monkeypatch, request, store):
    monkeypatch.setattr(open_tasks, "MAX_OPEN", 3)
    served = pair(request.getfixturevalue(store))
    for _ in range(4):
        served.play()
    keyed = served.begin(idempotency_key="k")
    answers = served.at_once("/tasks", text="Hi", task_type="sums")
    assert sorted(each.status for each in answers) == [200, 200, 429, 429]
    refused = served.post("/tasks", text="Hi", task_type="sums", idempotency_key="new")
    assert (refused.error, refused.headers["retry-after"]) == ((429, "too_many_open_tasks"), "60")
    assert served.begin(idempotency_key="k") == keyed
    assert served.ok(f"{keyed}/finish", cancelled=True) == served.ok(f"{keyed}/finish", cancelled=True)
    served.begin()


def test_abandoned_tasks_make_room_a_few_at_a_time(pair, monkeypatch):
    for name, value in {"MAX_OPEN": 5, "SWEPT_AT_ONCE": 2, "IDLE_SECONDS": -1, "SWEEP_SECONDS": 1e12}.items():
        monkeypatch.setattr(open_tasks, name, value)
    served = pair()
    for _ in range(5):
        served.begin()
    assert served.post("/tasks", text="Hi", task_type="sums").status == 429
    monkeypatch.setattr(open_tasks, "IDLE_SECONDS", 3600)
    monkeypatch.setattr(open_tasks, "SWEEP_SECONDS", 0)
    served.begin()
    assert served.team.store.count_snapshots(f"\n\n{served.team.name}", "open tasks") == 5 - 2 + 1
    for _ in range(4):
        served.begin()
    assert served.post("/tasks", text="Hi", task_type="sums").status == 429


def test_a_task_that_is_taken_up_again_while_it_waits_to_be_swept_stays(pair, monkeypatch):
    for name, value in {"SWEPT_AT_ONCE": 0, "IDLE_SECONDS": -1}.items():
        monkeypatch.setattr(open_tasks, name, value)
    served = pair()
    task, kept = served.begin(), open_tasks.OpenTasks(served.team.store, served.team.name, 600)
    assert kept.expired() == []
    for name, value in {"SWEPT_AT_ONCE": 9, "IDLE_SECONDS": 3600}.items():
        monkeypatch.setattr(open_tasks, name, value)
    served.ok(f"{task}/choose")
    assert kept.expired() == []


def test_a_call_waits_for_a_lease_and_takes_over_a_dead_workers(pair, monkeypatch):
    served = pair()
    task = served.begin()
    monkeypatch.setattr(open_tasks, "PATIENCE", 0)
    id, store = task.removeprefix("/tasks/"), served.team.store
    with open_tasks.OpenTasks(store, served.team.name, 600).leased(id):
        assert served.post(f"{task}/choose").error == (409, "busy")
    with pytest.raises(ApiError, match="in progress"), open_tasks.OpenTasks(store, served.team.name, -1).leased(id):
        chosen = served.ok(f"{task}/choose")
    assert served.ok(f"{task}/choose") == chosen


def test_a_choosers_baseline_may_look_like_a_function(tmp_path):
    config = tmp_path / "whonext.toml"
    config.write_text('[[choosers]]\nname = "a"\nactions = ["llama3:large", "x"]\nbaseline = "llama3:large"')
    with open_choosers(config) as (chooser,):
        assert chooser.config.baseline == "llama3:large"


def test_a_team_that_stores_no_text_keeps_no_open_task(pair):
    assert pair(store_text=False).post("/tasks", text="Secret").error == (403, "text_not_stored")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('[[agents]]\nname = "a"\nexternal = true\nmodel = "openai:x"', "has no model or call"),
        ('[[choosers]]\nname = "a"', "actions"),
        ('[[choosers]]\nname = "a"\nactions = ["x"]\n' * 2, "a name of its own"),
        ('[[choosers]]\nname = "a"\nactions = ["x"]\ngrop = "g"', "group"),
        ('[choosers]\nname = "a"', "double brackets"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, config, cause):
    (tmp_path / "whonext.toml").write_text(config)
    with pytest.raises(ConfigError, match=cause):
        load_team(tmp_path / "whonext.toml")
