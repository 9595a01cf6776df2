"""An episode while it is being played."""

from __future__ import annotations

import hashlib
import json
import os
from typing import NamedTuple

from msgspec import Struct, field

from whonext.core.policy import Situation
from whonext.core.records import (
    Assignment,
    Context,
    Ending,
    Expected,
    Plan,
    Prefix,
    Round,
    RunCall,
    Sighting,
    Step,
    Tradeoff,
    Transcript,
    Transition,
)

BASELINE = "baseline"
BENCHMARK = "benchmark"
CALLER = "caller"
LEARNED = "learned"
SUPERVISOR = "supervisor"


class SampledAction(NamedTuple):
    action: str
    probability: float
    offered: tuple[str, ...]
    rivals: tuple[tuple[str, float], ...] = ()
    attention: tuple[float, ...] = ()

    @classmethod
    def only(cls, action: str) -> SampledAction:
        return cls(action, 1.0, (action,))


class PendingSpend(Struct, rename={"unconfirmed": "doubt"}):
    """What an episode, or a judge's call, has spent that is not in the log yet."""

    spent: float = 0.0
    unconfirmed: float = 0.0  # what calls may yet be billed, beyond their estimates
    hold: str | None = None  # the id of its hold in the store
    daily: bool = False  # a call was refused by daily_cap
    of_run: bool = False  # or by max_run_cost
    run: str | None = None  # the key of the run that it adds to
    before: float = 0.0  # what that run has in the log


class Reuse(Struct):
    """What a request has in common with earlier ones. The tables are by cut, which is where a prefix ends."""

    time: float
    prefixes: dict[str, Prefix]
    seen: dict[str, Sighting]
    ages: dict[str, float]  # seconds
    marked: int  # bytes up to the app's own last marker
    lifetime: int | None  # that those ask for. 0 is the provider's default, and None means that the app has none
    expected: Expected = Expected()


class EpisodeState(Struct, rename={"pending": "tab"}):
    """Plain data, so that a host can keep it between steps. Hosts store the encoded field names."""

    id: str
    context: Context
    text: str | None
    tradeoff: Tradeoff
    explore: bool
    learn: bool
    release: str = LEARNED
    arm: str | None = None  # of a test, where that is not the team's own policy
    proven: Plan | None = None  # the cascade that serves it, in a paired rollout
    site: str = ""
    prompt: int = 0  # as `Episode.prompt`
    baseline: str | None = None  # the agent for the model that the request names, with an upstream provider
    roster: tuple[str, ...] | None = None  # and then the only agents that it may get
    form: str | None = None  # of a shadowed site's replies, or "" before the first. They are compared by it
    is_shadowed: bool = False  # its site is, and no agent was named
    notes_form: bool = False  # its site has yet to see enough of the baseline's replies
    reply_form: str | None = None
    rollout: int = 0  # the trial that this process follows
    kind: str | None = None  # of request, where a plan could be proven on such a one
    request: str = ""  # and then a digest of it
    round: Round | None = None
    reuse: Reuse | None = None
    in_bursts: bool = False  # its site holds tasks back from a candidate in bursts
    assignments: tuple[Assignment, ...] = ()
    unit: str | None = None
    example: str | None = None
    owner: str | None = None
    users: tuple[str, ...] = ()
    unrated: tuple[str, ...] = ()  # agents that sit out, because their replies to such tasks go unrated
    plan: tuple[str, ...] | None = None  # the baseline's
    steps: list[Step] = []
    stop: SampledAction | None = None  # set where the policy chose to stop
    ended: Ending | None = None
    pending: PendingSpend = field(default_factory=PendingSpend)
    overhead: float = 0.0
    before: Transition | None = None
    after: str | None = None
    handle: str | None = None
    transcript: Transcript | None = None
    only: str | None = None  # no other agent may be asked
    shortlist: tuple[str, ...] = ()  # the first choice is among these, if any of them is available
    untried: list[str] | None = None  # agents that have calls left, and have not failed
    run: RunCall | None = None
    graded: bool = True  # the judge and the scorer may rate its reply, since that can stand for the outcome
    attempts: tuple[Step, ...] = ()  # the run's earlier ones, which failed
    horizon: int = 0  # attempts that may yet follow this one
    drawn: SampledAction | None = None  # the first choice, where that is a handover's
    acted: int | None = None  # the step that can't be taken back: it had side effects, or was streamed

    @property
    def replies(self) -> int:
        return len([step for step in self.steps if step.failure is None])

    @property
    def plan_left(self) -> tuple[str, ...]:
        """What the baseline's plan has yet to ask."""
        left = self.plan or ()
        for step in self.steps:
            left = left[left.index(step.action) + 1 :] if step.action in left else left
        return left

    def situation(self, offered: tuple[str, ...], steps_left: int) -> Situation:
        steps, left = (*self.attempts, *self.steps), steps_left + self.horizon
        return Situation(self.context, offered, steps, left, self.tradeoff, self.explore, self.run is not None)


def unit_of(key: object) -> str:
    """A digest, since a user's key may be an address or a name."""
    return hashlib.blake2b(ascii(str(key)).encode(), digest_size=8).hexdigest()


def content_key(content: object, *, sort_keys: bool = False) -> str:
    """By which paid work is found again. It is stored, so it never changes."""
    try:
        text = json.dumps(content, sort_keys=sort_keys, default=repr)
    except (TypeError, ValueError):  # a program's metadata may hold anything
        text = ascii(content)
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


def example_handle(example: str | None) -> str:
    """By which the log finds an example's benchmark rows, and the scores of its runs."""
    return f"example:{example}"


def new_id(time: float) -> str:
    """Unguessable, and sorted by time so that the store's index grows at one end."""
    return f"{int(time * 1000):011x}{os.urandom(8).hex()}"


def time_of(id: str) -> float:
    """Of one that `new_id` made."""
    return int(id[:11], 16) / 1000
