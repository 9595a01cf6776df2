"""The guarantee of docs/shadow.md, on the evidence alone.

False passes are counted at a wide level and margin. There, a few hundred short runs tell it from three times as much.
Each count also has a floor, so that no test passes because nothing is ever proven.
"""

import random
from statistics import fmean, median

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rollouts.pairing import Pairing
from whonext.rollouts.paired.evidence import Paired
from whonext.rollouts.paired.forecast import forecast
from whonext.rollouts.paired.margins import Basis
from whonext.rollouts.paired.pairs import lowest

LEVEL, MARGIN = 0.2, 0.06
AT_THE_MARGIN = 0.08, 0.02  # the shares lost and won


def at_the_margin(seed, **rules):
    return Pairing(seed, **{"level": LEVEL, "margins": (MARGIN,), "min_samples": 30, **rules})


def test_a_plan_at_the_margin_seldom_passes():
    passed = fmean(at_the_margin(seed).play(300, *AT_THE_MARGIN).proof.stage > 0 for seed in range(250))
    assert LEVEL / 3 < passed <= LEVEL


def test_trying_many_plans_proves_none_of_them():
    def any_passes(seed):
        pairing = at_the_margin(seed)
        for _ in range(6):
            if pairing.play(130, *AT_THE_MARGIN).proof.stage:
                return True
            pairing.next_plan()
        return False

    assert LEVEL / 3 < fmean(map(any_passes, range(150))) <= LEVEL


@pytest.mark.parametrize("rater", ["late", "skips the losses", "skips at random", "corrects a harsh first rating"])
def test_no_way_of_rating_fakes_a_proof(rater):
    def passes(seed):
        pairing, waiting, rng, best = at_the_margin(seed), [], random.Random(seed), 0
        for _ in range(6):
            new = [id for _ in range(50) if (id := pairing.draw(*AT_THE_MARGIN))]
            for id in new:
                if rater == "corrects a harsh first rating":
                    pairing.rate(id, -1.0)
            best = max(best, pairing.proof.stage)
            rng.shuffle(waiting)
            for id in waiting if rater == "late" else new:
                skips = {"skips the losses": pairing.truth[id][0] < 0, "skips at random": rng.random() < 0.3}
                if not skips.get(rater):
                    pairing.rate(id)
            waiting, best = new, max(best, pairing.proof.stage)
        return best > 0

    assert LEVEL / 10 < fmean(map(passes, range(120))) <= LEVEL


def judged(pairing, pairs, mean, bias, deviation=0.15, noise=0.1):
    for _ in range(pairs):
        difference = max(-1.0, min(pairing.rng.gauss(mean, deviation), 1.0))
        pairing.add(difference, judged=max(-1.0, min(difference + pairing.rng.gauss(bias, noise), 1.0)))
    return pairing


def test_a_judge_that_favours_a_plan_at_the_coarse_margin_seldom_gets_it_through():
    def passes(seed):
        pairing = judged(at_the_margin(seed, margins=(0.1,)), 250, mean=-0.1, bias=0.15, deviation=0.3)
        assert pairing.proof.stage == 0
        pairing.audit(most=90)
        return pairing.proof.stage > 0

    assert LEVEL / 4 < fmean(map(passes, range(120))) <= LEVEL


def test_at_the_defaults_a_judge_gets_no_traffic_for_a_plan_that_people_put_nine_points_lower():
    def stage(seed):
        pairing = judged(Pairing(seed), 300, mean=-0.09, bias=0.12)
        pairing.audit(most=60)
        return pairing.proof.stage

    assert not any(map(stage, range(30)))


def test_about_forty_ratings_bear_a_fair_judge_out_and_cost_it_no_pairs():
    ratings = []
    for seed in range(10):
        alone, checked = (judged(Pairing(seed, trust_judge=trust), 400, 0, 0, 0.11, 0) for trust in (True, False))
        assert (alone.proof.stage, alone.proof.cohorts[0].finding.basis, checked.proof.stage) == (
            2,
            Basis.JUDGE_ALONE,
            0,
        )
        ratings.append(checked.audit())
        finding = checked.proof.cohorts[0].finding
        assert (finding.stage, finding.basis) == (2, Basis.AUDITED_JUDGE)
        assert (lowest(checked.proof.pairs.rows) == lowest(alone.proof.pairs.rows)).all()
    assert 35 <= median(ratings) <= 50


def test_skipping_what_the_plan_lost_is_no_audit():
    pairing = judged(Pairing(), 400, mean=-0.05, bias=0.1, deviation=0.3)
    for id, (difference, *_) in pairing.truth.items():
        if difference > -0.1:
            pairing.rate(id)
    assert (pairing.proof.cohorts[0].finding.shown.stage, pairing.proof.stage) == (2, 0)


def test_people_alone_prove_what_a_harsh_judge_denies():
    pairing = judged(Pairing(), 500, mean=0.01, bias=-0.2, deviation=0.1)
    assert pairing.audit() < 260
    assert (pairing.proof.stage, pairing.proof.cohorts[0].finding.basis) == (2, Basis.SCORES)


def test_ratings_overrule_even_a_trusted_judge():
    pairing = judged(Pairing(trust_judge=True), 300, mean=-0.3, bias=0.35)
    assert pairing.proof.stage == 2
    for id in [*pairing.truth][30:60]:
        pairing.rate(id)
    assert pairing.proof.stage == 0


def two_types(seed, pairs, share, lost, won=0.0, **rules):
    pairing = Pairing(seed, **rules)
    for _ in range(pairs):
        pairing.play(1, *((lost, won, "small") if pairing.rng.random() < share else (0.005, 0.005, "large")))
    return pairing.proof


def test_a_small_type_that_loses_is_left_to_the_baseline_while_the_other_moves():
    proofs = [two_types(seed, 1200, share=0.15, lost=0.15) for seed in range(40)]
    assert fmean("small" in proof.proven_for(1) for proof in proofs) <= 0.05
    assert all("large" in proof.proven_for(1) for proof in proofs)
    assert fmean("large" in proof.proven_for(2) for proof in proofs) >= 0.8


def test_a_type_at_the_coarse_margin_is_seldom_served():
    proofs = [two_types(seed, 400, share=0.3, lost=0.12, won=0.02, level=LEVEL, margins=(0.1,)) for seed in range(150)]
    assert LEVEL / 4 < fmean("small" in proof.proven_for(1) for proof in proofs) <= LEVEL


def test_a_type_that_nobody_rates_holds_up_no_other():
    pairing = Pairing()
    for number in range(700):
        pairing.add(*((-1.0, "essay") if number % 3 == 0 else (None, "label")))
    assert (pairing.proof.proven_for(2), pairing.proof.left_out) == (("label",), ("essay",))


def test_the_gains_of_types_that_are_not_served_pay_for_no_loss():
    pairing = Pairing()
    for number in range(1500):
        if number % 8:
            pairing.play(1, 0.045, 0.0)
        else:  # each is too rare to be proven
            pairing.rate(pairing.add(0.5, f"rare {number % 200}"))
    assert pairing.proof.cohorts[0].rows["low"].mean() > 0
    assert "work" not in pairing.proof.proven_for(2)


def test_a_type_that_comes_late_inherits_no_proof():
    pairing = Pairing().play(400, 0, 0).play(60, 0, 0, "late")
    assert pairing.proof.proven_for(1) == ("work",)
    assert pairing.play(100, 0, 0, "late").proof.proven_for(2) == ("late", "work")


@pytest.mark.parametrize(("lost", "won"), [(0.04, 0.04), (0.012, 0.008), (0.002, 0.002)])
def test_the_outcome_usually_falls_in_the_forecast(lost, won):
    hits = []
    for seed in range(40):
        pairing = Pairing(seed).play(80, lost, won)
        needs, rated = forecast(pairing.proof, 0.0, 2), len(pairing.truth)
        while pairing.proof.stage < 2 and len(pairing.proof.pairs) < 3000:
            pairing.play(10, lost, won)
        (few, many), (fewest, most) = needs["tasks_range"], needs["ratings_range"]
        hits.append((few <= len(pairing.proof.pairs) - 80 <= many + 10, fewest <= len(pairing.truth) - rated <= most))
    assert min(map(fmean, zip(*hits, strict=True))) >= 0.65


PAIRS = st.lists(
    st.tuples(st.none() | st.sampled_from([-1.0, 0.0, 0.5, 1.0]), st.sampled_from("ab"), st.booleans()), max_size=12
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(PAIRS, st.randoms(use_true_random=False))
def test_what_is_proven_depends_on_the_ratings_and_not_on_their_order_or_a_snapshot(pairs, rng):
    def found(shuffled):
        pairing = Pairing(min_samples=10, margins=(0.2, 0.1))
        for difference, segment, by_judge in pairs:
            pairing.play(4, 0, 0, "a").play(4, 0, 0, "b").add(difference, segment, 0.0 if by_judge else float("nan"))
        for id in rng.sample([*pairing.truth], len(pairing.truth)) if shuffled else pairing.truth:
            pairing.rate(id)
        restored = msgspec.json.decode(msgspec.json.encode(pairing.paired), type=Paired)
        return [each.finding for each in (restored if shuffled else pairing.paired).proofs[0].cohorts]

    assert found(True) == found(False)
