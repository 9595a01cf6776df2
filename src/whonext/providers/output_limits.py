"""Reads how much output a server would allow from its refusal of a higher limit."""

from __future__ import annotations

import re

LEAST_LIMIT = 256  # tokens. A lower number in an error is about something else
LEAST_ROOM = 1024  # tokens. With less left for the reply, the prompt is too long for the model

_NUMBER = r"(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?![\w-])"
_STATED_LIMIT = re.compile(
    r"(?:max(?:imum)?[ _]?(?:completion|output|new)?[ _]?tokens).{0,120}?"
    r"(?:\[\d+, ?|at most|<=|> |less (?:than )?or equal to|limited to|up to"
    r"|(?:between|from) \d+ (?:\(inclusive\) )?(?:and|to)"
    r"|(?:maximum|limit)(?: value| allowed)?(?: is| of|:)|exceeds?[a-z' ]{0,40}|(?:greater|larger|more) than)"
    rf"[ `'\"(]{{0,3}}{_NUMBER}(\W{{0,2}}exclusive)?",
    re.IGNORECASE,
)
# A context window that must hold the prompt and the whole output limit.
_WINDOW = re.compile(
    r"maximum context length (?:is|of) (\d{1,9})"  # OpenAI's, vLLM's and SGLang's
    r"|exceed context limit: \d+ \+ \d+ > (\d{1,9})"  # Anthropic's
    r"|tokens \+ `max_new_tokens` must be <= (\d{1,9})"  # TGI's and Together's
)
_PROMPT = re.compile(
    r"(\d{1,9}) (?:input tokens|`inputs` tokens|tokens from the input|in the messages|of text input)"
    r"|exceed context limit: (\d{1,9})"
)
_TOOLS = re.compile(r"(\d{1,9}) (?:in the functions|of tool input)")


def stated_limit(words: str, request: str) -> int | None:
    """The model's own, whatever the prompt. An error may quote the request, whose words must set no limit."""
    found = _STATED_LIMIT.search(words)
    if found is None or _WINDOW.search(words) or found[0] in request:
        return None
    limit = int(found[1].replace(",", ""))
    limit = limit - 1 if found[2] else limit
    return limit if limit >= LEAST_LIMIT else None


def stated_room(words: str) -> int | None:
    """What this one prompt leaves of the context window."""
    window, prompt, tools = (_number(pattern, words) for pattern in (_WINDOW, _PROMPT, _TOOLS))
    return window - prompt - tools if window and prompt else None


def _number(pattern: re.Pattern[str], words: str) -> int:
    found = pattern.search(words)
    return 0 if found is None else int(next(filter(None, found.groups())))
