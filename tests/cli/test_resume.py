import json
import signal
import threading

import pytest

from tests.cli.conftest import AGENTS
from tests.fakes.provider import Turn
from whonext import Agent, Log, Team
from whonext.cli import run_file
from whonext.cli.resume import plan
from whonext.core.errors import StoreError
from whonext.datasets.tasks import TaskRow, example_of, given_tasks
from whonext.experiments.records import Case

TASKS = [f"t{n}" for n in range(6)]


@pytest.fixture
def midway(whonext, fake):
    """A run of six tasks, two at a time, with two done and two in flight."""
    fake.respond = lambda request: Turn(request.prompt, hold=request.prompt in TASKS[2:])
    model = f'model = "openai:m"\nbase_url = "{fake.openai_url}"\nprice = {{ input = 1, output = 1 }}'
    whonext.write("whonext.toml", f'[[agents]]\nname = "m"\n{model}')
    whonext.write("tasks.csv", "\n".join(["task", *TASKS]))
    process = whonext.start("run", "tasks.csv", "-j", "2", "-o", "out.jsonl")
    fake.wait_for(lambda: len(fake.requests) == 4)
    return process


def resume(whonext, fake, *options):
    """The tasks that were paid for this time."""
    fake.release()
    before = len(fake.requests)
    done = whonext("run", "tasks.csv", "-o", "out.jsonl", *options)
    paid = sorted(request.prompt for request in fake.requests[before:])
    assert f"{len(TASKS) - len(paid)} skipped" in done.stderr
    assert [json.loads(line)["text"] for line in whonext.read("out.jsonl").splitlines()] == TASKS
    return paid


def test_a_killed_run_resumes_without_paying_for_what_was_done(whonext, fake, midway):
    midway.kill()
    midway.wait()
    assert resume(whonext, fake) == TASKS[2:]


def test_ctrl_c_lets_the_calls_in_flight_finish(whonext, fake, midway):
    midway.send_signal(signal.SIGINT)
    assert "Ctrl-C again" in midway.stderr.readline()
    fake.release()
    assert midway.wait() == 130
    assert resume(whonext, fake, "--again") == TASKS[4:]


def test_a_second_ctrl_c_cancels_them_and_logs_it(whonext, fake, midway):
    midway.send_signal(signal.SIGINT)
    midway.stderr.readline()
    midway.send_signal(signal.SIGINT)
    assert midway.wait() == 130
    with Log(whonext.folder / "whonext.db") as log:
        assert log.health()["unanswered"] == 2
    assert resume(whonext, fake) == TASKS[2:]


def test_an_edited_and_sorted_file_reuses_only_the_rows_that_are_the_same(whonext):
    whonext.write("tasks.csv", "id,task\n1,a\n2,b\n,c\n,c\n")
    whonext("run", "tasks.csv")
    whonext.write("tasks.csv", "id,task\n,c\n2,changed\n,c\n1,a\n,c\n")
    records = whonext.records("run", "tasks.csv")
    assert [record["text"] for record in records] == ["c", "changed", "c", "a", "c"]
    assert [record["skipped"] for record in records] == [True, False, True, True, False]
    assert len({record["id"] for record in records}) == 5


def test_again_runs_a_finished_file_and_later_runs_see_the_new_results(whonext):
    whonext.write("tasks.csv", "task\na\n")
    first, again, last = (whonext.json("run", "tasks.csv", *options)["id"] for options in ([], ["--again"], []))
    assert first != again == last
    assert len(whonext.calls) == 2


@pytest.mark.parametrize(("side_effects", "calls", "status"), [("false", 3, 0), ("true", 2, 1)])
def test_a_failed_task_is_tried_again_unless_it_may_have_acted(whonext, side_effects, calls, status):
    whonext.configure("echo", each=f"side_effects = {side_effects}")
    whonext.write("tasks.csv", "task\nfail\nb\n")
    failed, answered = whonext.records("run", "tasks.csv", status=1)
    assert "not today" in failed["error"]
    assert answered["text"] == "b"
    whonext.write("mended", "")
    whonext("run", "tasks.csv", status=status)
    assert len(whonext.calls) == calls


def test_where_the_log_keeps_no_text_resuming_keeps_the_replies_in_the_output(whonext):
    whonext.configure("echo", top="store_text = false")
    for tasks in ("task\na\n", "task\na\nb\n"):
        whonext.write("tasks.csv", tasks)
        whonext("run", "tasks.csv", "-o", "out.jsonl")
    assert [json.loads(line)["text"] for line in whonext.read("out.jsonl").splitlines()] == ["a", "b"]


@pytest.mark.parametrize("again", [[], ["--again"]])
def test_after_a_kill_side_effects_are_named_and_repeated_only_on_request(whonext, again):
    dying = "import os\ndef send(task):\n    record('send', task)\n    if os.path.exists('die'):\n"
    whonext.write("agents.py", f"{AGENTS}{dying}        os.kill(os.getpid(), 9)\n    return 'sent'\n")
    whonext.configure("send", each="side_effects = true")
    whonext.write("tasks.csv", "task\nrefund\n")
    if again:
        whonext("run", "tasks.csv")
    whonext.write("die", "")
    whonext("run", "tasks.csv", *again, status=-9)
    (whonext.folder / "die").unlink()
    told = whonext("run", "tasks.csv", *again, status=1).stderr
    assert "line 2" in told
    assert "'refund'" in told
    assert len(whonext.calls) == 1 + len(again)
    whonext("run", "tasks.csv", "--repeat-side-effects")
    assert whonext.json("run", "tasks.csv")["text"] == "sent"
    assert len(whonext.calls) == 2 + len(again)


def tasks_of(count, **fields):
    return [TaskRow(line, f"t{line}", **fields) for line in range(count)]


def run_here(team, tasks, out=None):
    running = run_file.FileRun(team, plan(team, "f", tasks, agent=None, again=False, repeat=False), None, 1)
    running.run(out, as_json=True, stores_text=True)
    return running.totals


@pytest.mark.parametrize("side_effects", [False, True])
@pytest.mark.parametrize("lasting", [False, True])
def test_nothing_is_paid_for_while_the_store_fails(tmp_path, monkeypatch, side_effects, lasting):
    calls, down = [], threading.Event()

    def call(task):
        calls.append((task.text, down.is_set()))
        if task.text == "t1":
            down.set()
            if not lasting:
                threading.Timer(0.3, down.clear).start()
        return "ok"

    with Team([Agent("a", call=call, side_effects=side_effects)], store=tmp_path / "log.db") as team:
        store = team._journal.store
        append = store.append

        def failing(*entries, **options):
            if down.is_set():
                raise StoreError("the disk is full")
            return append(*entries, **options)

        monkeypatch.setattr(store, "append", failing)
        if lasting:
            monkeypatch.setattr(run_file, "STORE_PATIENCE", 0.1)
            with pytest.raises(StoreError, match="can't be stored"):
                run_here(team, tasks_of(4), tmp_path / "out.csv")
            down.clear()
            team.flush()
        assert run_here(team, tasks_of(4), tmp_path / "out.csv").left == 0
    assert calls == [(f"t{n}", False) for n in range(4)]


def test_a_run_stops_when_its_output_fails_and_resumes_from_the_log(tmp_path):
    calls, out = [], tmp_path / "out.jsonl"

    def call(task):
        calls.append(task.text)
        if task.text == "t1":
            out.unlink()
            out.mkdir()
        return task.text

    with Team([Agent("a", call=call)], store=":memory:") as team:
        with pytest.raises(IsADirectoryError):
            run_here(team, tasks_of(4), out)
        assert len(calls) == 2
        out.rmdir()
        run_here(team, tasks_of(4), out)
    assert [json.loads(line)["text"] for line in out.read_text().splitlines()] == calls == TASKS[:4]


def test_resuming_reads_a_finished_task_once(monkeypatch):
    with Team([Agent("a", call=lambda task: "1")], store=":memory:") as team:
        run_here(team, tasks := tasks_of(3, expected=1))
        read, about = [], team._journal.store.about
        monkeypatch.setattr(team._journal.store, "about", lambda *ids: read.extend(ids) or about(*ids))
        jobs = plan(team, "f", tasks, agent=None, again=False, repeat=False)
        assert [read.count(job.id) for job in jobs] == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "text", "id"),
    [
        ("b.csv", "question,Answer\na,42\n", "fe180bc4327ed413608d-1-1"),
        ("a.csv", "task,expected,x\na,42,1\n", "467ab2a0e625bc92f590-1-1"),
    ],
)
def test_a_row_keeps_the_id_that_existing_stores_have_for_it(whonext, name, text, id):
    whonext.write(name, text)
    assert whonext.json("run", name)["id"] == id


def test_stored_keys_never_change():
    """Or work that was done before an upgrade would be paid for, and learned from, again."""
    said = [{"role": "system", "content": "Hi"}, {"role": "user", "content": "6 × 7?"}]
    assert example_of(given_tasks([{"messages": said, "expected": 42}])[0]) == "899dc58e648825eca6fe"
    assert Case.of("6 × 7?", "math", 42, None, {"b": 1, "a": 2}).key == "5d59d6e1e9421bba58c0"
