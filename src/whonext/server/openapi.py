"""The gateway's OpenAPI description. Of a chat request it lists only what the gateway reads."""

from __future__ import annotations

import re
from importlib.metadata import version
from typing import Any

import msgspec

from whonext.chooser import Choice
from whonext.core.aliases import ROUTED
from whonext.core.scores import MAX_NAMED_SCORES
from whonext.core.text import MAX_LABEL
from whonext.providers.stateless import OPERATIONS
from whonext.reports.review import MAX_ITEMS
from whonext.server import decision_bodies as bodies
from whonext.server.ratings import MAX_BATCH

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_UNIT = {"type": ["number", "boolean"], "minimum": 0, "maximum": 1}
_STEP = {"type": "integer", "minimum": 0}
_OBJECT = {"type": "object"}
_BOOLEAN = {"type": "boolean"}
_NAME = _TEXT | {"minLength": 1, "maxLength": MAX_LABEL, "description": "One line of printable text."}
_FLAG = {"description": "true or false, as text or not."}
_STICKY = {
    "description": "Keeps a user on one side of a rollout or a test: "
    "the first given of the x-whonext-user header, safety_identifier and user.",
}
_EVENTS = {"text/event-stream": {"schema": {"type": "object", "properties": {"data": _TEXT}}}}  # of each event
SCORE = {"id": "1a2cb9e0cebcf3b125706602399", "score": 1}
_HELLO = {"model": ROUTED, "messages": [{"role": "user", "content": "What is 6 x 7?"}]}


def _object(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "required": list(required), "properties": properties, "additionalProperties": True}


def _list(items: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": items, **limits}


def _or_null(schema: Schema) -> Schema:
    return schema | {"type": [schema["type"], "null"]}


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}


def _operation(id: str, summary: str, content: Schema, body: Schema | None = None, **more: Any) -> Schema:
    error = {"description": "An error", "content": _json({"$ref": "#/components/schemas/Error"})}
    responses = {"200": {"description": summary, "content": content}, "default": error}
    request = {"requestBody": {"required": True, "content": _json(body)}} if body else {}
    return {"operationId": id, "summary": summary, "responses": responses, **request, **more}


def _chat() -> Schema:
    key = _STICKY | {"type": ["string", "integer", "null"]}
    request = _object(
        "model",
        "messages",
        model={"anyOf": [{"const": ROUTED}, _TEXT], "description": f"{ROUTED} routes, and an agent's name goes to it."},
        messages=_list(_object("role", role=_TEXT), minItems=1),
        stream=_or_null({"type": "boolean"}),
        stream_options=_or_null(_object(include_usage=_or_null({"type": "boolean"}))),
        metadata=_or_null(_object(task_type=_or_null(_TEXT), deliberate=_FLAG)),
        safety_identifier=key,
        user=key,
    ) | {"examples": [_HELLO]}
    completion = _object("id", "choices", id=_TEXT, model=_TEXT, choices=_list(_OBJECT), usage=_OBJECT)
    operation = _operation(
        "chat",
        "An OpenAI chat completion, whose id is the episode's",
        _json(completion) | _EVENTS,
        request,
        parameters=[
            {"name": f"x-whonext-{name}", "in": "header", "schema": schema}
            for name, schema in (
                ("task-type", _TEXT),
                ("deliberate", _TEXT | _FLAG),
                ("user", _TEXT | _STICKY),
                ("run", _TEXT),
                ("subagent", _TEXT),
                ("site", _TEXT),
            )
        ],
    )
    named = ("episode", "agent", "site", "cost", "release")
    operation["responses"]["200"]["headers"] = {f"x-whonext-{name}": {"schema": _TEXT} for name in named}
    episode = "$response.header.x-whonext-episode"
    operation["responses"]["200"]["links"] = {
        "explain": {"operationId": "explain", "parameters": {"id": episode}},
        "feedback": {"operationId": "feedback", "requestBody": {"id": episode, "score": 1}},
    }
    return operation


def _messages() -> dict[str, Schema]:
    turn = _object("role", role={"enum": ["user", "assistant", "system"]})
    request = _object(
        "model", "messages", model={"anyOf": [{"const": ROUTED}, _TEXT]}, messages=_list(turn, minItems=1)
    ) | {"examples": [_HELLO | {"max_tokens": 1000}]}
    message = _json(_object("id", "content", id=_TEXT, content=_list(_OBJECT), usage=_OBJECT))
    message |= _EVENTS
    count = _json(_object("input_tokens", input_tokens={"type": "integer"}))
    return {
        "/v1/messages": {
            "post": _operation("messages", "An Anthropic message, whose id is the episode's", message, request)
        },
        "/v1/messages/count_tokens": {
            "post": _operation("count_tokens", "An estimate of the input's tokens", count, request)
        },
    }


def _responses() -> Schema:
    request = _object(
        "model",
        model={"anyOf": [{"const": ROUTED}, _TEXT]},
        input={"anyOf": [_or_null(_TEXT), _list(_OBJECT)]},
        previous_response_id=_or_null(_TEXT),
        store=_or_null({"type": "boolean"}),
        stream=_or_null({"type": "boolean"}),
    ) | {"examples": [{"model": ROUTED, "input": "What is 6 x 7?"}]}
    response = _json(_object("id", "output", id=_TEXT, output=_list(_OBJECT), usage=_OBJECT))
    response |= _EVENTS
    return _operation("responses", "An OpenAI response, whose id is the episode's", response, request)


def _feedback() -> Schema:
    named = {"type": "object", "additionalProperties": _UNIT, "minProperties": 1, "maxProperties": MAX_NAMED_SCORES}
    step = _or_null(_STEP) | {"description": "One of the replies that /v1/review lists. For the operator."}
    rating = _object("score", id=_NAME, run=_NAME, score={"oneOf": [_UNIT, named]}, source=_or_null(_NAME), step=step)
    rating["oneOf"] = [{"required": ["id"]}, {"required": ["run"]}]
    batch = _list(rating, maxItems=MAX_BATCH)
    counts = _object("received", "new", received={"type": "integer"}, new={"type": "integer"})
    body = {"anyOf": [rating, batch, _object("feedback", feedback=batch)], "examples": [SCORE]}
    return _operation("feedback", "Store scores of this key's episodes, all or none", _json(counts), body)


def _review() -> Schema:
    calls = _list(_object("name", "arguments", name=_TEXT, arguments=_TEXT))
    score = _or_null({"type": "number"})
    reply = _object("step", "text", step=_STEP, text=_TEXT, answer=_or_null(_TEXT), score=score, tool_calls=calls)
    about = {"task_type": _or_null(_TEXT), "site": _TEXT, "messages": _list({"type": "object"})}
    item = _object("id", "text", "replies", id=_TEXT, text=_TEXT, **about, graded=_BOOLEAN, replies=_list(reply))
    asked = {"limit": {"type": "integer", "minimum": 0, "maximum": MAX_ITEMS}, "rated": _BOOLEAN, "site": _TEXT}
    return _operation(
        "review",
        "Pairs of replies that a proof waits for, and lone ones that check the judge, for the operator",
        _json(_object("data", data=_list(item))),
        parameters=[{"name": name, "in": "query", "schema": schema} for name, schema in asked.items()],
    )


def _decisions() -> tuple[Schema, Schema]:
    """The paths of tasks and choosers, and the schemas that they refer to."""
    task, chooser = "/v1/tasks/{id}", "/v1/choosers/{name}"
    calls: list[tuple[str, str, str, Any, Any]] = [
        ("/v1/tasks", "begin", "Begin a task whose agents the client runs", bodies.Begin, bodies.TaskState),
        (f"{task}/choose", "choose", "The agent to run, or null to finish", bodies.Choose, bodies.TaskState),
        (f"{task}/report", "report", "Say how the chosen agent did", bodies.Report, bodies.TaskState),
        (f"{task}/finish", "finish", "Log the task, and get the reply to use", bodies.Finish, bodies.TaskResult),
        (f"{chooser}/choose", "chooser_choose", "Pick an action", bodies.ChoiceRequest, Choice),
        (f"{chooser}/feedback", "chooser_feedback", "Score a choice", bodies.ChoiceFeedback, dict[str, int]),
    ]
    paths: Schema = {}
    schemas: Schema = {}
    for path, id, summary, *types in calls:
        (taken, given), named = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
        names = [name for name in ("id", "name") if f"{{{name}}}" in path]
        parameters = [{"name": name, "in": "path", "required": True, "schema": _TEXT} for name in names]
        operation = _operation(id, summary, _json(given), taken, parameters=parameters)
        operation["requestBody"]["required"] = bool(named[types[0].__name__]["required"])
        paths[path], schemas = {"post": operation}, schemas | named
    paths["/v1/tasks"]["post"]["responses"]["200"]["links"] = {
        id: {"operationId": id, "parameters": {"id": "$response.body#/id"}} for id in ("choose", "report", "finish")
    }
    listed = _object("data", data=_list(_object("name", "actions", name=_TEXT, actions=_list({}))))
    paths["/v1/choosers"] = {"get": _operation("choosers", "The choosers, with their groups and fleets", _json(listed))}
    return paths, schemas


def _passed_on(upstream: str) -> Schema:
    paths: Schema = {}
    for path, operation in OPERATIONS[upstream].items():
        described = _operation(re.sub(r"\W+", "_", f"upstream/{path}"), f"Passed on to {upstream}", {"*/*": {}})
        described["responses"]["default"]["content"] = {"*/*": {}}
        if operation.method == "POST":
            described["requestBody"] = {"content": _json({}) | {"multipart/form-data": {"schema": _OBJECT}}}
        if "{id}" in path:
            described["parameters"] = [{"name": "id", "in": "path", "required": True, "schema": _TEXT}]
        paths[f"/v1/{path}"] = {operation.method.lower(): described}
    return paths


def document(upstream: str | None = None) -> Schema:
    decisions, schemas = _decisions()
    by_id = [{"name": "id", "in": "path", "required": True, "schema": _TEXT}]
    model = _object("id", id=_TEXT, object=_TEXT, created={"type": "integer"}, owned_by=_TEXT)
    trial = {"type": ["object", "null"]}
    health = _object(
        "ok", ok={"type": "boolean"}, problems=_list(_TEXT), release=trial, test=trial, convergence=_OBJECT
    )
    error = _object("message", message=_TEXT, type=_TEXT, code=_TEXT, param={"type": ["string", "null"]})
    reads = {
        "/v1/models": _operation("models", "The router and the agents", _json(_object("data", data=_list(model)))),
        "/v1/models/{id}": _operation("model", "One model", _json(model), parameters=by_id),
        "/v1/episodes/{id}": _operation("explain", "Who was asked, and why", _json(_OBJECT), parameters=by_id),
        "/v1/review": _review(),
        "/v1/status": _operation("status", "Who is best at what, for the operator", _json(_OBJECT)),
        "/v1/sites": _operation(
            "sites", "The call sites, for the operator", _json(_object("data", data=_list(_OBJECT)))
        ),
        "/health": _operation("health", "Totals and problems", _json(health), security=[{}, {"key": []}]),
        "/metrics": _operation("metrics", "Prometheus metrics, for the operator", {"text/plain": {"schema": _TEXT}}),
        "/openapi.json": _operation("openapi", "This document", _json(_OBJECT), security=[]),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "whonext gateway", "version": version("whonext")},
        "security": [{"key": []}],
        "paths": {
            "/v1/chat/completions": {"post": _chat()},
            **_messages(),
            "/v1/responses": {"post": _responses()},
            "/v1/feedback": {"post": _feedback()},
            **decisions,
            **{path: {"get": operation} for path, operation in reads.items()},
            **({} if upstream is None else _passed_on(upstream)),
        },
        "components": {
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
            "schemas": {"Error": _object("error", error=error), **schemas},
        },
    }
