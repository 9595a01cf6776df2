"""The decisions that were made in episodes, as arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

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


def decisions_of(episodes: Sequence[Episode], encoder: Encoder) -> Decisions:
    everyone = tuple(name for name in encoder.rows if name != STOP)
    made = [(index, *each) for index, episode in enumerate(episodes) for each in _made(episode, everyone, encoder)]
    indices, situations, actions, costs = zip(*made, strict=True)
    chosen = np.array([encoder.rows[action] for action in actions], np.int32)
    return Decisions(encoder.inputs(situations), chosen, np.array(indices, np.int32), np.array(costs, np.float32))


def _made(episode: Episode, everyone: tuple[str, ...], encoder: Encoder) -> Iterator[tuple[Situation, str, float]]:
    choices = [(step.action, step.offered, step.cost) for step in episode.steps]
    if episode.ended == "policy":  # any other ending was forced, and says nothing about when to stop
        choices.append((STOP, episode.stop_offered, 0.0))
    for index, (action, offered, cost) in enumerate(choices):
        if not offered:  # a trace from elsewhere may not say what was on offer
            offered = (*everyone, STOP) if index else everyone
        known = tuple(name for name in (*offered, action) if name in encoder.rows)
        yield Situation(episode.context, known, episode.steps[:index]), action, cost
