"""A tool ranker: which few tools to show for a need, learned from which were used and whether they worked."""

from __future__ import annotations

import base64
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from whonext import training
from whonext.core import scores
from whonext.core.episode import BASELINE, CALLER, unit_of
from whonext.core.errors import ConfigError, InputError
from whonext.core.policy import Situation
from whonext.core.records import MAX_HISTORY, STOP, Context, Episode, Step, ToolUse
from whonext.core.settings import check_flag, check_number
from whonext.core.task import ToolCall
from whonext.core.text import MAX_TEXT
from whonext.core.users import users_of
from whonext.decisions.service import DecisionService
from whonext.decisions.settings import MemberSettings
from whonext.embeddings.minilm import MODEL, sentence_vector
from whonext.execution.baseline import name_of
from whonext.learning.feedback import FeedbackInput, use_of
from whonext.member import Member
from whonext.policies.ranking.policy import RankingPolicy
from whonext.releases.webhook import WebhookSpec
from whonext.store import DEFAULT_STORE
from whonext.tools.catalogue import MAX_TOOLS, call_of, calls_of, profiles_of
from whonext.tools.past import PROBE, finished_chains, known_tools
from whonext.training.settings import ChainImitationSettings, checked

DESCRIPTIONS = "descriptions"
LEAST_CHAINS = 100  # with fewer, the network has nothing to add to the online learner

Chain = Sequence[str | ToolCall]


@dataclass(frozen=True, slots=True)
class Ranking:
    id: str
    tools: list[str]  # the best first
    done: bool  # the chain so far is more likely complete than not
    release: str


class ToolRanker(Member):
    """Safe from threads. docs/tools.md describes each setting."""

    def __init__(
        self,
        tools: Iterable[Any],
        *,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        name: str = "tools",
        embedder: str | os.PathLike[str] | None = None,
        baseline: str | Callable[[str, list[str]], Sequence[str]] | None = None,
        rollout: Mapping[str, Any] | None = None,
        webhook: WebhookSpec | None = None,
        keep_snapshots: int = 24,
        convergence: Mapping[str, float] | None = None,
        explore: bool = True,
        learn: bool = True,
        seed: int | None = None,
        store_text: bool = True,
        store_arguments: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        check_flag("store_arguments", store_arguments)
        if not (baseline in (None, DESCRIPTIONS) or callable(baseline)):
            raise ConfigError(f'baseline must be "{DESCRIPTIONS}" or a function, not {baseline!r:.60}')
        self._embedder = os.fspath(embedder or os.environ.get("WHONEXT_EMBEDDER") or MODEL)
        self._baseline, self._keep_values = baseline, store_arguments
        self._updating, self._untaught = threading.Lock(), RankingPolicy()
        settings = MemberSettings(
            name=name,
            context=Context(embedding=sentence_vector(PROBE, self._embedder)),
            baseline=None if baseline is None else name_of(baseline),
            rollout=rollout,
            convergence=convergence,
            weights=None,
            webhook=webhook,
            keep_snapshots=keep_snapshots,
            explore=explore,
            learn=learn,
            seed=seed,
            store_text=store_text,
            clock=clock,
        )
        self._known = known_tools(store, name, settings.context)
        self.tools = self._meet(tools)
        super().__init__(DecisionService(store, RankingPolicy(), [*self._known.values()], settings))

    def update(self, tools: Iterable[Any]) -> None:
        """Replace the tools on offer. What was learned about one that leaves is there when it comes back."""
        with self._updating:
            names = self._meet(tools)
            self._decisions.meet([*self._known.values()])
            self.tools, self.config = names, self._decisions.config

    def rank(
        self,
        query: str,
        history: Chain = (),
        k: int = 5,
        *,
        user: str | None = None,
        explore: bool | None = None,
        learn: bool | None = None,
    ) -> Ranking:
        """The `k` tools likeliest to be wanted next, given the calls made so far."""
        check_number("k", k or 0, whole=True)
        check_flag("explore", explore)
        check_flag("learn", learn)
        if not (offered := self.tools):
            raise InputError("there are no tools to rank; give some to update()")
        state = self._decisions.begin(self._context(query, history), query, explore=explore, learn=learn)
        state.users = users_of(user)
        self._decisions.assign(state, None if user is None else unit_of(user))
        if state.release == BASELINE:
            state.plan = self._by_baseline(query, state.context, offered)
        step = self._decisions.rank(state, offered, k)
        state.steps.append(step)
        done = state.stop is not None and state.stop.probability > 0.5
        self._decisions.finish(state, 0, "policy" if done else "max_steps")
        return Ranking(state.id, list(step.ranking), done, state.release)

    def feedback(self, id: str, used: str | ToolCall | None, *, worked: bool = True, source: str = scores.USER) -> bool:
        """Say which tool was used next, shown or not. None says that none of those shown served."""
        check_flag("worked", worked)
        episode = self._episode(id)
        if used is None:
            return self._journal.add_feedback([use_of(episode, None, source)]) == 1
        call = call_of(used, keep_values=self._keep_values)
        if call.tool not in self._known and call.tool not in episode.steps[0].offered:
            raise InputError(f"there is no tool named {call.tool!r}; give it to update() first, or say used=None")
        call = replace(call, worked=call.worked and bool(worked))
        return self._journal.add_feedback([use_of(episode, call, source)]) == 1

    def finish(self, id: str, *, worked: bool = True, source: str = scores.USER) -> bool:
        """Say that the chain ended with that ranking's history, and whether it did the job."""
        check_flag("worked", worked)
        episode = self._episode(id)
        if not episode.context.calls:
            raise InputError(f"ranking {id} had no history, so no chain ends there; rank again with the whole chain")
        return self._journal.add_feedback([use_of(episode, ToolUse(STOP, bool(worked)), source)]) == 1

    def imitate(
        self, traces: Iterable[tuple[str, Chain]], *, again: bool = False, **settings: Any
    ) -> training.Trained | None:
        """Learn from (query, chain) pairs that worked. With enough of them in the log, train the network too.

        A network that has been improved is kept, unless `again` is set.
        """
        check_flag("again", again)
        self._require_learning()
        checked(ChainImitationSettings, "imitate", settings)  # before anything is logged
        shown = [self._trace(trace) for trace in traces]
        for query, context in shown:
            self._replay(query, context)
        network = policy.network if isinstance(policy := self.policy, RankingPolicy) else None
        if network is not None and training.is_improved(network) and not again:
            return None
        chains = finished_chains(self._journal.store, self.name, self._known)
        if len(chains) < LEAST_CHAINS or not (settings or training.has_extra()):
            return None
        return self._adopt(training.imitate_chains(chains, [*self._known.values()], **self._seeded(settings)))

    def improve(
        self,
        queries: Iterable[str],
        outcome: Callable[[str, list[str]], float],
        *,
        episodes: int,
        call: Callable[[str, list[str], str], ToolCall] | None = None,
        **settings: Any,
    ) -> training.Trained:
        """Train the network by PPO on `outcome(query, chain)` alone. `call(query, chain, tool)` may run each tool."""
        self._require_learning()
        policy = self.policy
        if not isinstance(policy, RankingPolicy) or policy.network is None:
            training.require_extra()
            raise InputError(f"there is no network to improve yet; imitate at least {LEAST_CHAINS} chains first")
        asked = list(queries)

        def made(task: int, so_far: tuple[ToolUse, ...], tool: str) -> ToolUse:
            given = tool if call is None else call(asked[task], [each.tool for each in so_far], tool)
            return replace(call_of(given, keep_values=self._keep_values), tool=tool)

        trained = training.improve_chains(
            policy.network,
            [self._context(query, ()) for query in asked],
            [self._known[name] for name in self.tools],
            call=made,
            outcome=lambda task, chain: scores.overall(scores.checked(outcome(asked[task], [c.tool for c in chain]))),
            episodes=episodes,
            **self._seeded(settings),
        )
        return self._adopt(trained)

    def _meet(self, tools: Iterable[Any]) -> tuple[str, ...]:
        """Absent tools are kept, so that a restart or a server that comes and goes adds nothing to the log."""
        profiles = profiles_of(tools, self._known, self._embedder)
        merged = self._known | profiles
        self._known = merged if len(merged) <= MAX_TOOLS else profiles
        if self._baseline == DESCRIPTIONS:
            self._untaught.meet([*profiles.values()])
        return tuple(profiles)

    def _context(self, query: str, history: Chain, *, whole: bool = False) -> Context:
        if not isinstance(query, str) or not query.strip() or len(query) > MAX_TEXT:
            raise InputError(f"a query is text of 1 to {MAX_TEXT:,} characters, not {query!r:.60}")
        calls = calls_of(history, keep_values=self._keep_values, whole=whole)
        return Context(embedding=sentence_vector(query, self._embedder), calls=calls)

    def _episode(self, id: str) -> Episode:
        episode = self._journal.load(id).episode
        if episode.scope != self._journal.scope:
            raise InputError(f"{id} is an episode of {episode.member!r}, and no ranking of {self.name!r}")
        return episode

    def _by_baseline(self, query: str, context: Context, offered: tuple[str, ...]) -> tuple[str, ...]:
        if callable(self._baseline):
            names = tuple(self._baseline(query, [call.tool for call in context.calls]))
            if not names or not set(names) <= set(offered):
                raise InputError(f"the baseline must list tools that are on offer, not {names!r:.100}")
            return names
        with self._updating:
            chances = self._untaught.relevance(Situation(replace(context, calls=()), offered, explore=False))
        return tuple(sorted(offered, key=chances.__getitem__, reverse=True))

    def _trace(self, trace: tuple[str, Chain]) -> tuple[str, Context]:
        if not isinstance(trace, tuple | list) or len(trace) != 2:
            raise InputError('each trace is a query and its chain, such as ("Email it", ["find_file", "send_email"])')
        context = self._context(*trace, whole=True)
        if not context.calls:
            raise InputError(f"the trace of {trace[0]!r:.60} has no calls")
        if unknown := [call.tool for call in context.calls if call.tool not in self._known]:
            raise InputError(f"the trace of {trace[0]!r:.60} uses {unknown[0]!r}, which is not among the tools")
        return trace[0], context

    def _replay(self, query: str, whole: Context) -> None:
        """Log each of a trace's choices as the caller's own, with its feedback."""
        ratings = []
        for index, call in enumerate((*whole.calls, ToolUse(STOP))):
            so_far = whole.calls[max(0, index - MAX_HISTORY) : index]
            state = self._decisions.begin(replace(whole, calls=so_far), query, explore=False)
            state.release = CALLER
            state.steps.append(Step(whole.calls[min(index, len(whole.calls) - 1)].tool, 1.0, self.tools))
            self._decisions.finish(state, 0, "policy" if call.tool == STOP else "max_steps")
            ratings.append(FeedbackInput(state.id, float(call.worked), used=call))
        self._journal.add_feedback(ratings)

    def _require_learning(self) -> None:
        if not self._decisions.settings.learn:
            raise ConfigError("this ranker is frozen by learn=False; teach one that is not")

    def _seeded(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"seed": self._decisions.settings.seed} | settings

    def _adopt(self, trained: training.Trained) -> training.Trained:
        self.releases.adopt({"network": base64.b64encode(trained.policy.weights.encoded).decode()})
        return trained
