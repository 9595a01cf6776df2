"""The decisions that were made in episodes, as arrays.

A chain of tools is an episode with a step for each of its context's calls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from whonext.core.policy import Situation
from whonext.core.records import STOP, Episode
from whonext.policies.neural.encoding import Encoder
from whonext.policies.neural.network import Array, Inputs


class Decisions(NamedTuple):
    """A row for each, in order within each episode."""

    inputs: Inputs
    chosen: Array  # the action's row
    episode: Array  # an index into the episodes
    cost: Array  # dollars that the action cost
    worked: Array  # false for a tool's call that failed

    def where(self, kept: Array) -> Decisions:
        return Decisions(Inputs(*(each[kept] for each in self.inputs)), *(each[kept] for each in self[1:]))


def decisions_of(episodes: Sequence[Episode], encoder: Encoder) -> Decisions:
    @cache
    def known(offered: tuple[str, ...], first: bool) -> tuple[str, ...]:
        if not offered:  # a trace from elsewhere may not say what was on offer
            return tuple(name for name in encoder.rows if name != STOP or not first)
        return tuple(name for name in offered if name in encoder.rows)

    made = [(index, *each) for index, episode in enumerate(episodes) for each in _made(episode, known)]
    indices, situations, actions, costs, worked = zip(*made, strict=True)
    inputs, chosen = encoder.inputs(situations), np.array([encoder.rows[action] for action in actions], np.int32)
    inputs.offered[np.arange(len(chosen)), chosen] = True
    return Decisions(inputs, chosen, np.array(indices, np.int32), np.array(costs, np.float32), np.array(worked))


def _made(
    episode: Episode, known: Callable[[tuple[str, ...], bool], tuple[str, ...]]
) -> Iterator[tuple[Situation, str, float, bool]]:
    calls = episode.context.calls
    choices = [(step.action, step.offered, step.cost) for step in episode.steps]
    if episode.ended == "policy":  # any other ending was forced, and says nothing about when to stop
        choices.append((STOP, episode.stop_offered, 0.0))
    for index, (action, offered, cost) in enumerate(choices):
        situation = Situation(
            replace(episode.context, calls=calls[:index]), known(offered, not index), episode.steps[:index]
        )
        yield situation, action, cost, index >= len(calls) or calls[index].worked
