import csv
import io

import pytest

from tests.fakes.provider import Turn


def test_stdout_has_the_reply_and_nothing_else(whonext):
    done = whonext("run", stdin="from a pipe\n")
    assert done.stdout == "from a pipe\n"
    assert "echo, $0.001, id " in done.stderr


def test_an_expected_number_scores_a_sentence(whonext):
    assert whonext.json("run", "It is 42.0", "--expected", "42")["score"] == 1


def test_a_reply_can_neither_style_nor_steer_the_terminal(whonext):
    whonext.write("tasks.jsonl", '{"task": "[bold]a[/x] \\u001b[2J", "type": "[/red]"}')
    listing = whonext("run", "tasks.jsonl").stdout
    for shown in (listing, whonext("explain", listing.split()[5]).stdout):
        assert "[bold]a[/x] \\x1b[2J" in shown
    assert "[/red], 1 task" in whonext("status").stdout


@pytest.mark.parametrize("name", ["taks.csv", "my tasks.jsonl", "./some where/far off/in a/tasks.csv"])
def test_a_mistyped_file_name_is_not_sent_as_a_task(whonext, name):
    assert f"there is no file {name}" in whonext.error("run", name)
    assert whonext.calls == []


def test_a_task_may_look_like_a_file(whonext):
    assert whonext.json("run", "How do I read data.csv")["text"] == "How do I read data.csv"
    assert whonext.json("run", "--literal", "agents.py")["text"] == "agents.py"


def test_a_bad_last_row_stops_the_file_before_the_first_call(whonext):
    whonext.write("tasks.csv", "task,expected,match\na,1,\nb,many,numeric\n")
    assert "tasks.csv, line 3: a numeric match needs a number" in whonext.error("run", "tasks.csv")
    assert whonext.calls == []


def test_tasks_run_at_once_and_come_out_in_the_files_order(whonext, fake):
    fake.respond = lambda request: Turn(request.prompt, hold=True, delay=0.1 if request.prompt == "t0" else 0)
    model = f'model = "openai:m"\nbase_url = "{fake.openai_url}"\nprice = {{ input = 1, output = 1 }}'
    whonext.write("whonext.toml", f'[[agents]]\nname = "m"\n{model}')
    whonext.write("tasks.csv", "task\n" + "".join(f"t{n}\n" for n in range(6)))
    process = whonext.start("run", "tasks.csv", "-j", "3")
    fake.wait_for(lambda: fake.in_flight == 3)
    fake.release()
    assert process.communicate()[0].splitlines()[1::2] == [f"  t{n}" for n in range(6)]
    assert fake.most_in_flight == 3


def test_csv_output_holds_no_formulas(whonext):
    whonext.write("tasks.csv", "id,task\na,=1+1\nb,@SUM(A1)\nc,-5\n")
    assert whonext.json("run", "tasks.csv", "-o", "out.csv")["ran"] == 3
    rows = csv.DictReader(io.StringIO(whonext.read("out.csv")))
    assert {row["task_id"]: row["text"] for row in rows} == {"a": "'=1+1", "b": "'@SUM(A1)", "c": "-5"}


def test_the_output_is_never_the_input(whonext):
    whonext.write("tasks.csv", "task\na\n")
    (whonext.folder / "link.csv").symlink_to("tasks.csv")
    assert "would overwrite" in whonext.error("run", "tasks.csv", "-o", "link.csv")
    assert whonext.read("tasks.csv") == "task\na\n"


def test_an_output_that_cannot_be_written_costs_nothing(whonext):
    whonext.write("tasks.csv", "task\na\n")
    assert "nowhere/out.csv" in whonext.error("run", "tasks.csv", "-o", "nowhere/out.csv")
    assert whonext.calls == []


def test_the_judge_finishes_before_the_command_exits(whonext):
    whonext.write("judging.py", "import time\ndef slow(task, reply):\n    time.sleep(0.2)\n    return 1\n")
    whonext.configure("echo", top='judge = "judging:slow"')
    whonext("run", "a", "--expected", "a")
    assert "the judge gave the same verdict on 100%" in " ".join(whonext("status").stdout.split())
