import pytest
from msgspec.structs import replace

from whonext.core.records import Plan, Release, RolloutRules
from whonext.releases.titles import titled

SMALL, TINY = Plan(("small",)), Plan(("tiny",))
NAMES = {"member": "team", "kind": "rollout", "control": "large", "candidate": "learned"}
SHADOWING = Release(time=0, serial=1, trial=1, reason="start", share=0, rules=RolloutRules((0, 0.5, 0.95)), **NAMES)
TESTING = replace(SHADOWING, reason="propose", testing=SMALL)
SERVING = replace(SHADOWING, reason="promote", share=0.95, stage=2, plan=SMALL, segments=("a", "b"))
SPLIT = replace(SERVING, rules=RolloutRules(), plan=None, segments=())
NO_TRAFFIC = {"share": 0, "stage": 0, "plan": None}


@pytest.mark.parametrize(
    ("before", "change", "title"),
    [
        (SHADOWING, {"reason": "propose", "testing": SMALL}, "New plan under test: small"),
        (TESTING, {"testing": None, "cause": "no_plan"}, "Plan given up"),
        (TESTING, {"cause": "unratable"}, "Test begun again: small"),
        (TESTING, {"reason": "promote", "share": 0.5, "stage": 1, "plan": SMALL}, "Promoted to 50%"),
        (SERVING, {"reason": "widen", **NO_TRAFFIC, "testing": SMALL, "cause": "drift"}, "Back in shadow"),
        (SERVING, {"reason": "widen", "share": 0.5, "stage": 1}, "Back to 50%"),
        (SERVING, {"reason": "propose", **NO_TRAFFIC, "cause": "small_saving"}, "Plan given up"),
        (SERVING, {"reason": "propose", "testing": TINY}, "New plan under test: tiny"),
        (SERVING, {"reason": "cover", "segments": ("a", "b", "c")}, "Segment added"),
        (SERVING, {"reason": "cover", "segments": ("a", "c")}, "Segment taken out"),
        (replace(SERVING, segments=None), {"reason": "cover", "segments": ("a",)}, "Segment taken out"),
        (SERVING, {"reason": "rollback", **NO_TRAFFIC}, "Rolled back"),
        (SERVING, {"reason": "start", "trial": 2, "parent": 1}, "Carried on at 95%, with new settings"),
        (SERVING, {"reason": "start", "trial": 2, "parent": 1, **NO_TRAFFIC}, "Back in shadow"),
        (SERVING, {"reason": "start", "trial": 2, "control": "big", **NO_TRAFFIC}, "Started in shadow, against big"),
        (replace(SHADOWING, reason="rollback"), {"reason": "start", "trial": 2}, "Resumed in shadow"),
        (SPLIT, {"reason": "widen", "share": 0.5}, "Cut to 50%, to settle a suspected drop"),
        (SPLIT, {"reason": "start", "trial": 2, "kind": "test"}, "A/B test started: learned against large"),
    ],
)
def test_each_change_is_named_for_what_it_is(before, change, title):
    elsewhere = replace(SHADOWING, trial=9, site="other", reason="rollback")
    *_, (_, last) = titled([before, elsewhere, replace(before, why="Any words at all.", **change)])
    assert last.words == title
