"""Tasks are kept in the store between a client's calls, so that any worker can go on and no client can alter them."""

from __future__ import annotations

import hashlib
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from whonext.core.errors import StoreError
from whonext.core.open_tasks import FINISHED, IDLE_SECONDS, OPEN, OpenTask, tasks_scope
from whonext.core.store import Store
from whonext.server.http import ApiError

MAX_OPEN = 10_000  # for a team, over all workers
SWEEP_SECONDS = 60
SWEPT_AT_ONCE = 50  # so that no call waits long for tasks that others left
PATIENCE = 5.0  # seconds that a call waits for another call on the same task


class OpenTasks:
    def __init__(self, store: Store, member: str, lease_seconds: float) -> None:
        self._store, self._scope, self._lease_seconds = store, tasks_scope(member), lease_seconds
        self._due: deque[int] = deque()  # serials
        self._listed = 0.0

    def get(self, id: str) -> OpenTask | None:
        task = self._read(_serial(id))
        return task if task is not None and task.id == id else None

    def expired(self) -> list[OpenTask]:
        """Some of them, the open ones first. Each call gives the next few."""
        now, tasks = time.time(), []
        if not self._due and now - self._listed >= SWEEP_SECONDS:
            self._listed = now
            for shelf in (OPEN, FINISHED):
                self._due += (each.serial for each in self._store.snapshots(self._scope, shelf) if each.position < now)
        with suppress(IndexError):
            for _ in range(SWEPT_AT_ONCE):
                tasks.append(self._read(self._due.popleft()))
        return [task for task in tasks if task is not None and max(task.expires, task.leased_until) < now]

    @contextmanager
    def leased(self, id: str, *, beginning: bool = False) -> Iterator[OpenTask]:
        """No other call has the task meanwhile. What is left in it is saved, and an empty one is removed."""
        deadline = time.monotonic() + PATIENCE
        while (task := self._lease(id, beginning)) is None:
            if time.monotonic() > deadline:
                raise _busy()
            time.sleep(0.02)
        try:
            yield task
        except BaseException:
            with suppress(StoreError, ApiError):
                self._release(task)
            raise
        self._release(task)

    def _lease(self, id: str, beginning: bool) -> OpenTask | None:
        with self._store.transaction():
            stored = self.get(id)
            if beginning and stored is None and self._store.count_snapshots(self._scope, OPEN) >= MAX_OPEN:
                raise _full()
            task, now = stored or OpenTask(id), time.time()
            if task.leased_until > now:
                return None
            task.leased_until = now + self._lease_seconds
            self._save(task)
            return task

    def _release(self, task: OpenTask) -> None:
        with self._store.transaction():
            if (stored := self.get(task.id)) is None or stored.leased_until != task.leased_until:
                raise _busy()  # the lease ran out, and another call took it
            task.leased_until = 0.0
            if task.progress is None:
                for shelf in (OPEN, FINISHED):
                    self._store.drop_snapshots(self._scope, shelf, [_serial(task.id)])
            if task.progress is not None or task.result is not None:
                self._save(task)

    def _save(self, task: OpenTask) -> None:
        task.version += 1
        task.expires = int(time.time() + task.call_seconds + IDLE_SECONDS)
        shelf, body = OPEN if task.result is None else FINISHED, msgspec.json.encode(task)
        self._store.save_snapshot(self._scope, shelf, _serial(task.id), task.expires, body, task.version - 1)

    def _read(self, serial: int) -> OpenTask | None:
        body = self._store.snapshot(self._scope, OPEN, serial) or self._store.snapshot(self._scope, FINISHED, serial)
        return None if body is None else msgspec.json.decode(body, type=OpenTask)


def digest_of(*parts: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=14).hexdigest()


def _serial(id: str) -> int:
    return int(digest_of(id), 16) % 2**63


def _full() -> ApiError:
    message = f"{MAX_OPEN:,} tasks are open, which is the limit; finish or cancel some. An idle one ends after an hour"
    return ApiError(429, "too_many_open_tasks", message, headers={"retry-after": str(SWEEP_SECONDS)})


def _busy() -> ApiError:
    return ApiError(409, "busy", "another call on this id is in progress; try again", headers={"retry-after": "1"})
