"""A fixed cascade."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from whonext.core.errors import ConfigError
from whonext.core.policy import Situation
from whonext.core.records import STOP, Plan, Step
from whonext.policies.rule import Rule
from whonext.policies.settings import number


class Route(NamedTuple):
    """A cascade's way through replies that have been given already."""

    asked: list[int]  # indexes into the steps
    returned: int | None
    wants: str | None  # the agent whose reply it would need next


class Cascade(Rule):
    """Asks `agents` in order, until a reply passes the check or agrees with an earlier one. It returns the last.

    An agent is asked as often as it is listed, within its `max_calls`. If none of them replies, it asks `fallback`,
    and then any other agent.
    """

    name = "cascade"
    plans_ahead = True

    def __init__(self, agents: Sequence[str] = (), fallback: str | None = None, pass_mark: float = 0.5) -> None:
        if not isinstance(agents, list | tuple) or not all(isinstance(name, str) and name for name in agents):
            raise ConfigError(f"policy cascade: agents must be a list of agents' names, not {agents!r:.60}")
        self.agents, self.fallback = tuple(agents), fallback
        self.pass_mark = number(self.name, "pass_mark", pass_mark, 0, 1)

    @classmethod
    def of(cls, plan: Plan, task_type: str | None, baseline: str, *, streamed: bool) -> Cascade:
        """A stream can't wait for a second opinion, so where the plan wants one, the baseline serves it."""
        agents = plan.cascade(task_type)
        return cls((baseline,) if streamed and len(agents) > 1 else agents, baseline, plan.pass_mark)

    def settings(self) -> dict[str, Any]:
        return {"agents": list(self.agents), "fallback": self.fallback, "pass_mark": self.pass_mark}

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        return {self._next(situation.steps, situation.offered) or situation.offered[0]: 1.0}

    def route(self, steps: Sequence[Step]) -> Route:
        """What it would have done, where each agent replies as in `steps`."""
        places, asked = {step.action: index for index, step in enumerate(steps)}, list[int]()
        untried = [*self.agents, self.fallback or STOP]
        while (name := self._next([steps[index] for index in asked], untried)) not in (None, STOP):
            assert name is not None
            if name not in places:
                return Route(asked, None, name)
            asked.append(places[name])
            untried = [each for each in untried if each != name]
        return Route(asked, next((index for index in reversed(asked) if steps[index].failure is None), None), None)

    def _next(self, steps: Sequence[Step], offered: Sequence[str]) -> str | None:
        replies = [step for step in steps if step.failure is None]
        if replies:
            last = replies[-1]
            others = [step.answer_id for step in replies if step.action != last.action]
            agrees = last.answer_id is not None and last.answer_id in others
            if agrees or (last.check is not None and last.check >= self.pass_mark):
                return STOP
        # After an agent that failed, the fallback has the last word, unless the cascade's own last agent has had it.
        ended = bool(replies) and replies[-1].action in (self.agents[-1:] or (replies[-1].action,))
        names = list(self.agents if self.fallback in self.agents else (*self.agents, self.fallback))
        for step in replies:
            if step.action in names:
                names.remove(step.action)
        if ended:
            names = [name for name in names if name in self.agents] if replies[-1].action in names else []
        return next((name for name in names if name in offered), STOP if replies else None)
