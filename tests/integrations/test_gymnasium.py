import json
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from whonext.integrations.gymnasium import ID, RecordedEnv


@pytest.fixture
def outcomes(tmp_path):
    def row(kind, *results):
        cells = {
            name: {"answer": answer, "score": score, "cost": 0.125}
            for name, (answer, score) in zip("abc", results, strict=True)
        }
        return json.dumps({"task_type": kind, "prompt": f"A {kind} task", "outcomes": cells})

    file = tmp_path / "outcomes.jsonl"
    file.write_text(
        "\n".join([row("math", ("4", 1), ("4", 1), ("5", 0)), row("verse", (None, 0), (None, 0.5), (None, 1))])
    )
    return file


def test_it_passes_gymnasiums_checker_with_no_warning(outcomes):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make(ID, outcomes=str(outcomes)).unwrapped)


@pytest.mark.parametrize(
    ("row", "actions", "rewards", "returned"),
    [
        (0, [0, 1, 2], [-0.125, -0.125, 0.875], "b"),  # the majority's answer, and max_steps ends it
        (0, [0, 2, 3], [-0.125, -0.125, 0], "c"),  # with no majority, the last reply
        (1, [1, 1], [-0.125, 0.5], "b"),  # a repeat stops
        (1, [3], [0], None),
    ],
)
def test_each_call_is_paid_for_and_only_the_returned_reply_is_scored(outcomes, row, actions, rewards, returned):
    env = RecordedEnv(outcomes, answer_value=1)
    env.reset(options={"row": row})
    steps = [env.step(action) for action in actions]
    assert [reward for _, reward, *_ in steps] == rewards
    assert [ended for _, _, ended, *_ in steps] == [False] * (len(actions) - 1) + [True]
    assert steps[-1][4]["agent"] == returned
    assert all("score" not in info for *_, info in steps[:-1])


def test_the_observation_shows_who_was_asked_and_who_agrees(outcomes):
    env = RecordedEnv(outcomes)
    _, info = env.reset(options={"row": 0})
    assert info["action_mask"].tolist() == [1, 1, 1, 0]
    env.step(0)
    observation, *_, info = env.step(1)
    assert np.allclose(observation[64:], [1, 0, 1, 1, 0, 1 / 3, 1 / 3, 0, 2 / 3])
    assert info["action_mask"].tolist() == [0, 0, 1, 1]
