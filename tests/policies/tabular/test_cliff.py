"""The known difference between the two (Sutton and Barto, 2018, example 6.6)."""

from statistics import fmean

from benchmarks.parts.cliff import SHORTEST, train


def test_q_learning_finds_the_edge_and_sarsa_earns_more_on_a_safer_path():
    (bold_returns, bold), (safe_returns, safe) = (train(name, seed=0, episodes=300) for name in ("q-learning", "sarsa"))
    assert (bold.arrived, bold.steps, bold.on_edge) == (True, SHORTEST, 10)
    assert safe.arrived
    assert safe.on_edge <= 2
    assert fmean(safe_returns[150:]) > fmean(bold_returns[150:]) + 10
