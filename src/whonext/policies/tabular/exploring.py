"""How far each member has come, which sets its epsilon."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from whonext.core.records import Episode
from whonext.policies.tabular.moves import held
from whonext.policies.tabular.settings import Role
from whonext.policies.tabular.table import LARGEST

MAX_MEMBERS = MAX_OPEN = 10_000  # past these, the oldest is forgotten
RECENT = 20  # episodes, roughly, in a member's usual return

Count = Annotated[int, Meta(ge=0, le=2**53)]
Number = Annotated[float, Meta(ge=-LARGEST, le=LARGEST)]


class Progress(Struct, frozen=True, forbid_unknown_fields=True):
    member: str | None = None  # None for a team
    episodes: Count = 0
    gains: Count = 0  # episodes that earned more than the usual return
    usual_return: Number = 0.0


class Exploring:
    def __init__(self, members: list[Progress] | None = None, earned: list[tuple[str, float]] | None = None) -> None:
        self.members = {each.member: each for each in members or ()}
        self.earned = dict(earned or ())  # so far in each unfinished episode, by the id of its latest choice

    def epsilon(self, member: str | None, role: Role) -> float:
        progress = self.members.get(member)
        if progress is None or role.schedule == "fixed":
            return role.epsilon
        decays = progress.gains if role.schedule == "reward" else progress.episodes
        return max(min(role.epsilon, role.epsilon_min), role.epsilon * role.epsilon_decay**decays)

    def carry_on(self, episode: Episode, reward: float) -> None:
        self.earned[episode.id] = held(self.earned.pop(episode.after or "", 0.0) + reward)
        if len(self.earned) > MAX_OPEN:
            del self.earned[next(iter(self.earned))]

    def finish(self, episode: Episode, reward: float) -> None:
        member, total = episode.context.member, held(self.earned.pop(episode.id, 0.0) + reward)
        was = self.members.pop(member, None) or Progress(member, usual_return=total)
        # Against the member's own record, so that rewards of any size and sign need no threshold.
        usual = was.usual_return + (total - was.usual_return) / min(was.episodes + 1, RECENT)
        self.members[member] = Progress(member, was.episodes + 1, was.gains + (total > was.usual_return), held(usual))
        if len(self.members) > MAX_MEMBERS:
            del self.members[next(iter(self.members))]
