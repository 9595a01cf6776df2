"""What the log holds. These field names are the stored format: a new field needs a default."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

STOP = "<stop>"
"""The action that ends an episode. No agent can have this name."""

COARSE_MARGIN = 0.10
MAX_HISTORY = 20  # the latest calls of a chain, which are all that count

Failure = Literal[
    "outage",  # no connection, a 5xx, a cut stream or a reply that isn't the protocol
    "timeout",
    "rate_limit",
    "denied",  # the key, the account or the model name was refused
    "unfit",  # this agent can't take this request, such as a prompt past its context length
    "rejected",  # any other 4xx
    "error",  # the user's function raised
    "empty",  # no text, tool call or answer; reasoning alone is none of those
    "refusal",  # the model declined, or a content filter stopped its reply
    "budget",  # a limit on spending left no room for its next round of tools
    "cancelled",
]
RETURNABLE: tuple[Failure, ...] = ("empty", "refusal")  # replies all the same, for when no agent gives a better one

Fault = Literal[
    "broken",  # its stream broke off after it had begun to speak
    "cut_off",  # a limit or a filter ended it
    "refusal",
    "invalid",  # it is not the JSON, or the call of a tool, that the baseline's reply is
    "reshaped",  # its answer may be the same, but an app that reads the baseline's as it stands may not find it
]
"""Why an app may be unable to use a reply as it uses the baseline's."""

ShadowPurpose = Literal["proof", "watch"]
Ending = Literal["policy", "max_steps", "no_agents", "side_effects", "streamed", "budget", "cancelled"]


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    """Immutable, hashable where its fields are, and stored without the fields that have their default."""


class Tradeoff(Record, frozen=True):
    """Utility is score − per_dollar × cost − per_second × latency.

    `per_dollar=None` is the default goal: DEFAULT_COST_SHARE over the mean cost of the agent believed best. The
    policy works that out, because only it knows how unsure that belief is. Settling on one agent here would price
    costlier agents out before they had been tried.
    """

    per_dollar: float | None = None
    per_second: float = 0.0


class ToolUse(Record, frozen=True):
    """One use of a tool, in a chain."""

    tool: str
    worked: bool = True
    arguments: tuple[tuple[str, str], ...] = ()  # names, sorted; each value is empty unless the user has it stored
    embedding: bytes | None = None  # of the arguments as they are stored


class Context(Record, frozen=True):
    """What is known about a task before its first step."""

    task_type: str | None = None
    embedding: bytes | None = None  # of the task's text, as int8
    # The rest is for choosers, whose policy is shared by a whole fleet.
    state: tuple[tuple[str, str | float], ...] = ()  # labels and numbers, sorted by name
    member: str | None = None
    group: str | None = None
    transfer: tuple[str, ...] = ()  # groups that link members across their own groups
    calls: tuple[ToolUse, ...] = ()  # a tool ranker's chain so far


class Transition(Record, frozen=True):
    """The choice before this one in a chooser's episode. With this one, it makes a transition."""

    context: Context
    action: str
    probability: float
    reward: float = 0.0


class Profile(Record, frozen=True):
    """What is known about an action before it is tried."""

    name: str
    version: str = ""  # changes when the model or prompt behind the name does
    typical_cost: float | None = None  # dollars a call; None is unknown, not free
    sees_history: bool = False
    side_effects: bool = False
    embedding: bytes | None = None  # of its name and instructions, for a policy that reads text
    max_calls: int = 1  # replies in one task
    validator: bool = False


class Prefix(Record, frozen=True, array_like=True):
    """The start of a request, which a provider could cache."""

    digest: int
    size: int  # bytes


class Sighting(Record, frozen=True, array_like=True):
    """The latest request that had some prefix."""

    time: float
    gap: float | None = None  # seconds between such requests, lately
    agents: tuple[str, ...] = ()  # that were sent it
    marked: dict[str, float] = {}  # when each agent was last sent the prefix with a marker of ours
    rollout: int = 0  # the latest whose candidate took such a request from the baseline


class CacheUse(Record, frozen=True):
    """A call's part in its provider's prompt cache. The amounts are dollars."""

    cold_cost: float = 0.0  # the part of its cost that is due to its agent having only some of the traffic
    read_saving: float = 0.0  # what the cache saves such a call, with all the traffic
    reach: float = 1.0  # earlier requests that could have kept the cache warm for it
    marker_saving: float = 0.0  # by our markers; a write that is never read loses
    forgone: float = 0.0  # by a system prompt that has a changing part too early
    marked: tuple[int, ...] = ()  # digests of the prefixes that we marked
    expected_read: bool = False
    size: int = 0  # bytes that were sent
    # Where it was as warm as with all the traffic, and so shows what such calls read:
    stratum: str = ""
    basis: float = 0.0


class Expected(Record, frozen=True, array_like=True):
    """Dollars, going by the request alone, if the baseline had all the traffic."""

    input_cost: float = 0.0
    marker_saving: float = 0.0


class Step(Record, frozen=True):
    """One action taken, and what came of it. Its state is the episode's context and the steps before it."""

    action: str
    probability: float  # with which this action was drawn, given the steps before it
    offered: tuple[str, ...]
    rivals: tuple[tuple[str, float], ...] = ()  # the likeliest other actions, with their probabilities
    attention: tuple[float, ...] = ()  # that the policy paid to each earlier step, where it has any
    ranking: tuple[str, ...] = ()  # the whole list, where the action is the head of a ranked one
    chances: tuple[float, ...] = ()  # that each of the list was the right one, as the policy saw it
    version: str = ""
    cost: float = 0.0  # dollars, the check's included
    latency: float = 0.0  # seconds
    together: bool = False  # it was started with the step before it
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0  # this and the next are parts of the input
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0  # part of the output
    cache: CacheUse | None = None
    estimated: bool = False  # part of the cost is our estimate, not the provider's count
    failure: Failure | None = None
    error: str | None = None
    text: str | None = None
    answer: str | None = None
    answer_id: int | None = None  # equal within an episode for equal answers; None compares with nothing
    text_id: int | None = None  # the same for equal texts that have no answer, at a shadowed site
    check: float | None = None  # 0 to 1
    reason: str | None = None  # that the check gave
    verdict: bool = False  # a validator's reply, which is never returned. Its `check` is of the work before it
    scored_apart: bool = False  # an expected answer or a scorer rates it itself, even where it agrees with another
    repeat: bool = False  # as an episode's, for a reply that was logged beside it
    fault: Fault | None = None  # never stored here: it is copied from the `Shadow` entry

    @property
    def agent(self) -> str:
        return self.action

    @property
    def cold_cost(self) -> float:
        return 0.0 if self.cache is None else self.cache.cold_cost

    @property
    def steady_cost(self) -> float:
        """If its agent had all the traffic, and the prompt cache that goes with that."""
        return self.cost - self.cold_cost

    def cost_at(self, share: float) -> float:
        """If its agent had this share of the traffic, drawn at random."""
        if self.cache is None:
            return self.cost
        return float(self.steady_cost + self.cache.read_saving * max(1 - share, 0.0) ** self.cache.reach)

    @property
    def is_unusable(self) -> bool:
        """Its fault makes it a loss, whatever answer is inside."""
        return self.fault not in (None, "reshaped")

    def is_alike(self, other: Step) -> bool:
        """Its answer is equal, or with none its whole text, and it is of as much use to an app."""
        ours, theirs = ((each.answer_id, each.text_id, each.fault) for each in (self, other))
        return ours == theirs and (self.answer_id is not None or self.text_id is not None)


class ExternalStats(Record, frozen=True):
    """What others, who don't share this store, have seen of one action in one setting."""

    action: str
    count: float  # effective visits
    mean: float
    group: str | None = None
    state: tuple[tuple[str, str | float], ...] = ()
    task_type: str | None = None


class Assignment(Record, frozen=True):
    """An episode's place in a trial."""

    trial: int
    candidate: bool  # it got the candidate, and not the control
    share: float  # the candidate's chance, when this was drawn
    burst: int | None = None  # in which it was held back. Tasks in a row are alike, so they are no independent draws


class RolloutRules(Record, frozen=True):
    """How a trial is judged. docs/releases.md describes each setting."""

    stages: tuple[float, ...] = (0.1, 0.5, 0.95)
    margins: tuple[float, ...] = (0.05, 0.03)  # for leaving each stage; the last stands for any later ones
    level: float = 0.05
    min_samples: int = 100
    min_effect: float = 0.0
    rollback_drop: float = 0.1  # as a share of the control's
    trust_judge: bool = False

    @property
    def paired(self) -> bool:
        """A plan starts in shadow, with no traffic, and is compared with the baseline on the same tasks."""
        return not self.stages[0]

    @property
    def last_stage(self) -> int:
        return len(self.stages) - 1

    @property
    def last_margin(self) -> float:
        return self.margin(self.last_stage - 1)

    @property
    def coarse_margin(self) -> float:
        """For each task type, and for people's check of a judge."""
        return max(COARSE_MARGIN, self.last_margin)

    def margin(self, stage: int) -> float:
        """The one that must be met to leave this stage."""
        return self.margins[min(stage, len(self.margins) - 1)]


class Plan(Record, frozen=True):
    """A cascade for each task type: agents to ask in order, until a reply passes the check or agrees with another."""

    agents: tuple[str, ...]
    by_type: dict[str, tuple[str, ...]] = {}  # where it differs
    pass_mark: float = 0.5
    # Its proof holds for these alone: digests of the settings of its agents and the baseline, and of the team's.
    versions: dict[str, str] = {}
    team: str = ""

    def members(self, baseline: str) -> set[str]:
        return {baseline, *self.agents, *(name for agents in self.by_type.values() for name in agents)}

    def pinned(self, baseline: str, versions: Mapping[str, str], team: str) -> Plan:
        names = sorted(self.members(baseline) & versions.keys())
        return replace(self, versions={name: versions[name] for name in names}, team=team)

    def cascade(self, task_type: str | None) -> tuple[str, ...]:
        return self.by_type.get(task_type or "", self.agents)

    def __str__(self) -> str:
        def told(agents: tuple[str, ...]) -> str:
            return agents[0] if len(agents) == 1 else f"{' and '.join(agents[:-1])}, then {agents[-1]} if in doubt"

        own = [f"{kind}: {told(agents)}" for kind, agents in self.by_type.items()]
        return "; ".join([*own, f"{'otherwise ' * bool(own)}{told(self.agents)}"])


class ConvergenceThresholds(Record, frozen=True):
    """Learning has settled when the recent figures are within these."""

    value_change: float = 0.02  # at most
    reward_variance: float = 0.25  # at most; scores of 0 and 1 can't pass this
    success_rate: float = 0.5  # at least
    exploration_rate: float = 0.1  # at most


class Transcript(Record, frozen=True):
    """One turn of a conversation that the gateway keeps for its client."""

    items: str  # JSON: what the request added to the conversation, then the reply
    after: str | None = None  # the id of the episode that has the turn before
    digest: str = ""  # of the whole conversation up to the reply, but for its system messages
    prompt: str = ""  # and a digest of those
    restated: str | None = None  # JSON: system messages with their places, which replace those of the turns before


class Entry(Record, frozen=True, kw_only=True):
    """A line of the log."""

    member: str  # the name of the team or chooser
    time: float  # Unix seconds
    fleet: str | None = None  # a chooser's

    @property
    def scope(self) -> str:
        return scope_of(self.member, self.fleet)


def scope_of(member: str, fleet: str | None) -> str:
    """Entries of one scope are learned from together. No name holds a line break, so the two forms can't collide."""
    return member if fleet is None else f"\n{fleet}"


class Configuration(Entry, frozen=True, kw_only=True):
    """A member's actions, policy and goal from now on. Logged when they change, so reports need no config."""

    profiles: tuple[Profile, ...]
    policy: dict[str, Any]  # its name and settings
    goal: dict[str, float] = {}  # the settings of the goal and of the limits on spending
    baseline: str | None = None
    weights: dict[str, float] = {}  # of named scores
    context: Context = Context()  # a chooser's member and groups, or a ranker's vector for one fixed text
    thresholds: ConvergenceThresholds = ConvergenceThresholds()
    pins: dict[str, str] = {}  # the agents that sites are pinned to

    @property
    def kind(self) -> Literal["team", "chooser", "ranker"]:
        if self.context.member is not None:
            return "chooser"
        return "team" if self.context.embedding is None else "ranker"


class RunCall(Record, frozen=True):
    """An episode's place in a run, which is all the calls that lead to one outcome."""

    id: str  # of the attempt. A named run's begins with a digest of its name
    key: str  # the same for every attempt of a name and owner
    thread: str  # the main agent's or a sub-agent's; each is routed apart
    name: str | None = None
    retry: bool = False  # it begins an attempt after one that failed
    waiting: bool = False  # its reply calls tools
    signal: str | None = None  # of trouble, on which the policy chose whether to hand the thread over
    asked: str = ""  # a digest of its text, which is stored only where it is new to the thread


class Round(Record, frozen=True):
    """An episode's place in what may be a tool loop, at a shadowed site."""

    loop: str  # the id of the first round's episode
    kind: str  # of that round's request, which stands for them all
    request: str  # and a digest of it
    number: int = 0
    own_kind: str = ""  # of a later round's request
    # Digests of tools' names.
    results: tuple[str, ...] = ()  # that its request brings
    calls: tuple[str, ...] = ()  # that its reply makes


class Episode(Entry, frozen=True, kw_only=True):
    """One task's steps."""

    id: str
    context: Context
    steps: tuple[Step, ...]
    returned: int | None  # the index of the step whose reply the caller got; only that reply is scored
    ended: Ending = "policy"
    stop_probability: float = 1.0
    stop_offered: tuple[str, ...] = ()
    stop_attention: tuple[float, ...] = ()
    overhead: float = 0.0  # dollars that a supervisor's own calls cost
    before: Transition | None = None
    after: str | None = None  # the id of the episode that this one carries on from
    handle: str | None = None  # by which the next turn of a conversation finds it
    text: str | None = None
    transcript: Transcript | None = None
    policy: str = ""
    release: str = "learned"
    assignments: tuple[Assignment, ...] = ()
    unit: str | None = None  # stands for the user, conversation or example, where that was assigned and not the task
    example: str | None = None  # a digest of the row of an eval set that this is one run of
    rerun: bool = False  # that example was routed and scored before
    repeat: bool = False  # its agent's reply to that example was scored before, so its score teaches nothing new
    owner: str | None = None  # the gateway client that sent it
    users: tuple[str, ...] = ()  # digests of each name that it gave its user
    erased: bool = False  # its text was removed, and none that comes later is kept
    site: str = ""
    prompt: int = 0  # a digest of the system prompt, where that is no site yet
    form: str | None = None  # of the baseline's reply, or the `compare` that is set, for a shadowed site's first tasks
    rollout: int = 0  # the trial of the rollout that its process followed, whether or not it was assigned in it
    tradeoff: Tradeoff = Tradeoff()  # under which it was played
    target: str = ""  # the mean cost or quality that was being paced towards, if any
    explored: bool = False  # the policy was allowed to explore
    learn: bool = True
    run: RunCall | None = None
    round: Round | None = None
    prefixes: dict[str, Prefix] = {}  # of a request that is long enough to cache, by where each ends
    expected: Expected = Expected()
    used: ToolUse | None = None  # never stored here: for `learn`, it is copied from the feedback that counts

    @property
    def cost(self) -> float:
        return sum(step.cost for step in self.steps) + self.overhead

    @property
    def steady_cost(self) -> float:
        """If all tasks were served so. Only the first agent would then have them all."""
        return self.cost - self.steps[0].cold_cost if self.steps else self.overhead

    @property
    def latency(self) -> float:
        total = before = 0.0
        for step in self.steps:
            total += max(0.0, step.latency - before) if step.together else step.latency
            before = step.latency
        return total

    @property
    def agent(self) -> str | None:
        return None if self.returned is None else self.steps[self.returned].action


class BenchmarkRow(Episode, frozen=True, kw_only=True):
    """A task of a benchmark. Nobody was served, so its replies are `Shadow` entries.

    It is stored as a kind of its own, so that nothing which reads the traffic meets it.
    """

    logged: bool = False  # it is from an app's log. Its own step is the reply that it got there, if that is known

    @property
    def cost(self) -> float:
        return 0.0


class Benchmarked(Entry, frozen=True, kw_only=True):
    """What the latest replay of an app's log found at a site. It is no evidence for a proof."""

    site: str
    baseline: str
    plan: Plan  # the best, which is not pinned
    promising: bool  # so it is tested first
    spread: float  # as `Release.spread`
    margin: float
    monthly_saving: float
    pairs: dict[str, tuple[int, ...]]  # to be rated: by row, the steps of the baseline's reply and the plan's
    since: float  # when the oldest of those rows was logged


class Shadow(Entry, frozen=True, kw_only=True):
    """More replies to an episode's task, which no user saw. Their steps are numbered on from the episode's."""

    id: str  # the episode's
    steps: tuple[Step, ...]
    serial: int = 0  # of the release under which they were asked for; 0 in a benchmark, which is no evidence for one
    panel: bool = False  # every agent that is still in the running was asked, and not only a plan's
    streamed: bool = False  # the task was, so only one agent could have served it
    kind: str = ""  # of request
    request: str = ""  # a digest, by which a repeat is known
    proofs: dict[int, bool] = {}  # those that it was drawn for: true if as one of all tasks, false if for its type
    watch: bool = False  # it was drawn for the drift check
    faults: dict[int, Fault] = {}  # by step, the episode's own included
    unlike: tuple[int, ...] = ()  # steps whose length or format is far from the baseline's
    to_judge: bool = False  # the judge is about to be asked
    in_loop: bool = False  # it is one round of a `Drawn` loop
    graded: bool = False  # its replies are free-form, so people say which is better, and not which is right
    # What a person needs to rate it, as JSON. It is kept only for tasks that may be rated.
    messages: str | None = None
    calls: dict[int, str] = {}  # of tools, by step
    after: str | None = None  # the id of an earlier turn, whose messages these refer to

    @property
    def only_watches(self) -> bool:
        return self.watch and not (self.proofs or self.panel)

    @property
    def cost(self) -> float:
        return sum(step.cost for step in self.steps)


class Drawn(Entry, frozen=True, kw_only=True):
    """A tool loop is to be shadowed, by whichever processes serve its rounds. The last three are as in `Shadow`."""

    id: str  # of the first round's episode
    rollout: int  # its trial
    panel: tuple[str, ...] = ()  # agents
    proofs: dict[int, bool] = {}
    watch: bool = False


class Erasure(Entry, frozen=True, kw_only=True):
    """Episodes whose text was removed, so that nobody can rate them."""

    ids: tuple[str, ...]


class Pause(Entry, frozen=True, kw_only=True):
    """A process has stopped shadowing for a proof. The next `Shadow` that is drawn for one ends the pause."""

    rollout: int  # its trial
    cause: str  # a `rollouts.states.Cause`


class Feedback(Entry, frozen=True, kw_only=True):
    """One source's verdict on an episode: a score from 0 to 1, or several named ones."""

    id: str  # the episode's
    source: str
    score: float | dict[str, float]
    unbounded: bool = False  # the score is a chooser's reward, of any size
    done: bool = True  # False: the episode goes on, and this is one step's reward
    used: ToolUse | None = None  # what followed a ranking; its tool is STOP where the chain was done
    step: int | None = None  # the reply that it is about; None is the one returned, rated as any other task's
    follows: int | None = None  # the log position of the episode's first feedback, unless this is it
    revises: bool = False  # this changes the score that counts, so what was learned from the old one must go
    handle: str | None = None  # by which later runs of the episode's example find it


class JudgeCall(Entry, frozen=True, kw_only=True):
    """One call of the judge, or another try at scoring that cost money or gave no score.

    A verdict that could be read is logged beside it, as feedback.
    """

    id: str  # the episode's
    cost: float
    estimated: bool = False
    target: str = ""
    outcome: Literal["scored", "unreadable", "failed"] = "scored"
    source: str = "judge"
    benchmark: bool = False  # so it is no cost of the traffic
    site: str = ""
    shadow: ShadowPurpose | None = None  # of the shadow replies that it scored


class Relayed(Entry, frozen=True, kw_only=True):
    """A request that was passed on to the provider as it came, such as one for embeddings."""

    id: str
    endpoint: str  # its path after /v1/
    model: str = ""
    cost: float = 0.0
    estimated: bool = False
    priced: bool = True


class Started(Entry, frozen=True, kw_only=True):
    """An agent with side effects is about to start. If its episode never follows, the process died meanwhile."""

    id: str  # the episode's
    agent: str
    due: float  # Unix seconds, by which the call has ended or timed out


class Dropped(Entry, frozen=True, kw_only=True):
    """Counts tasks, scores and verdicts that a process had to give up on."""

    count: int
    cost: float = 0.0  # dollars that they had spent


TrialKind = Literal["rollout", "test"]
Reason = Literal["start", "propose", "promote", "cover", "widen", "settle", "alert", "rollback", "end"]


class Release(Entry, frozen=True, kw_only=True):
    """Which policy serves what share of the traffic from now on, and why. Each one says all of it."""

    # A rollout is against the baseline, and a test splits the traffic that the baseline doesn't get.
    # A pin gives all of one site's traffic to the agent that is its candidate, until it ends.
    kind: TrialKind | Literal["pin"]
    serial: int  # counts a member's releases
    trial: int  # the serial of the one that began this comparison
    reason: Reason
    control: str
    candidate: str
    share: float  # the candidate's
    stage: int = 0  # an index into the rules' stages
    rules: RolloutRules = RolloutRules()
    why: str = ""
    evidence: dict[str, Any] = {}
    plan: Plan | None = None  # in a paired rollout, what serves the candidate's share
    testing: Plan | None = None  # and what is being proven
    spread: float = 1.0  # the expected square of that plan's difference from the baseline, which sizes the test's bets
    segments: (
        tuple[str, ...] | None
    ) = ()  # that the plan serves; None, for a plan promoted by hand with no pairs, is all
    left_out: tuple[str, ...] = ()  # segments that its proof had to go on without
    by_hand: bool = False  # a person made this change, or the promotion that still stands
    cause: str | None = None  # a `rollouts.states.Cause`, where a plan is taken back or given up
    site: str = ""
    site_only: bool = False  # a rollback, or the resumption after one, that leaves the other sites alone
    setup: str = ""  # a digest of the agents, prices and settings of the processes that follow a paired rollout
    prices: dict[str, float] = {}  # by agent, among those
    parent: int = 0  # the trial that a start carries on from, under another setup

    @property
    def rolled_back(self) -> bool:
        return self.reason == "rollback"

    @property
    def margin(self) -> float:
        """The one that was met to reach this stage."""
        return self.rules.margin(max(self.stage - 1, 0))


class Invalidation(Entry, frozen=True, kw_only=True):
    """Scores logged before this that are not to be learned from. The log keeps them."""

    start: float  # Unix seconds
    end: float
    source: str | None = None  # these scores are void, in reports too
    after: int | None = None  # or: the stretch of the log from this position on, which is true but must be unlearned
    why: str = ""


class PolicyImport(Entry, frozen=True, kw_only=True):
    """A policy's state from elsewhere, which replaces what was learned here so far."""

    learner: str
    state: dict[str, Any]
    until: float | None = None  # it was learned from this log up to then
    partial: bool = False  # it is a trained part, for the policy's `adopt`, and the rest stays


class CorruptEntry(Entry, frozen=True, kw_only=True):
    """Stands for a line that can't be read, so that the rest of the log still can."""

    reason: str
