"""What a score may be, and which of an episode's scores counts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, SupportsFloat

from whonext.core.errors import InputError
from whonext.core.records import Feedback
from whonext.core.text import label

Score = float | Mapping[str, float]
ScoreKind = Literal["judge", "thumb", "graded", "sample"]

JUDGE = "judge"
EXPECTED = "expected"
SCORER = "scorer"
USER = "user"
PERSON = "person"
AUTOMATIC = (EXPECTED, SCORER)  # these score every reply, where others rate only those that disagree
MAX_NAMED_SCORES = 100
MAX_REWARD = 1e12

_NUMBERS = (float, int, SupportsFloat)  # the first two spare most scores the slow check of a protocol
_RANK = {JUDGE: 0, EXPECTED: 1, SCORER: 1, USER: 2, PERSON: 3}


def checked(score: object) -> float | dict[str, float]:
    """A score as plain floats from 0 to 1."""
    if isinstance(score, float) or not isinstance(score, Mapping):
        return _unit(score, "a score")
    if not 0 < len(score) <= MAX_NAMED_SCORES:
        raise InputError(f"named scores must number 1 to {MAX_NAMED_SCORES}, not {len(score)}")
    return {label(name, "a score's name"): _unit(value, f"the score {name!r}") for name, value in score.items()}


def _unit(value: object, what: str) -> float:
    if not isinstance(value, _NUMBERS) or not 0 <= value <= 1:  # type: ignore[operator]
        raise InputError(f"{what} must be a number from 0 to 1, not {value!r:.60}")
    return float(value)


def checked_reward(reward: object) -> float:
    if not isinstance(reward, _NUMBERS) or not -MAX_REWARD <= reward <= MAX_REWARD:  # type: ignore[operator]
        raise InputError(f"a reward must be a number within ±{MAX_REWARD:g}, not {reward!r:.60}")
    return float(reward)


def overall(score: Score, weights: Mapping[str, float] | None = None) -> float:
    """One number: the weighted mean of the named scores that were given. If none has a weight, they count equally."""
    if isinstance(score, (float, int)):
        return score
    total = sum(weights.get(name, 0.0) for name in score) if weights else 0.0
    if weights and total:
        return min(1.0, sum(weights.get(name, 0.0) * value for name, value in score.items()) / total)
    return sum(score.values()) / len(score)


def most_trusted(given: Iterable[Feedback]) -> Feedback:
    """The feedback that is learned from: of the most trusted source, and among equals the latest."""
    return max(reversed(list(given)), key=trust)


def trust(feedback: Feedback) -> int:
    return _RANK.get(feedback.source, _RANK[USER])


def kind_of(source: str, score: Score) -> ScoreKind:
    """A thumb is a 0 or a 1 from someone who may have chosen, by the reply, whether to give it."""
    if source in _RANK and source != USER:
        return "judge" if source == JUDGE else "sample"
    return "thumb" if score in (0, 1) else "graded"


def judged_and_trusted(given: Iterable[Feedback]) -> tuple[float, float, ScoreKind] | None:
    """The judge's score and the one that counts instead, where an episode has both."""
    judged: list[Feedback] = []
    trusted: list[Feedback] = []
    for feedback in given:
        if feedback.step is None:
            (judged if feedback.source == JUDGE else trusted).append(feedback)
    if not (judged and trusted):
        return None
    counting = most_trusted(trusted)
    score = overall(counting.score)
    return overall(judged[-1].score), score, kind_of(counting.source, score)
