import runpy
from pathlib import Path

import pytest

EXAMPLE = runpy.run_path(str(Path(__file__).parent.parent / "examples/research_and_maths.py"))


def test_the_learned_policy_is_as_right_as_the_supervisor_for_less(tmp_path):
    report = EXAMPLE["main"](tmp_path / "experiment")
    assert report["supervisor"]["score"] == 1
    assert report["learned"]["score"] > 0.95
    assert report["learned"]["cost"] < 0.6 * report["supervisor"]["cost"]
    assert report["imitation"]["match"] > 0.95
    assert (tmp_path / "experiment/report.html").exists()


@pytest.mark.parametrize("expression", ["__import__('os')", "9 ** 9 ** 9", "'a' * 3", "1+" * 200 + "1"])
def test_the_calculator_does_only_arithmetic(expression):
    with pytest.raises(ValueError, match=r"only numbers|at most"):
        EXAMPLE["calculate"](expression)
