"""Snapshots of the policy that are kept for people: to list, compare, test, go back to and carry elsewhere."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from whonext.core.errors import InputError, StoreError
from whonext.core.goals import Goal
from whonext.core.policy import Situation
from whonext.core.records import Configuration, Context, Profile
from whonext.core.store import Checkpoint
from whonext.core.task import OTHER_TYPES, UNTYPED
from whonext.core.text import moment
from whonext.learning.journal import Journal
from whonext.learning.learned import LearnedState, everything, table_of
from whonext.policies import make_policy
from whonext.policies.base import BasePolicy

HOURLY, IMPORTED, BEFORE_ROLLBACK = "hourly", "imported", "before rollback"
EXPORT_FORMAT = 1
MAX_TYPES_COMPARED = 100
LEAST_CHANGE = 0.005  # in expected score


class CheckpointContents(msgspec.Struct):
    """What a snapshot holds, and what its export is. There is no task text in it."""

    whonext_snapshot: int
    policy: dict[str, Any]  # its name and settings
    state: dict[str, Any]
    profiles: list[Profile]
    task_types: dict[str, Context]  # the busiest


class Packed(NamedTuple):
    """A snapshot on its way to the store."""

    body: bytes
    time: float
    position: int
    rated: int


def rated_in(learned: LearnedState) -> int:
    return sum(totals.rated for totals in learned.aggregates.values())


class Checkpoints:
    def __init__(self, journal: Journal, config: Configuration) -> None:
        self._journal, self._config = journal, config
        self._store, self._scope, self._member = journal.store, journal.scope, config.member

    def list(self) -> list[dict[str, Any]]:
        """Newest first."""
        kept = self.kept()
        return [
            {"id": each.serial, "time": moment(each.time), "reason": each.reason, "rated": each.rated} for each in kept
        ]

    def take(self, reason: str = "manual") -> int:
        """Keep the policy as it is now, and return the snapshot's id."""
        with self._journal.transaction() as learned:
            packed = self.pack(learned)
            self._journal.replica.drain()
            return self.keep(packed.result(), reason)

    def pack(self, learned: LearnedState) -> Future[Packed]:
        """The slow half of `take`, which runs on a thread as refits are. Call it while reading the replica."""
        totals, where = learned.totals(self._member), (self._journal.clock(), learned.position, rated_in(learned))
        types = [kind for kind in totals.busiest() if kind not in (UNTYPED, OTHER_TYPES)][:MAX_TYPES_COMPARED]
        kinds = {kind: totals.context(kind) or Context() for kind in types}

        def packed(policy: BasePolicy) -> Packed:
            contents = CheckpointContents(
                EXPORT_FORMAT, table_of(policy), policy.save(), [*self._config.profiles], kinds
            )
            return Packed(_body(contents), *where)

        return learned.query(packed)

    def keep(self, packed: Packed, reason: str) -> int:
        """The other half. Needs a transaction."""
        serial = max((each.serial for each in self._store.kept(self._scope)), default=0) + 1
        kept = Checkpoint(serial, packed.time, packed.position, reason, packed.rated, self._member)
        self._store.keep(self._scope, kept, packed.body)
        return serial

    def kept(self) -> Sequence[Checkpoint]:
        """The member's own and its fleet's hourly ones, newest first."""
        return [each for each in self._store.kept(self._scope) if each.member == self._member or each.reason == HOURLY]

    def thin(self, hourly: int, in_use: Collection[int]) -> None:
        """Only hourly ones are ever dropped."""
        old = [each.serial for each in self._store.kept(self._scope) if each.reason == HOURLY][hourly:]
        self._store.drop_kept(self._scope, [serial for serial in old if serial not in in_use])

    def find(self, id: int) -> Checkpoint:
        kept = self.kept()
        for each in kept:
            if each.serial == id:
                return each
        known = f"the latest are {', '.join(str(each.serial) for each in kept[:5])}" if kept else "there are none yet"
        raise InputError(f"there is no snapshot {id!r}; {known}")

    def contents(self, id: int) -> CheckpointContents:
        body = self._store.kept_body(self._scope, self.find(id).serial)
        try:
            return msgspec.json.decode(zlib.decompress(body or b""), type=CheckpointContents)
        except (zlib.error, msgspec.DecodeError) as error:
            raise StoreError(f"snapshot {id} is damaged ({error}); choose another") from None

    def policy(self, id: int) -> BasePolicy:
        """The policy as it was, and told of today's agents."""
        policy = self._loaded(self.contents(id))
        policy.meet(self._config.profiles)
        return policy

    def export(self, id: int) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self.contents(id)))
        return data

    def import_(self, data: Mapping[str, Any]) -> int:
        """Keep an exported snapshot, and return its id here. It serves nothing until it is tested or restored."""
        format = data.get("whonext_snapshot") if isinstance(data, Mapping) else None
        if format != EXPORT_FORMAT:
            newer = isinstance(format, int) and format > EXPORT_FORMAT
            raise InputError(
                "that snapshot is from a newer whonext; upgrade" if newer else "that is not an exported snapshot"
            )
        try:
            contents = msgspec.convert(data, CheckpointContents)
            msgspec.json.encode(contents)  # the store can't hold a lone surrogate
            self._view(contents, dict(islice(contents.task_types.items(), MAX_TYPES_COMPARED)))
        except Exception as error:
            raise InputError(f"that snapshot can't be used, and was not imported: {error}") from None
        with self._journal.transaction() as learned:
            return self.keep(Packed(_body(contents), self._journal.clock(), learned.position, 0), IMPORTED)

    def diff(self, old: int, new: int) -> dict[str, Any]:
        """What differs: agents, settings, and for each task type the first choice and the expected scores."""
        first, second = self.contents(old), self.contents(new)
        types = second.task_types | first.task_types
        before, after = self._view(first, types), self._view(second, types)
        was, now = ({profile.name: profile for profile in each.profiles} for each in (first, second))
        changes = []
        for kind in before:
            (old_choice, old_scores), (new_choice, new_scores) = before[kind], after[kind]
            moved = {
                name: [old_scores[name], score]
                for name, score in new_scores.items()
                if abs(score - old_scores.get(name, score)) >= LEAST_CHANGE
            }
            if moved or old_choice != new_choice:
                changes.append({"task_type": kind, "first_choice": [old_choice, new_choice], "expected_score": moved})
        return {
            "from": old,
            "to": new,
            "policy": None if first.policy == second.policy else [first.policy, second.policy],
            "added": [name for name in now if name not in was],
            "removed": [name for name in was if name not in now],
            "changed": [name for name in now if was.get(name, now[name]) != now[name]],
            "types": changes,
        }

    def _loaded(self, contents: CheckpointContents) -> BasePolicy:
        # The team's own policy may be of a class that only the team has.
        ours = contents.policy == table_of(self._journal.blank)
        policy = copy.deepcopy(self._journal.blank) if ours else make_policy(contents.policy)
        policy.load(contents.state)
        return policy

    def _view(
        self, contents: CheckpointContents, types: Mapping[str, Context]
    ) -> dict[str, tuple[str, dict[str, float]]]:
        policy, names = self._loaded(contents), tuple(profile.name for profile in contents.profiles)
        tradeoff = msgspec.convert(self._config.goal, Goal).tradeoff()
        view = {}
        for kind, context in {"(all)": everything(self._config.context), **types}.items():
            odds = policy.distribution(Situation(context or Context(), names, tradeoff=tradeoff, explore=False))
            beliefs = policy.latest_estimates(context, names)
            view[kind] = (
                max(odds, key=odds.__getitem__),
                {name: each.score for name, each in beliefs.items() if each.scored},
            )
        return view


def _body(contents: CheckpointContents) -> bytes:
    return zlib.compress(msgspec.json.encode(contents), level=1)
