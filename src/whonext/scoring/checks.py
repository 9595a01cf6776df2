"""A team's `check`: the built-in ones, a user's own, and how several combine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from statistics import fmean

from whonext.agents.attempt import Attempt
from whonext.agents.client import AgentClient
from whonext.core.errors import ConfigError
from whonext.core.scores import overall
from whonext.runtime.problems import Problems
from whonext.runtime.waiting import ExecutionMode
from whonext.scoring.checks_self import SelfRating
from whonext.scoring.grader import Grader, GraderSpec, GradingInput
from whonext.wire.chat import message_for
from whonext.wire.logprobs import Token

CheckSpec = GraderSpec | Sequence[GraderSpec]

SELF, LOGPROBS, SCHEMA = "self", "logprobs", "schema"
PATIENCE = 20  # replies, before a check that has never given a value is reported
MISFIT = "The reply does not fit the format or the tools that the request asks for."

_NEEDS = {
    SELF: "an agent that is a model",
    LOGPROBS: "a model that gives log probabilities, which Anthropic's and OpenAI's reasoning models don't",
    SCHEMA: "chat requests with tools, or with a response_format for JSON",
}


class Checks:
    def __init__(self, spec: CheckSpec, clock: Callable[[], float], *, capped: bool) -> None:
        listed = list(spec) if isinstance(spec, Sequence) and not isinstance(spec, str) else [spec]
        self.built_in = {each for each in listed if isinstance(each, str) and ":" not in each}
        own = [each for each in listed if not (isinstance(each, str) and each in self.built_in)]
        if (unknown := sorted(self.built_in - _NEEDS.keys())) or not listed:
            raise ConfigError(
                f'check is {unknown[0] if unknown else listed!r:.60}; write "self", "logprobs", "schema" or a list of '
                'them, a model such as "openai:gpt-6-luna", or a function of (task, reply)'
            )
        if len(own) > 1:
            raise ConfigError("check may list one function or judge, beside the built-in checks")
        self.grader = Grader(own[0], "check", clock, capped=capped) if own else None
        self._self_rating = SelfRating()
        self._silent: Counter[str] = Counter()  # replies so far, for each that has yet to give a value
        self._heard: set[str] = set()

    def report(self, clients: Collection[AgentClient], problems: Problems) -> None:
        """Say which of the built-in checks apply to nothing."""
        for name in self.built_in:
            if name != SCHEMA and not any(_applies(name, client) for client in clients):
                problems.report(f"check {name}", f'check = "{name}" applies to no agent: it needs {_NEEDS[name]}')
            elif name not in self._heard and self._silent[name] >= PATIENCE:
                problems.report(f"check {name}", f'check = "{name}" has given no value yet: it needs {_NEEDS[name]}')
            else:
                problems.clear(f"check {name}")

    async def value(
        self,
        client: AgentClient,
        graded: GradingInput,
        tokens: Sequence[Token],
        new_attempt: Callable[[], Attempt],
        mode: ExecutionMode,
    ) -> tuple[float | None, str | None]:
        """0 if the schema fails, and then no call is made. Otherwise the mean of the others, or 1 for a lone pass.

        With it comes the reason that a function gave, or all that a judge said of a reply that it found fault with.
        """
        fit = reason = None
        if SCHEMA in self.built_in:
            fit = self._noted(SCHEMA, await _fit(graded, mode))
            if fit == 0:
                return fit, MISFIT
        values, calls = [], []
        if LOGPROBS in self.built_in:
            values.append(self._noted(LOGPROBS, fmean(token.probability for token in tokens) if tokens else None))
        if SELF in self.built_in and _applies(SELF, client):
            calls.append(new_attempt())
            values.append(await self._self_rating.rate(client, graded, calls[-1], mode))
        if self.grader is not None:
            calls.append(new_attempt())
            score = await self.grader.grade(graded, calls[-1], mode)
            values.append(None if score is None else overall(score))
            if (said := calls[-1].reply) and (self.grader.judge is None or values[-1] not in (None, 1)):
                reason = said.text or None
        if given := [value for value in values if value is not None]:
            return fmean(given), reason
        # A failed rating must not read as a sure one.
        return None if any(call.failed for call in calls) else fit, reason

    def _noted(self, name: str, value: float | None) -> float | None:
        if value is None:
            self._silent[name] += 1
        else:
            self._heard.add(name)
        return value


def _applies(name: str, client: AgentClient) -> bool:
    return client.agent.model is not None if name == SELF else client.gives_logprobs({})


async def _fit(graded: GradingInput, mode: ExecutionMode) -> float | None:
    request = graded.task.request or {}
    if not any(map(request.get, ("response_format", "tools", "functions"))):
        return None
    fit = await mode.call(partial(_fits, graded))
    return None if fit is None else float(fit)


def _fits(graded: GradingInput) -> bool | None:
    from whonext.scoring.checks_schema import fits  # slow to import, so not on an event loop

    return fits(graded.task.request or {}, message_for(graded.reply))
