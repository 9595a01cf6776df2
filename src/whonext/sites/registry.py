"""A member's call sites as the log has them: their templates, and their traffic."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import lru_cache

from msgspec import Struct

from whonext.core.episode import BASELINE, CALLER
from whonext.core.records import Episode, Relayed
from whonext.core.sites import MAX_SITES, UNRECOGNISED, Site, Template, is_recognised
from whonext.core.store import DAY
from whonext.scoring.forms import Form
from whonext.sites.pool import specificity
from whonext.sites.sketch import PLAIN, Sketch, fits, size_of

MONTH = 30 * DAY
MEMORY = 14 * DAY  # over which a site's pace is averaged
RECENT = 0.5 ** (1 / 500)  # what a task still weighs after the next
FORMS_KEPT, MAX_TYPES = 30, 200
MAX_STRAYS = 500
IDLE = 7 * DAY
MOSTLY = 0.7
NO_TEMPLATE = Template(PLAIN)
_size = lru_cache(maxsize=2 * MAX_SITES)(size_of)  # each request with no site is set against every template


class Traffic(Struct):
    since: float  # Unix seconds
    last: float
    begun: int  # the member's tasks before its first
    tasks: int = 0
    spent: float = 0.0  # dollars, with its shadow calls and its judging
    baseline: str | None = None  # the agent that last served as one
    agent: str | None = None  # that gave the last reply
    routed: bool = False  # some task has left the choice of agent to whonext
    team_wide: bool = False  # its last such task followed the team's rollout, and not one of its own
    relayed: bool = False  # it is an endpoint, whose requests are passed on
    unpriced: int = 0  # of those
    baseline_cost: float = 0.0  # of a task, lately
    baseline_tasks: int = 0
    pace: float = 0.0  # tasks, each fading over MEMORY
    recent: float = 0.0  # tasks, each fading as the member's later ones come
    counted: int = 0  # the member's tasks, at this site's last
    forms: dict[str, dict[str, float]] = {}  # of the baseline's first replies, by task type

    def monthly_tasks(self, now: float) -> float:
        """Its first hours are taken for a whole day, since a burst says little of a month."""
        watched = -MEMORY * math.expm1(-max(now - self.since, DAY) / MEMORY)
        return self.pace * math.exp(-max(now - self.last, 0.0) / MEMORY) * MONTH / watched

    def is_idle(self, now: float) -> bool:
        return now - self.last > IDLE

    def form(self, task_type: str | None) -> str | None:
        """What most of the baseline's replies are, or free text if many are that. None before the first."""
        if not (counts := self.forms.get(task_type or "")):
            return None
        if counts.get(Form.FREE_TEXT, 0) > (1 - MOSTLY) * sum(counts.values()):
            return Form.FREE_TEXT.value
        return max(counts, key=counts.__getitem__)

    def wants_forms(self, task_type: str | None) -> bool:
        """The count stops, so that the way of comparing stays what a proof was made with."""
        counts = self.forms.get(task_type or "")
        return len(self.forms) < MAX_TYPES if counts is None else sum(counts.values()) < FORMS_KEPT

    def add_form(self, task_type: str | None, form: str) -> None:
        if self.wants_forms(task_type):
            counts = self.forms.setdefault(task_type or "", {})
            counts[form] = counts.get(form, 0) + 1


class Sites(Struct, dict=True):
    found: dict[str, Site] = {}
    before_edit: dict[str, Site] = {}
    traffic: dict[str, Traffic] = {}
    strays: dict[int, int] = {}  # how often each of the latest system prompts with no site has come, in any process
    tasks: int = 0
    baseline_bill: float = 0.0  # dollars that the baselines alone would have cost

    def __post_init__(self) -> None:
        self._by_shape = _indexed(self.found)  # replaced and never changed, so that matching needs no lock

    def match(self, sketch: Sketch) -> tuple[str, Template | None]:
        system = frozenset(sketch.system)
        for name, template in self._by_shape.get(sketch.shape, ()):
            if template.system <= system and fits(template, sketch):
                return name, template
        return ("", NO_TEMPLATE) if sketch.shape == PLAIN else (UNRECOGNISED, None)

    def nearest(self, sketch: Sketch) -> str:
        """For a request that has no site: a name that says which site's template it has most of, if it has half."""
        pieces, best, most = {*sketch.system, *sketch.user}, UNRECOGNISED, 0.0
        for name, template in self._by_shape.get(sketch.shape, ()):
            if template.system.isdisjoint(pieces) and template.user.isdisjoint(pieces):
                continue
            shared = [size_of(part & pieces) / _size(part) for part in (template.system, template.user) if part]
            if (share := sum(shared) / len(shared)) >= max(most, 0.5):
                best, most = f"{UNRECOGNISED}-near-{name}", share
        return best

    def has_user_template(self, shape: str) -> bool:
        return any(template.user for _, template in self._by_shape.get(shape, ())[:1])

    def row_of(self, name: str) -> str:
        """Prompts that are no site count as one, and so do names past the limit."""
        if name in self.traffic or not name:
            return name
        return name if is_recognised(name) and len(self.traffic) < MAX_SITES else UNRECOGNISED

    def weight(self, name: str) -> float:
        """Its part in the member's recent tasks, up to a factor that all sites share."""
        traffic = self.traffic.get(name)
        return 0.0 if traffic is None else traffic.recent * RECENT ** (self.tasks - traffic.counted)

    def usual_share(self, name: str) -> float:
        """Of the member's tasks, up to its own last."""
        traffic = self.traffic[name]
        return traffic.recent * (1 - RECENT) / (1 - RECENT ** max(traffic.counted - traffic.begun, 1))

    def add_site(self, site: Site) -> None:
        found = dict(self.found)
        if site.evicts is not None:
            for table in (found, self.before_edit, self.traffic):
                table.pop(site.evicts, None)
        traffic = self.traffic.setdefault(site.name, Traffic(site.time, site.time, self.tasks))
        if site.name in found:
            self.before_edit[site.name] = found[site.name]
            traffic.forms = {kind: {form: 1} for kind in traffic.forms if (form := traffic.form(kind))}
        self.found = found | {site.name: site}
        self._by_shape = _indexed(self.found)

    def add_episode(self, episode: Episode, rollout_site: str | None) -> None:
        self.tasks += 1
        name, time, cost = self.row_of(episode.site), episode.time, episode.cost
        traffic = self._count(name, time, cost)
        traffic.since = min(traffic.since, time) if traffic.pace else time
        traffic.pace = traffic.pace * math.exp(-max(time - traffic.last, 0.0) / MEMORY) + 1
        traffic.recent, traffic.counted = self.weight(name) + 1, self.tasks
        traffic.last = time
        if episode.prompt:
            self.strays[episode.prompt] = self.strays.pop(episode.prompt, 0) + 1
            if len(self.strays) > MAX_STRAYS:
                del self.strays[next(iter(self.strays))]
        if episode.release != CALLER:
            traffic.routed, traffic.team_wide = True, rollout_site not in (None, name)
        if episode.returned is None:
            return
        traffic.agent = episode.agent
        if episode.release == BASELINE:
            traffic.baseline, traffic.baseline_tasks = episode.steps[0].action, traffic.baseline_tasks + 1
            cost = episode.steady_cost
            traffic.baseline_cost += (cost - traffic.baseline_cost) / min(traffic.baseline_tasks, 100)
        self.baseline_bill += cost if episode.release in (BASELINE, CALLER) else traffic.baseline_cost
        if episode.form is not None:
            traffic.add_form(episode.context.task_type, episode.form)

    def add_relayed(self, relayed: Relayed) -> None:
        traffic = self._count(f"/v1/{relayed.endpoint}", relayed.time, relayed.cost)
        traffic.relayed, traffic.agent, traffic.last = True, relayed.model or None, relayed.time
        if not relayed.priced:
            traffic.unpriced += 1

    def add_cost(self, name: str, cost: float) -> None:
        if (traffic := self.traffic.get(self.row_of(name))) is not None:
            traffic.spent += cost

    def _count(self, name: str, time: float, cost: float) -> Traffic:
        traffic = self.traffic.get(name) or self.traffic.setdefault(name, Traffic(time, time, self.tasks - 1))
        traffic.tasks, traffic.spent = traffic.tasks + 1, traffic.spent + cost
        return traffic


def _indexed(found: dict[str, Site]) -> dict[str, list[tuple[str, Template]]]:
    by_shape = defaultdict(list)
    for site in sorted(found.values(), key=lambda site: specificity(site.template), reverse=True):
        by_shape[site.template.shape].append((site.name, site.template))
    return dict(by_shape)
