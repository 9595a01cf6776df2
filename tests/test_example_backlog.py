import runpy
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from whonext import Log

EXAMPLE = Path(__file__).parent.parent / "examples" / "sarsa_backlog.py"


def test_it_runs_and_says_that_it_is_simulated(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE, "--tickets", "5"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "simulated" in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_fifteen_agents_learn_with_a_pool_for_each_role(tmp_path):
    rewards, _ = runpy.run_path(str(EXAMPLE))["simulate"](200, tmp_path / "backlog.db")
    assert fmean(rewards[-50:]) > fmean(rewards[:50]) + 1
    with Log(tmp_path / "backlog.db") as log:
        assert (len(log.names()), len(log.policy.save()["pools"])) == (15, 3)
