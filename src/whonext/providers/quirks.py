"""What particular models and servers refuse or need, and when models shut down. `adapter.py` acts on it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Literal

from whonext.providers.prompt_cache import TAKES_BREAKPOINTS

Quirk = Literal[
    # It refuses:
    "sampling",
    "stop",
    "forced_tool_choice",
    "effort",
    "schema_union",  # anyOf and its kin, at the top of a tool's schema
    "stream_options",
    "max_tokens",  # and takes max_completion_tokens
    "logprobs",
    "reasoning_content",  # this and the next three, on earlier turns
    "reasoning",
    "reasoning_details",
    "extra_content",
    "cache_markers",
    "billing_line",  # it takes Claude Code's as part of the prompt
    "second_system_message",
    "user_after_result",
    # It needs or takes:
    "plain_tool_names",
    "plain_call_ids",
    "nine_character_ids",
    "cache_control",
    "prompt_cache_breakpoint",
    "markers_for_sure",  # so one that it refuses is the caller's mistake
    "signed_thinking",
    "own_reasoning",
    "thought_signature",
    "developer_role",
    "bound_thinking",  # its thinking holds only while all before it is unchanged; it takes system turns
]

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")
NO_SIGNATURE = "skip_thought_signature_validator"  # Google's word for a call that Gemini did not make
BILLS_IN_DOLLARS = re.compile(r"(^|\.)openrouter\.ai$")  # hosts whose usage has the billed `cost`

_OPENAI_HOST = r"(^|\.)(api\.openai\.com|openai\.azure\.com)$"
OPENAI_REASONS = r"o\d|gpt-([5-9]|\d\d(?!-turbo))"
_OPENAI_MODEL = r"o\d|(chat)?gpt-"
_MISTRAL = r".*(mi[sx]|mini|code|dev|magi|pix)s?tral"
_OFF_BY_DEFAULT = r"gpt-5\.[1-4](?!.*-(pro|chat))"

# Which of OpenAI's two APIs a call needs. The list of models that have only Responses is the SDK's.
HAS_RESPONSES = re.compile(r"((\w+\.)?api\.openai\.com|[\w-]+\.openai\.azure\.com/openai)/v1/chat/completions")
RESPONSES_ONLY = re.compile(
    r"(o\d|gpt-[\d.]+)(-\w+)?-(pro|codex|deep-research|cyber|rosalind|law|healthcare)\b"
    r"|codex-|computer-use|gpt-(daybreak|rosalind)"
)
TOOLS_NEED_RESPONSES = re.compile(r"gpt-(5\.[4-9]|[6-9])")  # unless reasoning is off
CHAT_ONLY = re.compile(r"-search-|-audio")


@dataclass(frozen=True, slots=True)
class Rule:
    """It holds where all of its conditions do."""

    quirks: tuple[Quirk, ...]
    model: str = ""  # a pattern for the start of the name, without a relay's "maker/"
    host: str = ""  # a pattern for any part of the host
    provider: str | None = None
    unless_effort: tuple[str | None, ...] = ()  # None stands for a request that names no effort


RULES = (
    Rule(("max_tokens", "developer_role"), host=_OPENAI_HOST),  # Ollama ignores the one, and DeepSeek refuses the other
    Rule(("max_tokens", "developer_role", "logprobs"), OPENAI_REASONS),
    Rule(("sampling",), _OFF_BY_DEFAULT, unless_effort=("none", None)),
    Rule(("sampling",), rf"(?!{_OFF_BY_DEFAULT}|gpt-5-chat)({OPENAI_REASONS})", unless_effort=("none",)),
    Rule(("stop",), r"o3(?!-mini)|o4|gpt-6\.3-astra|gpt-6-luna"),
    Rule(("effort",), r"(chat)?gpt-[34]"),
    Rule(("schema_union",), r"o\d|(chat)?gpt-\d|claude"),
    Rule(("forced_tool_choice",), r"claude-((fable|mythos)-5[-.][12]|(opus|sonnet)-5[-.][56])\b|deepseek-reasoner"),
    Rule(("effort",), r"claude-(3|haiku-4|sonnet-4(?![-.]6)|opus-4(?![-.][5-8]\b))", provider="anthropic"),
    Rule(("sampling",), r"([a-z]+\.)*claude", provider="anthropic"),  # in the API version that we send
    Rule(("bound_thinking",), r"([a-z]+\.)*claude-((fable|mythos)-5[-.][1-9]\b|[a-z]+-(5[-.][5-9]|[6-9])\b)"),
    Rule(("thought_signature",), r"gemini-(?![12]\b)"),
    Rule(("own_reasoning",), host=r"(^|\.)api\.(deepseek\.com|moonshot\.(ai|cn)|kimi\.com)$", provider="openai"),
    Rule(("signed_thinking", "cache_control"), provider="anthropic"),
    Rule(("markers_for_sure",), host=r"^api\.anthropic\.com$"),
    Rule(("cache_control", "plain_call_ids"), r".*claude"),
    Rule(("cache_control",), rf"(?!{_OPENAI_MODEL})", host=r"(^|\.)(openrouter\.ai|aliyuncs\.com)$"),
    Rule(("prompt_cache_breakpoint",), rf"([a-z]+\.)*({TAKES_BREAKPOINTS.pattern})"),
    Rule(
        ("prompt_cache_breakpoint",), rf"(?!{_OPENAI_MODEL})", host=_OPENAI_HOST
    ),  # a deployment's name hides its model
    Rule(("cache_markers",), rf"(?!{TAKES_BREAKPOINTS.pattern})(o\d|(chat)?gpt-\d)"),
    Rule(("billing_line",), rf"(?!.*claude)({_MISTRAL}|.*(deepseek|qwen|kimi|glm|minimax|gpt|gem[im]|llama|grok))"),
    Rule(("plain_call_ids",), host=_OPENAI_HOST),
    Rule(("plain_call_ids",), _OPENAI_MODEL),
    Rule(("nine_character_ids", "user_after_result", "second_system_message"), _MISTRAL, provider="openai"),
    Rule(("second_system_message",), r"qwen-?3\.[5-9]", provider="openai"),
    Rule(("plain_tool_names",), r"gemini"),
)

# The first pattern that matches gives the efforts that a model takes. One that is not here is sent any.
_EFFORTS_TAKEN = (
    (r"gpt-6(-astra|\.1-sol|\.[23]-(sol|astra))", EFFORTS[2:]),
    (r"gpt-5\.[2-5]-pro", EFFORTS[3:6]),
    (r"gpt-5\.\d|gpt-6", ("none", *EFFORTS[2:])),
    (r"o\d|claude-opus-4[-.]5", EFFORTS[2:5]),
    (r"claude-(opus|sonnet)-4[-.]6", (*EFFORTS[2:5], "max")),
)

# How a 400 shows a quirk that the rules lack: it has the pattern, and words of REFUSES. NEEDS stands alone.
REFUSES = re.compile(
    r"unsupported|not (\w+ )?(support|permitted|allowed|accept|compatible)|n't support|incompatible|deprecated"
    r"|extra_forbidden|unrecognized|(unknown|unexpected) (\w+ )?(field|name|param|arg|key|propert)"
    r"|at the top level|only (the default|[\d.]+ is allowed)",
    re.IGNORECASE,
)
BAD_VALUE = re.compile(r"at most|more than|too (many|long|large)|maximum|minimum|between|range\b|empty", re.IGNORECASE)
NAMED: dict[Quirk, str] = {
    "sampling": rf"\b({'|'.join(SAMPLING)})\b",
    "stop": r"""[`'"]stop[`'"]|\bstop[ _]sequences?\b|(: |parameter |argument |^)stop\b""",
    "forced_tool_choice": r"\btool[_ ]choice\b",
    "effort": r"\b(reasoning_?)?effort\b",
    "schema_union": r"(any|one|all)Of.*top.level",
    "stream_options": r"\b(stream_options|include_usage)\b",
    "max_tokens": r"\bmax_tokens\b.*\bmax_completion_tokens\b",
    "reasoning_content": r"\breasoning_content\b",
    "reasoning": r"""[`'".]reasoning\b(?![. ]\w)""",
    "reasoning_details": r"\breasoning_details\b",
    "extra_content": r"\bextra_content\b",
    "cache_markers": r"\b(cache_?control|prompt_cache_(breakpoint|options))(?!\.?\w)",
}
NEEDS: dict[Quirk, str] = {
    "bound_thinking": r"bound to a different conversation",
    "own_reasoning": r"missing\W+reasoning_content|reasoning_content.{0,40}(is missing|must be passed)",
    "thought_signature": r"missing.{0,10}thought_signature",
}
# A refusal of the conversation's form. A chat template raises these, and servers report that under any status.
FORMS: dict[Quirk, str] = {
    "second_system_message": r"system (message|prompt|role)s?\b.{0,40}\b(beginning|first|start|only one|once)\b"
    r"|(one|single|multiple) system (message|prompt)|role .?system.? (after|is not supported)|roles must alternate",
    "user_after_result": r"role .?(user|system).? after role .?tool",
    "plain_tool_names": r"(tool|function)\S*[ .]name\b.{0,160}(too long|length|pattern|characters|must start|a-z)",
    "nine_character_ids": r"call.ids?\b.{0,200}length (of )?9\b",
    "plain_call_ids": r"(call.ids?|tool_calls\S*\.id|tool_?use\W* ?ids?)\b.{0,60}(too long|pattern|unique|duplicate)"
    r"|duplicate.{0,30}(call|tool_?use).?id",
}

# From the makers' SDKs. A snapshot that is not named goes with its model.
_SHUTDOWNS = {
    "2024-09-13": "gpt-3.5-turbo-16k gpt-3.5-turbo-0301 gpt-3.5-turbo-0613 gpt-3.5-turbo-16k-0613",
    "2024-12-06": "gpt-4-vision-preview",
    "2025-06-06": "gpt-4-32k gpt-4-32k-0314 gpt-4-32k-0613",
    "2025-07-28": "o1-preview",
    "2025-10-10": "gpt-4o-audio-preview-2024-10-01",
    "2025-10-27": "o1-mini",
    "2026-02-12": "codex-mini-latest",
    "2026-02-17": "chatgpt-4o-latest",
    "2026-03-26": "gpt-4-0125-preview gpt-4-turbo-preview gpt-4-0314",
    "2026-05-07": "gpt-4o-audio-preview gpt-4o-mini-audio-preview",
    "2026-07-23": "gpt-5.1-codex gpt-5.1-chat-latest gpt-5-chat-latest gpt-4o-search-preview "
    "gpt-4o-mini-search-preview",
    "2026-08-10": "gpt-5.3-chat-latest gpt-5.2-chat-latest",
    "2026-09-28": "gpt-3.5-turbo-1106",
    "2026-10-23": "gpt-4.1-nano o4-mini o3-mini o1 gpt-4o-2024-05-13 gpt-4-turbo gpt-4-1106-preview gpt-4 "
    "gpt-4-0613 gpt-3.5-turbo gpt-3.5-turbo-0125",
    "2026-12-11": "gpt-5 gpt-5-mini gpt-5-nano o3",
    "2027-01-14": "gpt-4.1 gpt-4.1-mini gpt-4o gpt-4o-mini",
    "2027-01-20": "gpt-audio-mini",
    "2027-01-22": "claude-opus-4-5",
    "2027-04-01": "gpt-5.4-nano gpt-5.1",
}
_SHUTDOWN_OF = {name: date.fromisoformat(day) for day, names in _SHUTDOWNS.items() for name in names.split()}
_SNAPSHOT = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d)$")
_RETIRED = re.compile(r"claude-([123]\b.*|instant.*|opus-4([-.][01])?|sonnet-4([-.][05])?)")  # gone from its SDK


def rules_for(provider: str, name: str, host: str) -> list[Rule]:
    return [
        rule
        for rule in RULES
        if rule.provider in (None, provider) and re.match(rule.model, _bare(name)) and re.search(rule.host, host)
    ]


def quirks_of(rules: Iterable[Rule], effort: str | None) -> set[Quirk]:
    return {quirk for rule in rules if effort not in rule.unless_effort for quirk in rule.quirks}


def efforts_taken(name: str) -> tuple[str, ...]:
    return next((efforts for pattern, efforts in _EFFORTS_TAKEN if re.match(pattern, _bare(name))), EFFORTS)


def reasons_less_on_low(provider: str, name: str) -> bool:
    """Whether it takes the effort "low", and works harder than that by default."""
    if provider == "anthropic":
        return "effort" not in quirks_of(rules_for(provider, name, ""), "low")
    fixed = rf"{_OFF_BY_DEFAULT}|o1-(mini|preview)|.*-(pro|chat)\b"
    return bool(re.match(rf"(?!{fixed})({OPENAI_REASONS})", _bare(name))) and "low" in efforts_taken(name)


def retirement(name: str, today: date) -> str | None:
    """What to tell someone who uses this model, if its maker has retired it or has said when it will."""
    model = undated(_bare(name))
    day = _SHUTDOWN_OF.get(_bare(name)) or _SHUTDOWN_OF.get(model)
    if day is None:
        return "has been retired by its maker" if _RETIRED.fullmatch(model) else None
    return f"{'was' if day <= today else 'will be'} shut down by its maker on {day}"


def _bare(name: str) -> str:
    """Without what a relay or a fine-tune puts around it."""
    return name.lower().rpartition("/")[2].removeprefix("ft:").partition(":")[0]


def undated(model: str) -> str:
    """Tracers log the snapshot that answered, where the app asked for its family."""
    return _SNAPSHOT.sub("", model)
