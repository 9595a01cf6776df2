import json

import pytest


@pytest.fixture(autouse=True)
def _outcomes(whonext):
    outcomes = {"dear": {"score": 1, "cost": 0.01}, "cheap": {"score": 0.8, "cost": 0.001}}
    whonext.write("outcomes.jsonl", (json.dumps({"task_type": "chat", "outcomes": outcomes}) + "\n") * 20)


def test_each_policy_is_compared_with_the_best_fixed_agent_at_each_weight(whonext):
    dear, cheap = whonext.json("replay", ".", "--policy", "fixed:dear", "--policy", "fixed:cheap")["policies"]
    assert [goal["best_fixed"] for goal in dear["goals"]] == ["dear", "dear", "cheap"]
    assert [goal["points"] for goal in dear["goals"]] == pytest.approx([0, 0, -7])
    assert cheap["points"] == pytest.approx((-17.3 - 11) / 3)


def test_a_kept_store_has_one_pass_and_is_never_added_to(whonext):
    assert "best fixed: dear" in whonext("replay", ".", "--store", "kept.db", "--rate-every", "4").stdout
    assert "20 tasks, 5 rated" in whonext("status", "--store", "kept.db").stdout
    assert "already exists" in whonext.error("replay", ".", "--store", "kept.db")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--policy", "fixed:nobody"], "no agent 'nobody'"),
        (["--weight", "0"], "--weight must be"),
        (["--weight", "1", "--default-goal"], "only one of"),
    ],
)
def test_a_bad_option_is_a_plain_error(whonext, options, complaint):
    assert complaint in whonext.error("replay", ".", *options)
