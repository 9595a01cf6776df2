import json
import tomllib

BOSS = "def boss(task):\n    print('chatter')\n    return None if task.history else 'echo'\n"
OWN = "max_steps = 2\nanswer_value = 0.5"
QUICK = ("--set", "imitate.width=8", "--set", "imitate.epochs=3", "--episodes", "32")


def test_one_command_runs_every_step_and_remembers_its_options(whonext):
    whonext.configure("echo", "other", top=OWN, each="max_cost = 0.001")
    whonext.write("boss.py", BOSS)
    whonext.write("tasks.csv", "task,expected\n" + "".join(f"word {n},word {n}\n" for n in range(60)))
    start = ("experiment", "trial", "--supervisor", "boss:boss", "--tasks", "tasks.csv", *QUICK)
    assert "--improve-limit" in whonext.error(*start)
    assert whonext.calls == []

    shown = whonext(*start, "--improve-limit", "1").stdout
    assert "Not yet shown to be safe" in shown
    assert "chatter" not in shown
    calls = whonext.calls
    report = whonext.json("experiment", "trial", "--step", "compare")
    assert (report, whonext.calls) == (json.loads(whonext.read("trial/report.json")), calls)
    assert whonext.json("experiment", "trial", "--step", "teach") == {"teach": report["collection"]["traces"]}

    advice = shown[shown.index("policy = ") :]
    assert tomllib.loads(advice)["baseline"] == "echo"
    whonext.configure("echo", "other", top=f"{advice}\n{OWN}")
    assert whonext("run", "hello").stdout


def test_a_mistake_is_one_line_and_leaves_no_folder(whonext):
    whonext.write("tasks.csv", "task\nhello\n")
    assert "needs --supervisor" in whonext.error("experiment", "trial")
    assert "no module 'nobody'" in whonext.error(
        "experiment", "trial", "--tasks", "tasks.csv", "--supervisor", "nobody:f"
    )
    assert not (whonext.folder / "trial").exists()


def test_a_daily_cap_is_passed_only_with_leave_and_the_supervisor_stays(whonext):
    whonext.configure("echo", top="daily_cap = 0.002", each="max_cost = 0.001")
    whonext.write("chief.py", f"{BOSS}\nalias = boss\n")
    whonext.write("tasks.csv", "task,expected\n" + "".join(f"word {n},word {n}\n" for n in range(8)))
    start = ("experiment", "trial", "--tasks", "tasks.csv", "--step", "collect", "--supervisor")
    assert "--outside-daily-cap" in whonext.error(*start, "chief:boss")
    assert whonext.calls == []
    assert whonext.json(*start, "chief:boss", "--outside-daily-cap")["collect"]["traces"]
    assert "--outside-daily-cap" in whonext.error("experiment", "trial", "--step", "compare")
    assert "change of --supervisor" in whonext.error(*start, "chief:alias", "--outside-daily-cap")
