import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whonext.stats.table import Outcome, by_type, measured

OUTCOMES = st.dictionaries(
    st.sampled_from("abcdefgh"), st.builds(Outcome, st.none() | st.floats(0, 1), st.floats(0.001, 10)), min_size=1
)


def test_only_the_rows_that_both_have_are_compared():
    ours = {"a": Outcome(1, 1), "b": Outcome(0, 1), "c": Outcome(None, 1), "ours": Outcome(1, 97)}
    baseline = {"a": Outcome(1, 4), "b": Outcome(1, 4), "c": Outcome(0, 4), "theirs": Outcome(0, 50)}
    found = measured(ours, baseline)
    assert (found["rows"], found["unscored"], found["cost"], found["baseline_score"]) == (4, 1, 25, 1)
    assert (found["difference"]["mean"], found["saving"]["mean"]) == (-0.5, 0.75)
    assert measured(baseline, baseline)["difference"] is None


def test_a_contender_with_no_row_of_a_type_has_no_mean_there():
    contenders = {"one": {"a": Outcome(1, 2), "b": Outcome(0, 4), "c": Outcome(1, 1)}, "other": {"c": Outcome(0, 5)}}
    assert [*by_type({"c": "art", "a": "math", "b": "math"}, contenders).items()] == [
        ("math", (2, {"one": {"score": 0.5, "cost": 3}, "other": {"score": None, "cost": None}})),
        ("art", (1, {"one": {"score": 1, "cost": 1}, "other": {"score": 0, "cost": 5}})),
    ]


@settings(derandomize=True, deadline=None)
@given(OUTCOMES, OUTCOMES)
def test_the_saving_is_the_share_of_the_bill_and_swapping_sides_negates_the_difference(ours, baseline):
    found, swapped, both = measured(ours, baseline), measured(baseline, ours), ours.keys() & baseline.keys()
    if len(both) > 1:
        share = sum(ours[id].cost for id in both) / sum(baseline[id].cost for id in both)
        assert found["saving"]["mean"] == pytest.approx(1 - share, abs=1e-6)
    if found["difference"] is not None:
        assert found["difference"]["low"] == pytest.approx(-swapped["difference"]["high"])
