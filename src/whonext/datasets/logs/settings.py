"""The fields of a logged request that a provider was sent. Only those named here pass, so no key or header does."""

from __future__ import annotations

import re
from typing import Any

from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.records import decoded, number, object_in, snake_case
from whonext.wire.chat import Json

_NAMES: dict[type | tuple[type, ...], str] = {
    int: "max_tokens max_completion_tokens max_output_tokens max_tool_calls n seed top_k top_logprobs",
    float: "temperature top_p min_p frequency_penalty presence_penalty repetition_penalty",
    bool: "stream logprobs parallel_tool_calls",
    str: "model instructions user safety_identifier service_tier reasoning_effort verbosity truncation speed "
    "inference_geo prompt_cache_key prompt_cache_retention previous_response_id",
    list: "tools functions stop_sequences modalities include mcp_servers",
    dict: "response_format text reasoning thinking output_config output_format stream_options logit_bias audio "
    "prediction web_search_options prompt_cache_options cache_control chat_template_kwargs prompt",
    (str, list): "system stop",
    (str, dict): "tool_choice function_call conversation container",
    (list, dict): "context_management",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_NESTED = ("model_kwargs", "extra_body", "model_parameters")  # whose fields were sent as the body's own
_SECRET = re.compile(r"((api|access|secret)_?key|(api|access|auth\w*)_token|secret|password|authorization|headers)$")
_FILLED_IN = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}


def settings_in(fields: Json) -> Json:
    settings: Json = {}
    for key, value in fields.items():
        if value is None:
            continue
        if (name := snake_case(key)) in _NESTED:
            settings |= settings_in(object_in(value))
        elif name in _KINDS and (typed := _typed(value, _KINDS[name])) is not None:
            settings[name] = typed
        elif name == "response_format" and decoded(value):  # the name of a class
            raise Unreadable(causes.NO_SCHEMA)
        elif name in ("tools", "functions") and decoded(value):
            raise Unreadable(causes.MISSHAPEN)
    return settings


def is_secret(name: str) -> bool:
    return _SECRET.search(snake_case(name)) is not None


def without_defaults(settings: Json) -> Json:
    """For a logger that writes OpenAI's defaults where the app set nothing. Some models refuse them."""
    if not settings.keys() >= _FILLED_IN.keys():
        return settings
    return {key: value for key, value in settings.items() if key not in _FILLED_IN or number(value) != _FILLED_IN[key]}


def _typed(value: Any, kind: type | tuple[type, ...]) -> Any:
    """Cells, and some exporters' fields, hold every value as text."""
    if kind is int or kind is float:
        if type(value) is int or (found := number(value)) is None:
            return value if type(value) is int else None
        return int(found) if kind is int else found
    if kind is bool:
        return {"true": True, "false": False}.get(str(value).lower())
    if kind is not str and isinstance(found := decoded(value), kind) and not isinstance(found, str):
        return found or None
    return value if isinstance(value, kind) and value else None
