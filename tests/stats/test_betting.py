import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whonext.stats.betting import log_returns, lower_bound, mixture, nth_share, stakes_for

values = st.lists(st.floats(-1, 1), min_size=1, max_size=60).map(np.array)


def wealth(differences, margin, spread=0.1):
    return mixture(log_returns(differences, -margin, stakes_for(margin, spread)).cumsum(axis=0))


@given(values, st.floats(0, 0.5), st.integers(0, 59))
def test_a_worse_difference_is_never_more_evidence(numbers, margin, index):
    worse = numbers.copy()
    worse[index % len(numbers)] = -1
    assert (wealth(worse, margin) <= wealth(numbers, margin) + 1e-9).all()


@given(values)
def test_the_lower_bound_is_below_the_mean(numbers):
    assert -1 <= lower_bound(numbers, 0.05) <= numbers.mean() + 1e-9


@given(st.floats(0.01, 0.99))
def test_the_shares_of_any_number_of_tests_stay_within_the_level(first):
    assert 0.99 < sum(nth_share(number, first) for number in range(1, 1000)) < 1


@pytest.mark.parametrize(
    ("lost", "won", "least", "most"), [(0.03, 0.0, 0.02, 0.055), (0.08, 0.05, 0.02, 0.055), (0.02, 0.02, 0.9, 1)]
)
def test_read_after_every_task_it_seldom_passes_a_plan_at_the_margin(lost, won, least, most):
    runs = np.random.default_rng(0).choice([-1.0, 1.0, 0.0], (2000, 1200), p=[lost, won, 1 - lost - won])
    assert least <= np.mean([wealth(run, 0.03, lost + won).max() >= -math.log(0.05) for run in runs]) <= most
