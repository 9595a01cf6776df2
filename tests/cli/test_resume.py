import json
import signal

import pytest

from tests.fakes.provider import Turn
from whonext import Log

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
