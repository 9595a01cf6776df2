"""A team's stepwise calls over HTTP, for clients that run the agents themselves."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from msgspec import UNSET

from whonext.core.errors import CallFailed, InputError, Unanswered
from whonext.core.open_tasks import OpenTask
from whonext.core.task import TOKEN_COUNTS, Reply
from whonext.execution.stepwise import Progress, standing_of
from whonext.server.decision_bodies import Begin, Choose, Finish, Report, TaskResult, TaskState, route
from whonext.server.guard import needs_operator
from whonext.server.http import ApiError, invalid
from whonext.server.keys import Client
from whonext.server.open_tasks import OpenTasks, digest_of
from whonext.server.routing import Table
from whonext.team import Team

LEASE_SECONDS = 600  # longer than a check or a scorer takes

_log = logging.getLogger("whonext.server")


class Tasks:
    def __init__(self, team: Team) -> None:
        self._team, self._open = team, OpenTasks(team.store, team.name, LEASE_SECONDS)
        self._timeouts = {agent.name: agent.timeout or 0.0 for agent in team.agents}
        self.table: Table = {
            "/v1/tasks": ("POST", route(Begin, self._begin)),
            "/v1/tasks/{id}/choose": ("POST", route(Choose, self._choose)),
            "/v1/tasks/{id}/report": ("POST", route(Report, self._report)),
            "/v1/tasks/{id}/finish": ("POST", route(Finish, self._finish)),
        }

    def _begin(self, client: Client, body: Begin) -> TaskState:
        if not self._team.stores_text:
            message = "an open task's text is kept in the store, which store_text = false forbids; use the library"
            raise ApiError(403, "text_not_stored", message)
        self._sweep()
        options: Any = msgspec.structs.asdict(body) | {"owner": client.owner}
        key = options.pop("idempotency_key")
        begun = self._team.begin(**options) if key is None else None
        id = begun["id"] if begun else digest_of(self._team.name, client.owner, key)
        with self._open.leased(id, beginning=True) as task:
            if not task.requests:
                task.progress = begun or self._team.begin(**options, id=task.id)
                task.owner, task.requests = client.owner, [digest_of(body)]
            elif task.requests[0] != digest_of(body):
                raise ApiError(409, "key_reused", "another task was begun with this key", "idempotency_key")
            return _state(task)

    def _choose(self, client: Client, body: Choose, id: str) -> TaskState:
        if body != Choose() and not client.is_operator:
            raise needs_operator("a supervisor's choice", "forced")
        with self._owned(client, id) as task:
            state = _state(task)
            if task.progress is not None and state.next is None and state.ended is None:
                forced = ... if body.forced is UNSET else body.forced
                task.progress = self._team.choose(task.progress, forced=forced, cost=body.cost)
                task.call_seconds = self._timeouts.get(task.progress["next"], 0.0)
            elif body.forced not in (UNSET, state.next):
                raise ApiError(409, "already_chosen", "this step was already chosen", "forced")
            return _state(task)

    def _report(self, client: Client, body: Report, id: str) -> TaskState:
        outcome = _outcome(body)
        with self._owned(client, id) as task:
            state, reports = _state(task), task.requests[1:]
            if body.step < len(reports):
                if reports[body.step] != digest_of(body):
                    raise ApiError(409, "already_reported", f"step {body.step} has another report, which stands")
            elif task.progress is None or state.next is None or body.step != state.step:
                raise ApiError(409, "not_chosen", f"step {body.step} is not open; choose gives the step to report on")
            else:
                task.progress, task.call_seconds = self._team.report(task.progress, outcome, body.latency), 0.0
                task.requests.append(digest_of(body))
            return _state(task)

    def _finish(self, client: Client, body: Finish, id: str) -> dict[str, Any] | None:
        if body.returned is not None and not client.is_operator:
            raise needs_operator("picking the reply", "returned")
        with self._owned(client, id) as task:
            if task.progress is not None:
                if not body.cancelled and _state(task).ended is None:  # it would be logged as the policy's own stop
                    raise ApiError(409, "not_ended", 'choose and report until next is null, or send "cancelled": true')
                task.result, task.progress = msgspec.to_builtins(self._logged(task.progress, body)), None
            return task.result

    def _logged(self, progress: Progress, how: Finish) -> TaskResult:
        if progress["next"] is not None:  # it may have been paid for
            progress = self._team.report(progress, CallFailed("cancelled", "the client never reported on this call"))
        ended = "cancelled" if how.cancelled else standing_of(progress).ended or "policy"
        try:
            got = self._team.finish(progress, cancelled=how.cancelled, returned=how.returned)
        except Unanswered as error:
            return TaskResult(progress["id"], ended, error.cost)
        return TaskResult(got.id, ended, got.cost, got.agent, got.step, got.text, got.steps[got.step].answer, got.score)

    @contextmanager
    def _owned(self, client: Client, id: str) -> Iterator[OpenTask]:
        """Another's task gets the same error as one that doesn't exist."""
        if (seen := self._open.get(id)) is not None and (client.is_operator or seen.owner in client.owns):
            with self._open.leased(id) as task:
                if task.requests:
                    yield task
                    return
        raise ApiError(404, "task_not_found", f"this key has no task {id!r:.80}; an idle one ends after an hour", "id")

    def _sweep(self) -> None:
        """Log abandoned tasks as cancelled, so that their cost counts, and forget those that were finished."""
        for idle in self._open.expired():
            with suppress(ApiError), self._open.leased(idle.id) as task:
                if task.version == idle.version + 1:  # no call came meanwhile
                    try:
                        if task.progress is not None:
                            self._logged(task.progress, Finish(cancelled=True))
                    except InputError as error:
                        _log.warning("The abandoned task %s could not be logged: %s", task.id, error)
                    task.progress = task.result = None


def _state(task: OpenTask) -> TaskState:
    if task.progress is None:
        return TaskState(task.id, len(task.requests) - 1, None, None, (task.result or {}).get("ended"), None)
    return TaskState(task.id, *standing_of(task.progress))


def _outcome(body: Report) -> Reply | CallFailed:
    if body.failure is not None and body.text is None:
        return CallFailed(body.failure, body.error or body.failure, retry_after=body.retry_after, cost=body.cost)
    if body.failure is None and body.text is not None:
        return Reply(body.text, body.answer, body.cost, **{name: getattr(body, name) for name in TOKEN_COUNTS})
    raise invalid('give either the reply as "text", or a "failure" such as "timeout"')
