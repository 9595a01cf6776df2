"""Text goes when it should. Each user has a marker, which is put wherever text can enter."""

import hashlib
import json
import logging
import re
import sqlite3
import time
import zlib
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from functools import partial
from itertools import cycle
from unittest.mock import Mock

import pytest

from tests.assets import members
from tests.assets.test_kept_stores import check_learning, unpacked
from tests.benchmark import test_log_replay as replays
from tests.fakes.mcp_server import entry
from tests.fakes.provider import Turn
from tests.postgres import execute
from tests.rollouts.writers import GOOD, App, looping
from tests.server.gateways import CHAT, OnThread, gpt
from tests.server.responding import RESPONSES
from tests.stage import Clock, agent
from whonext import (
    Agent,
    Chooser,
    InputError,
    Log,
    Reply,
    StoreError,
    TaskFailed,
    Team,
    ToolCall,
    ToolRanker,
    Verdict,
    copy_store,
    forget,
    prune,
)
from whonext.core.episode import unit_of
from whonext.core.records import Episode, Shadow
from whonext.execution.panel import Panel
from whonext.learning import erasing, tailer
from whonext.server import open_tasks
from whonext.server.mcp.chain import Chain
from whonext.store import open_store, sqlite
from whonext.store.copy import TABLES

ADA, BOB = "xyzzyada", "xyzzybob"
MARKER = re.compile("xyzzy(?:ada|bob)")
MESSAGES = "/v1/messages"
FAR = 100 * 86_400


@pytest.fixture(params=["path", "postgres"])
def place(request, monkeypatch):
    monkeypatch.setattr(tailer, "SNAPSHOT_EVERY", 4)
    monkeypatch.setattr(erasing, "EPISODES_AT_ONCE", 7)
    return request.getfixturevalue(request.param)


@pytest.fixture
def on_disk(place, request):
    """Gives the markers that the database's cells and files hold, after a vacuum."""

    def files():
        if not isinstance(place, str):
            with closing(sqlite3.connect(place)) as database:
                database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            return place.parent.glob(f"{place.name}*")
        execute(place, "VACUUM FULL log, snapshots, folds")
        execute(place, "CHECKPOINT")
        ((folder,),) = execute(place, "SELECT oid FROM pg_database WHERE datname = current_database()")
        return (request.getfixturevalue("postgres_server")._folder / "data" / "base" / str(folder)).iterdir()

    return lambda: in_cells(place) | in_files(files())


def in_files(files):
    return {found for file in files for found in MARKER.findall(file.read_bytes().decode("latin-1"))}


def cells(place):
    with closing(open_store(place)) as store:
        rows = [row for table in TABLES for row in store.database.read(f"SELECT * FROM {table.name}")]
    for cell in (cell for row in rows for cell in row):
        data = cell if isinstance(cell, bytes) else str(cell).encode()
        with suppress(zlib.error):
            data = zlib.decompress(data)
        yield data.decode("latin-1")


def in_cells(place):
    return {found for cell in cells(place) for found in MARKER.findall(cell)}


def marker_in(data):
    return MARKER.search(str(data))[0]


def everything(place):
    with closing(open_store(place)) as store:
        scopes = {config.scope for config in store.configs()}
        return {at: each for scope in scopes for at, each in store.read(scope, 0, 10**9)}


def books(place):
    """What every member has spent, scored and learned, when read from the log alone."""
    found = {}
    with closing(open_store(place)) as store:
        names = [config.member for config in store.configs()]
        store.database.write("DELETE FROM snapshots WHERE learner NOT LIKE ?", "% tasks")
    for name in names:
        with Log(place, name=name) as log:
            health = log.health()
            found[name] = [health[key] for key in ("episodes", "spent", "rated", "mean_score")], log.policy.save()
    return found


class World:
    """Members of every kind on one store, which all keep running."""

    def __init__(self, place, fake, stack):
        def writer(name):
            def call(task):
                if "fail" in task.text:
                    raise RuntimeError(f"{task.text} is too hard, with {task.metadata}")
                return Reply(f"{name} on {task.text}", answer=f"{name} {marker_in(task.text)}", cost=0.01)

            return Agent(name, call=call)

        def verdict(task, reply):
            return Verdict(0.75, reason=f"It says {reply.text}", cost=0.001)

        def respond(request):
            marker = marker_in(request.body)
            if "refuse" in request.prompt:
                return Turn(status=400, error=f"Can't read {request.prompt}")
            if request.body.get("tools") and request.body["messages"][-1]["role"] != "tool":
                return Turn("", [(request.body["tools"][-1]["function"]["name"], {"about": marker})])
            return Turn(f"A reply of some length, from {request.model}, that is all about {marker}.")

        fake.respond, enter, self.last = respond, stack.enter_context, {}
        self.team = enter(Team([writer("a"), writer("b")], store=place, name="desk", check=verdict, judge=verdict))
        servers = {"s": entry("--tools", json.dumps({name: f"Do {name}." for name in ("mail", "pay", "file")}))}
        self.helper = enter(Team([gpt(fake, mcp=servers, max_tools=1)], store=place, name="helper", seed=0))
        self.ranker = enter(ToolRanker(members.TOOLS, store=place, store_arguments=True))
        self.chooser = enter(Chooser("eu", ["quick", "deep"], store=place))
        self.gateway = OnThread(Team([gpt(fake)], store=place, name="gateway", max_steps=1))
        stack.callback(self.gateway.stop)
        self.app = App(dict.fromkeys(("large", "small")), offers_tools=True, store=place, clock=time.time)
        stack.callback(self.app.team.close)

    def post(self, path, body, status=200, **headers):
        answer = self.gateway.send(path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        assert answer.status == status, answer.body
        return answer.body if body.get("stream") else answer.json

    def visit(self, user):
        for use in (self.library, self.chat, self.responses, self.messages, self.tasks, self.tools, self.shadowed):
            use(user)
        for member in (self.team, self.ranker, self.chooser, self.gateway.team, self.app.team):
            member.releases.snapshots.take()

    def library(self, user):
        given = {"user": user, "metadata": {"note": user}}
        self.team.feedback(self.team.run(f"Help {user}", **given).id, 0.5)
        self.team.run(f"Add for {user}", "sums", expected=user, example=user, **given)
        with pytest.raises(TaskFailed):
            self.team.run(f"fail for {user}", **given)
        self.team.run(f"Begin for {user}, with no name", run=f"ticket of {user}")
        self.team.run(f"Go on for {user}", run=f"ticket of {user}", **given)
        self.team.feedback(run=f"ticket of {user}", score=1)
        progress = self.team.choose(self.team.begin(f"Step for {user}", **given))
        self.team.finish(self.team.report(progress, f"Done for {user}"))
        self.team.flush()
        first = self.chooser.choose({"size": "large"}, user=user)
        self.chooser.feedback(self.chooser.choose({"size": "small"}, after=first.id).id, 1)

    def chat(self, user):
        def ask(*messages, status=200, headers=None, **more):
            body = {"model": "whonext", "messages": messages, "metadata": {"note": user}, **more}
            return self.post(CHAT, body, status, **headers or {})

        def said(text):
            return {"role": "user", "content": f"{text}, says {user}"}

        ask(said("By field"), user=user, stream=True)
        ask(said("By safety"), safety_identifier=user)
        ask(said("By header"), headers={"x_whonext_user": user})
        ask(said("By both"), user=user, headers={"x_whonext_user": f"conversation of {user}"})
        ask(said("Please refuse"), user=user, status=400)
        ask(said("Session"), user=user, headers={"x_claude_code_session_id": user})
        ask(said("Its title, with no name"), headers={"x_claude_code_session_id": user})
        reply = ask(said("First turn, with no name"))["choices"][0]["message"]
        turns = [said("First turn, with no name"), reply, said("Second")]
        ask(*turns, ask(*turns, user=user)["choices"][0]["message"], said("Third, with no name"))
        for number in range(31):  # which makes a site of this user's own words
            ask({"role": "system", "content": f"{user} wants short replies, always."}, said(number * "So "), user=user)

    def responses(self, user):
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{user}"}
        content = [{"type": "input_text", "text": f"Look, says {user}"}, image]
        offered = {"model": "whonext", "tools": [{"type": "function", "name": "look", "parameters": {}}]}
        first = self.post(RESPONSES, {**offered, "input": [{"role": "user", "content": content}], "user": user})
        result = {"type": "function_call_output", "call_id": first["output"][0]["call_id"], "output": f"result {user}"}
        more = {"previous_response_id": first["id"], "instructions": f"Serve {user}"}
        self.last[user] = self.post(RESPONSES, {**offered, **more, "input": [result]})["id"]

    def messages(self, user):
        body = {"model": "whonext", "max_tokens": 99, "messages": [{"role": "user", "content": f"Hi from {user}"}]}
        for name in (user, json.dumps({"device_id": "d" * 64, "account_uuid": user, "session_id": "s"})):
            self.post(MESSAGES, body | {"metadata": {"user_id": name}})

    def tasks(self, user):
        for calls in range(4):
            begun = {"text": f"A task of {user}", "user": user, "metadata": {"note": user}, "run": f"{user} {calls}"}
            id = self.post("/v1/tasks", begun)["id"]
            report = {"step": 0, "text": f"For {user}", "answer": user, "cost": 0.5}
            for step, body in [("choose", {}), ("report", report), ("finish", {"cancelled": False})][:calls]:
                if step == "finish":
                    self.post(f"/v1/tasks/{id}/choose", {})
                self.post(f"/v1/tasks/{id}/{step}", body)

    def tools(self, user):
        self.helper.run(f"Pay the bill of {user}", user=user)
        ranking = self.ranker.rank(f"Mail {user}", [ToolCall("find_file", {user: user})], user=user)
        self.ranker.feedback(ranking.id, ToolCall("send_email", {"to": user}))

    def shadowed(self, user):
        def call(name, number, results):
            return f"{user} {name if results else ''}"

        self.app.writers |= dict.fromkeys(self.app.writers, looping(arguments=call))
        for number in range(25):
            self.app.finish([{"role": "user", "content": f"For {user}, see to case {number}"}], user=user)


@pytest.fixture
def world(place, fake):
    with ExitStack() as stack:
        made = World(place, fake, stack)
        made.visit(ADA)
        made.visit(BOB)
        if isinstance(place, str):
            execute(place, "ANALYZE")
        yield made


def test_forget_removes_one_users_text_and_nothing_else(world, place, on_disk, monkeypatch):
    before, had = everything(place), books(place)
    theirs = [each for each in before.values() if ADA in str(each)]
    assert {each.member for each in theirs} >= {"desk", "gateway", "default", "tools"}
    assert len({each.member for each in theirs}) == 6  # with the helper, and the ranker of its tools
    assert any(each.messages and ADA in str(each.calls) for each in theirs if isinstance(each, Shadow))
    assert ADA in str(world.app.team.review(500))

    forgotten = forget(place, ADA)
    if not isinstance(place, str):  # with no vacuum
        assert in_files(place.parent.glob(f"{place.name}*")) == {BOB}
    assert on_disk() == {BOB}
    after = everything(place)
    erased = {each.id for each in after.values() if isinstance(each, Episode) and each.erased}
    assert all(after[at] == each for at, each in before.items() if getattr(each, "id", None) not in erased)
    assert not [each for each in before.values() if BOB in str(each) and each.id in erased]
    assert (forgotten.tasks, forgotten.earlier, books(place)) == (len(erased) + 3, 0, had)
    assert forget(place, ADA)[:2] == (0, 0)

    # The members run on, take more snapshots, and log the open tasks with their costs.
    offered = world.app.team.review(500)
    assert ADA not in str(offered)
    gone = world.post(RESPONSES, {"model": "whonext", "input": "And?", "previous_response_id": world.last[ADA]}, 400)
    assert "was removed" in gone["error"]["message"]
    spent = world.gateway.team.health()["spent"]
    monkeypatch.setattr(open_tasks, "SWEEP_SECONDS", 0)
    world.post("/v1/tasks", {"text": "Another"})
    assert world.gateway.team.health()["spent"] == pytest.approx(spent + 0.5, abs=0.01)
    world.library(f"{BOB} again")
    world.responses(BOB)
    world.shadowed(BOB)
    assert on_disk() == {BOB}


def test_a_prune_removes_all_text(world, place, on_disk):
    world.team.benchmark([{"text": f"A row of {ADA}", "expected": ADA}])
    chain = Chain(world.ranker)  # the proxy's, which knows no user
    chain.find(f"Mail {BOB}", 2)
    chain.called(ToolCall("send_email", {"to": BOB}))
    chain.finish(True)
    world.responses(ADA)  # the log's last entry is never removed
    had, sites = books(place), [site["name"] for site in world.gateway.team.sites()]
    assert in_cells(place) == {ADA, BOB}

    prune(place, timedelta(days=90), clock=lambda: time.time() + FAR)
    assert (on_disk(), books(place)) == (set(), had)
    assert [site["name"] for site in world.gateway.team.sites()] == sites
    progress = partial(world.gateway.team.begin, "New", "work")
    for _ in range(8):  # so that a running member takes a snapshot
        world.gateway.team.finish(world.gateway.team.report(world.gateway.team.choose(progress()), "Done"))
    assert in_cells(place) == set()


def test_a_prune_takes_the_text_of_an_old_episode_that_a_new_score_keeps_and_leaves_new_text(path):
    clock = Clock()
    with Team([agent("a")], store=path, clock=clock) as team:
        old = team.run(ADA, "work").id
        clock.now += FAR
        team.run(BOB, "work")
        team.feedback(old, 1)
        prune(path, timedelta(days=90), clock=clock)
        assert (in_cells(path), team.explain(old)["score"]) == ({BOB}, 1)


def test_a_prune_leaves_an_open_task_that_is_in_use(path, fake):
    served = OnThread(Team([gpt(fake)], store=path))
    try:
        id = served.send("/v1/tasks", {"text": ADA}).json["id"]
        prune(path, timedelta(minutes=10))
        assert served.send(f"/v1/tasks/{id}/choose", {}).status == 200
        prune(path, timedelta(minutes=10), clock=lambda: time.time() + 700)
        assert (served.send(f"/v1/tasks/{id}/choose", {}).error, in_cells(path)) == ((404, "task_not_found"), set())
    finally:
        served.stop()


def test_text_that_comes_late_for_a_forgotten_task_is_not_kept(path, monkeypatch):
    app = App({"large": GOOD, "small": GOOD}, store=path)
    app.play(40)
    log, waiting = Panel.log, len(app.team.review(500))
    with monkeypatch.context() as patch:
        patch.setattr(Panel, "log", lambda *given, **more: (forget(path, ADA, clock=app.clock), log(*given, **more)))
        id = app.send([{"role": "user", "content": f"For {ADA}, case 99"}], user=ADA).id
    assert [each.messages for _, each in app.team.store.about(id) if isinstance(each, Shadow)] == [""]
    with ToolRanker(members.TOOLS, store=path, store_arguments=True) as ranker:
        ranking = ranker.rank(f"Mail {ADA}", user=ADA)
        forget(path, ADA)
        assert ranker.feedback(ranking.id, ToolCall("send_email", {"to": ADA}))
    assert (in_cells(path), len(app.team.review(500))) == (set(), waiting)


@pytest.mark.parametrize("theirs", [2, 30])
def test_a_proof_goes_on_without_the_pairs_that_nobody_can_rate(path, theirs):
    app = App({"large": GOOD, "small": GOOD}, store=path)
    app.play(200, until=lambda: app.team.review(1), user=ADA)
    app.play(theirs - 1, user=ADA)
    app.play(5, user=BOB)
    erased = {item.id for item in app.team.review(500) if app.team.episode(item.id).users == (unit_of(ADA),)}
    forget(path, ADA, clock=app.clock)
    app.play(2, user=BOB)
    assert erased
    assert app.team.review(1), "what was forgotten stands in the way"
    assert app.evidence["paired"]["waiting"] == len(app.team.review(500))
    app.play(600, rate=1, until=lambda: app.share)
    assert app.share


def test_forgetting_takes_no_traffic_from_a_proven_plan(path):
    app = App({"large": GOOD, "small": GOOD}, store=path, rollout={"margins": [0.1, 0.01]})
    app.play(600, rate=1, until=lambda: app.share, user=ADA)
    app.play(400, until=lambda: app.evidence["paired"]["waiting"] > 10, user=ADA)
    share = app.share
    forget(path, ADA, clock=app.clock)
    app.play(3)
    assert (app.share, app.cause) == (share, "unratable")


@pytest.mark.parametrize(("users", "has_words"), [([ADA], False), ([ADA, None], False), ([ADA, BOB], True)])
def test_a_site_is_named_in_words_only_if_they_are_not_one_users(users, has_words):
    with Team([agent("a")], store=":memory:") as team:
        for number in range(40):
            text = f"Translate this letter into Finnish for me:\n{'very ' * number}good"
            site = team.run(text, user=users[number % len(users)]).site
    assert site.startswith("translate-" if has_words else "site-")


def test_a_forget_that_was_cut_short_is_finished_by_the_next(path, fake, monkeypatch):
    served, previous = OnThread(Team([gpt(fake)], store=path)), {}
    for turn in range(6):  # the user is named only in the last, and only the transcripts link the turns
        body = {"model": "gpt", "input": f"{ADA} {turn}", **previous, **({"user": ADA} if turn == 5 else {})}
        previous = {"previous_response_id": served.send(RESPONSES, body).json["id"]}
    served.stop()
    monkeypatch.setattr(erasing, "EPISODES_AT_ONCE", 2)
    with monkeypatch.context() as patch:
        patch.setattr(erasing, "time", Mock(**{"sleep.side_effect": KeyboardInterrupt}))
        with pytest.raises(KeyboardInterrupt):
            forget(path, ADA)
    assert (forget(path, ADA).tasks, in_cells(path)) == (4, set())


def test_two_users_who_begin_in_the_same_words_are_kept_apart(path, fake):
    served, hello = OnThread(Team([gpt(fake)], store=path)), {"role": "user", "content": "Hello"}
    replies = [served.send(RESPONSES, {"model": "whonext", "input": [hello], "user": x}).json for x in (BOB, ADA)]
    items = [hello, *replies[0]["output"], {"role": "user", "content": f"I am {BOB}"}]
    second = served.send(RESPONSES, {"model": "whonext", "input": items, "user": BOB}).json
    assert forget(path, ADA).tasks == 1
    served.send(RESPONSES, {"model": "whonext", "input": "Who?", "previous_response_id": second["id"]})
    served.stop()
    assert [each["content"] for each in fake.requests[-1].body["messages"]][::2] == ["Hello", f"I am {BOB}", "Who?"]


def with_a_run(body):
    first = {"member": "desk", "time": 0, "id": "i", "context": {}, "steps": [], "returned": None}
    first["transcript"], step = {"items": ADA}, {"action": "small", "probability": 1, "offered": [], "reason": ADA}
    thread = {"first": first, "steps": [step], "attempt": "r", "agent": "small"}
    run = {"id": "r", "first": first, "position": 1, "latest": "i", "time": 2e9, "threads": {"": thread}}
    saved = json.loads(zlib.decompress(body))
    saved["tallies"]["desk"]["runs"]["latest"]["key"] = run
    return zlib.compress(json.dumps(saved).encode())


@pytest.mark.parametrize("kept", ["format-1", "format-2"])
def test_a_store_of_an_earlier_release_forgets(kept, place, tmp_path, on_disk):
    """Its episodes name their user only as a unit, and the snapshots of format 2 have the first turn of each run."""
    expected, long_name = unpacked(kept, old := tmp_path / "old.db"), 70 * "n"
    with closing(sqlite3.connect(old)) as database, database:
        latest = "SELECT position FROM log WHERE kind = 'episode' AND scope = 'desk' ORDER BY position DESC LIMIT 1"
        for offset, user in enumerate((ADA, hashlib.sha256(long_name.encode()).hexdigest())):
            edit = "body = json_set(body, '$.text', ?, '$.unit', ?)"
            database.execute(
                f"UPDATE log SET {edit} WHERE position = ({latest} OFFSET ?)", (ADA, unit_of(user), offset)
            )
        if kept == "format-2":
            database.create_function("with_a_run", 1, with_a_run)
            database.execute("UPDATE folds SET body = with_a_run(body) WHERE scope = 'desk'")
    copy_store(old, place)
    with Log(place, name="desk") as running:
        learned = running._journal.replica.peek()
        assert (forget(place, ADA).tasks, forget(place, long_name).tasks, on_disk()) == (1, 1, set())
        assert ADA.encode() not in zlib.decompress(learned.save().result())
        assert running.health()["spent"] == pytest.approx(expected["records"]["desk"]["totals"]["spent"])
    check_learning(place, expected, "desk")


def test_a_replayed_log_forgets_the_users_that_its_requests_name(fake, tmp_path):
    app = replays.App(fake, tmp_path)
    logged = [*replays.records(replays.WRITE, 80)]
    for record, user in zip(logged, cycle((ADA, BOB))):
        record["request"]["user"] = user
        record["request"]["messages"][-1]["content"] += f" {user}"
    app.write(logged)
    app.benchmark()
    assert in_cells(app.store) == {ADA, BOB}
    forget(app.store, ADA)
    with Log(app.store) as log:
        assert (in_cells(app.store), [marker_in(item) for item in log.review(5)]) == ({BOB}, [BOB] * 5)


def test_a_reader_that_holds_the_old_pages_is_reported(path, monkeypatch, caplog):
    monkeypatch.setattr(sqlite, "CHECKPOINT_TRIES", 2)
    with Team([agent("a")], store=path) as team, closing(sqlite3.connect(path)) as backup:
        team.run(ADA, user=ADA)
        backup.execute("BEGIN").execute("SELECT * FROM log").fetchall()
        with caplog.at_level(logging.WARNING):
            assert forget(path, ADA).tasks == 1
        assert "still hold copies" in caplog.text
        backup.rollback()
        forget(path, ADA)
        assert in_files(path.parent.iterdir()) == set()


def test_a_name_and_a_store_are_needed(path):
    with pytest.raises(StoreError, match="no store"):
        forget(path, ADA)
    for blank in ("", " ", None):
        with pytest.raises(InputError, match="user must be"):
            forget(path, blank)
