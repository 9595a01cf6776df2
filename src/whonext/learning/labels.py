"""The seam between feedback and learning: an episode's steps and its feedback become labels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from whonext.core.policy import Comparison, Label
from whonext.core.records import Episode, Feedback, Step
from whonext.core.scores import AUTOMATIC, JUDGE, overall, trust


def effective_by_step(steps: Sequence[Step], returned: int | None, given: Iterable[Feedback]) -> dict[int, Feedback]:
    """Replies with an equal answer share their feedback. The most trusted counts, and among equals the latest."""
    found: dict[int, Feedback] = {}
    for feedback in given:
        about = returned if feedback.step is None else feedback.step
        if about is None or about >= len(steps):
            continue
        for index in [at for at, step in enumerate(steps) if at == about or _shares(steps[about], step, feedback)]:
            if index not in found or trust(feedback) >= trust(found[index]):
                found[index] = feedback
    return found


def _shares(rated: Step, other: Step, feedback: Feedback) -> bool:
    apart = (rated.scored_apart or other.scored_apart) and feedback.source != JUDGE
    return rated.is_alike(other) and not apart


def scores_by_step(
    episode: Episode, given: Iterable[Feedback], weights: Mapping[str, Mapping[str, float]]
) -> tuple[float | None, ...]:
    """`weights` is by member."""
    effective, own = effective_by_step(episode.steps, episode.returned, given), weights.get(episode.member)
    return tuple(overall(effective[at].score, own) if at in effective else None for at in range(len(episode.steps)))


def comparison_of(
    episode: Episode,
    given: Sequence[Feedback],
    weights: Mapping[str, Mapping[str, float]],
    new: int,
    *,
    panel: bool,
    streamed: bool,
) -> Comparison:
    """`episode` has its shadow steps after its own."""
    judged = [each for each in given if each.source == JUDGE]
    trusted = [each for each in given if each.source != JUDGE]
    scored = [each for each in trusted if each.source in AUTOMATIC]
    rated = [each for each in trusted if each.source not in AUTOMATIC]
    by_step = [scores_by_step(episode, each, weights) for each in (trusted, judged, scored, rated)]
    return Comparison(episode, by_step[0], new, panel, streamed, *by_step[1:])


def labels_of(effective: Mapping[int, Feedback], weights: Mapping[str, float] | None, *, sampled: bool) -> list[Label]:
    """`sampled` is false for shadow replies to live traffic, of which a person or a judge sees only the hard cases."""
    return [
        Label(step, overall(each.score, weights), each.source, float(sampled or each.source in AUTOMATIC))
        for step, each in effective.items()
    ]


def changes_a_label(steps: Sequence[Step], returned: int | None, earlier: Sequence[Feedback], new: Feedback) -> bool:
    """Whether something that was learned from the earlier feedback must be unlearned."""
    before, after = (effective_by_step(steps, returned, given) for given in (earlier, [*earlier, new]))
    # The judge's side-by-side verdict comes ahead of any other reply's, so no comparison rests on its first one.
    awaited = [each for each in before.values() if each.step is None and each.source == new.source == JUDGE]
    return any(after[step].score != each.score for step, each in before.items() if each not in awaited)
