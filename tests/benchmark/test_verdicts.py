import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whonext.benchmark.replay.verdicts import Verdict, finding_of
from whonext.rollouts.paired.pairs import TIE, Pair, Pairs, Place

OPEN = Pair(-1.0, 1.0)


def rows_of(pairs, graded=False):
    found = Pairs()
    for number, pair in enumerate(pairs):
        found.add(str(number), pair, Place(0, graded=graded))
    return found.rows


def rated(gap):
    return Pair(gap, gap, by_person=True)


@pytest.mark.parametrize(("loss", "wrong"), [(0.08, Verdict.PROMISING), (0.0, Verdict.WORSE)])
def test_a_wrong_verdict_is_rare(loss, wrong):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(300):
        gaps = rng.choice([-1.0, 0.0, 1.0], 150, p=[0.03 + loss, 0.94 - loss, 0.03])
        verdicts.append(finding_of(rows_of(rated(x) if x else TIE for x in gaps), 0.05, scored=False).verdict)
    assert verdicts.count(wrong) <= 0.025 * len(verdicts)


def test_a_few_ties_show_nothing():
    verdicts = [finding_of(rows_of([TIE] * count), 0.05, scored=False).verdict for count in (0, 1, 40, 80)]
    assert verdicts == [Verdict.UNTESTED, Verdict.UNSURE, Verdict.UNSURE, Verdict.PROMISING]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([-1.0, -0.25, 0.0, 1.0, None]), min_size=2, max_size=200), st.booleans())
def test_unrated_pairs_leave_room_for_whatever_their_ratings_turn_out_to_be(gaps, graded):
    found = finding_of(rows_of((TIE if x is None else OPEN for x in gaps), graded), 0.05, scored=False).difference
    mean = math.fsum(x or 0.0 for x in gaps) / len(gaps)
    assert found.low - 1e-9 <= found.least - 1e-9 <= mean <= found.most + 1e-9 <= found.high + 2e-9
