"""Starting any team's policy from a supervisor's traces, by adding them to its log."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from whonext.core.errors import InputError
from whonext.core.records import Episode
from whonext.core.store import DAY
from whonext.experiments.records import Run, digest
from whonext.learning.loop import reads_text
from whonext.team import Team

SOURCE = "trace"


def teach(team: Team, traces: Sequence[tuple[Run, Episode]]) -> int:
    """Returns how many were new. They are dated a day back, so that their cost is not taken from today's cap."""
    loop, names = team._loop, [agent.name for agent in team.agents]
    if unknown := {step.agent for _, episode in traces for step in episode.steps}.difference(names):
        raise InputError(f"the traces use the agent {min(unknown)!r}, but the team's are {', '.join(names)}")
    time, added, scores = loop.clock() - DAY, 0, []
    for run, episode in traces:
        id = f"trace-{digest(team.name, run.key, run.tag, run.calls)}"
        episode = replace(episode, member=team.name, id=id, time=time, learn=True)
        if episode.context.task_type is not None and not reads_text(loop.journal.blank):
            episode = replace(episode, context=replace(episode.context, embedding=None))
        if not loop.settings.store_text:
            steps = tuple(replace(step, text=None, answer=None, error=None) for step in episode.steps)
            episode = replace(episode, steps=steps, text=None)
        if not loop.journal.has(id):
            loop.journal.write(episode)
            added += 1
        if run.score is not None:
            scores.append((id, run.score, SOURCE))
    team.feedback_many(scores)
    return added
