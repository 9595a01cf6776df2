"""What each change of release is, in a few words. The terminal and the dashboard both name it so."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import StrEnum, auto
from typing import NamedTuple, assert_never

from whonext.core.records import Release
from whonext.rollouts.states import RETESTS, State, state_of


class Direction(StrEnum):
    FORWARD = auto()  # the candidate has earned traffic
    NEUTRAL = auto()
    BACK = auto()
    STOPPED = auto()


FORWARD, NEUTRAL, BACK, STOPPED = Direction


class Title(NamedTuple):
    words: str
    direction: Direction = NEUTRAL


def titled(releases: Iterable[Release]) -> Iterator[tuple[Release, Title]]:
    """`releases` are all of a member's, oldest first."""
    by_trial: dict[int, Release] = {}
    by_site: dict[str, Release] = {}
    for release in releases:
        before = by_trial.get(release.parent if release.reason == "start" else release.trial)
        yield release, title_of(release, before or by_site.get(release.site))
        by_trial[release.trial] = release
        if release.kind == "rollout":
            by_site[release.site] = release


def title_of(release: Release, before: Release | None) -> Title:
    """`before` is the release that it follows on from, or with none, its site's last."""
    match release.kind:
        case "pin":
            return Title("Unpinned" if release.reason == "end" else f"Pinned to {release.candidate}")
        case "test":
            state = "ended" if release.reason == "end" else "started"
            return Title(f"A/B test {state}: {release.candidate} against {release.control}")
    share = f"{100 * release.share:.4g}%"
    if before and before.plan and before.control == release.control and state_of(release) is State.SHADOWING:
        is_given_up = release.reason == "propose" and release.testing is None
        return Title("Plan given up" if is_given_up else "Back in shadow", BACK)
    match release.reason:
        case "start":
            return _start(release, before, f"at {share}" if release.share else "in shadow")
        case "propose" if release.testing is None:
            return Title("Plan given up")
        case "propose":
            return Title(
                f"{'Test begun again' if release.cause in RETESTS else 'New plan under test'}: {release.testing}"
            )
        case "promote":
            return Title(f"Promoted to {share}{' by hand' if release.by_hand else ''}", FORWARD)
        case "cover" if before is None or before.segments is None or {*before.segments} - {*(release.segments or ())}:
            return Title("Segment taken out", BACK)
        case "cover":
            return Title("Segment added", FORWARD)
        case "widen" if release.rules.paired:
            return Title(f"Back to {share}", BACK)
        case "widen":
            return Title(f"Cut to {share}, to settle a suspected drop", BACK)
        case "settle":
            return Title(f"Restored to {share}", FORWARD)
        case "alert":
            return Title("Quality alert", BACK)
        case "rollback":
            return Title("Rolled back", STOPPED)
        case "end":
            return Title("Ended")
        case _:
            assert_never(release.reason)


def _start(release: Release, before: Release | None, where: str) -> Title:
    if release.parent:
        return Title(f"Carried on {where}, with new settings")
    if release.by_hand or (before is not None and before.rolled_back):
        return Title(f"Resumed {where}")
    is_again = before is not None and before.control == release.control
    return Title(f"Started again {where}" if is_again else f"Started {where}, against {release.control}")
