"""What scores a file's rows, in every command that reads them."""

import pytest

from whonext import Agent, Team
from whonext.experiments.environment import Environment

AGENT = Agent("a", call=lambda task: "42", typical_cost=0.01)
FILES = [
    ("task,answer\nq,forty-two\n", 0.9),
    ("task,Ground Truth\nq,forty-two\n", 0.9),
    ("task,expected,answer\nq,41,forty-two\n", 0),
    ("task,answer,match\nq,forty-two,exact\n", 0),
]


def scorer(task, reply):
    return 0.9 if "forty-two" in task.metadata.values() else 0.5


@pytest.mark.parametrize(("content", "score"), FILES)
def test_a_scorer_outranks_only_an_answer_that_was_inferred(whonext, tmp_path, content, score):
    whonext.write("tasks.csv", content)
    whonext.write("marks.py", "def scorer(task, reply): return 0.9 if 'forty-two' in task.metadata.values() else 0.5")
    whonext.configure("echo", top='scorer = "marks:scorer"')
    done = whonext("run", "tasks.csv", "--out", "out.jsonl")
    assert f'"score": {score}' in whonext.read("out.jsonl")
    assert "can't be scored" not in done.stderr

    with Team([AGENT], scorer=scorer, store=":memory:") as team:
        assert team.benchmark(tmp_path / "tasks.csv")["agents"][0]["score"] == score

    environment = Environment([AGENT], tmp_path / "tasks.csv", None, {"scorer": scorer})
    with environment.team() as team:
        assert environment.play(team, environment.cases[0]).score == score
