"""Sorts a provider's error into the kinds of failure that the rest of whonext acts on."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

import msgspec

from whonext.core.errors import CallFailed
from whonext.core.records import Failure

TOO_LONG = "context_length_exceeded"  # OpenAI's code, on which clients shorten a conversation
MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""What reading JSON of the wrong shape raises."""


class TooLong(str):
    """Why a request is unfit, where the cause is its length."""


def unfit_for(why: str) -> CallFailed:
    return CallFailed("unfit", why, code=TOO_LONG if isinstance(why, TooLong) else None)


# Providers word these in many ways and under several statuses, so the patterns name the subject and the complaint.
_TOO_MUCH = r"(exceed|too (long|large|many|big)|(longer|larger|greater|more) than|over the (limit|max)|must be <=)"
_TOO_LONG = re.compile(
    r"context (length|size|window|limit)|context_(length|window)_|_context_size"
    r"|maximum (model|prompt|input|sequence) length"
    rf"|\b(prompt|inputs?|messages?|conversation|sequence)\b[^.]{{0,80}}{_TOO_MUCH}[^.]{{0,80}}(tokens?|length)"
    rf"|\b(prompt|inputs?|messages|conversation)[ _`'\"]+(tokens?|length)[^.]{{0,80}}{_TOO_MUCH}"
    r"|(prompt|input|request|conversation)[ _](is[ _]|was[ _])?too[ _](long|large)"
    r"|too many (input|prompt) tokens|(token limit|max message tokens) exceeded|exceed(s|ed)? [^.]{0,30}token limit"
    r"|reduce the length of|range of input length",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"does not support (tools|images?|vision)|image input is not supported|not a multimodal model"
    r"|requires --(jinja|enable-auto-tool-choice)"  # llama.cpp's and vLLM's, of tools
    r"|no endpoints found that (support|can handle)"  # OpenRouter's 404. Those "for" a model are every request's
    r"|not allowed to request logprobs|organization_media_urls_disabled",  # OpenAI's 403, and Anthropic's
    re.IGNORECASE,
)
_FLAGGED = re.compile(
    r"\b(input|prompt|request|content|message)\b[^.]{0,40}\bflagged|request blocked:|content filtering policy"
    r"|content management policy|\bcontent_filter\b|(content|misalignment)_policy_violation|\b(bio|cyber)_policy\b",
    re.IGNORECASE,
)
# It has to name the thing: a bare "File Not Found" is llama.cpp's answer to a wrong path.
_STORED = r"\b(item|conversation|response|prompt|file|container|store|skill)s?"
_NOT_STORED = re.compile(
    rf"{_STORED} (with id )?['\"`\[].{{0,200}}(not|n't)( be)? found|{_STORED} not found: \w+[-_]|no such file object"
    r"|cached ?content not found|permission to access the file",  # Gemini's 403s
    re.IGNORECASE,
)
# OpenRouter's 402s while credit is left: too little for this request, or all of it held for others.
_TOO_DEAR = re.compile(r"can only afford [1-9]|prompt tokens limit exceeded: \d+ > [1-9]", re.IGNORECASE)
_IN_FLIGHT = re.compile(r"in[-_]flight", re.IGNORECASE)
_KEY = r"(api[ _-]?key|(access|auth\w*|security|bearer|api)[ _]token|subscription key|credentials?)"
_DEAD = r"(invalid|incorrect|not[ _]valid|expired|revoked|missing|disabled|suspended|not[ _]found|leaked|wrong)"
_DEAD_KEY = re.compile(
    rf"{_KEY}[^.]{{0,40}}{_DEAD}|{_DEAD}[^.]{{0,20}}{_KEY}|unauthenticated|authentication[ _](error|fail)"
    r"|(organization|account|resource) (has been|is) (temporarily )?(disabled|restricted|blocked|suspended)"
    r"|location is not supported",
    re.IGNORECASE,
)
# A tool may have a parameter named api_key, and the MCP server that a request names has a key of its own.
_OF_A_TOOL = re.compile(r"\bschema\b|\bMCP server", re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance)|credit_balance_exhausted|_(spend|usage)_limit_exceeded"  # OpenAI's 429s
    r"|billing_error|credit balance is too low|API usage limits|enforced_spend_limit_reached",  # Anthropic's
    re.IGNORECASE,
)
# An error inside a stream has a type but no status of its own.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "timeout_error": 504,
}
_OF_THE_INPUT = re.compile(r"invalid_prompt|\w{0,30}image\w{0,30}")  # among the codes of a failed response


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> CallFailed:
    """For a reply whose status is not 2xx. The message may still hold secrets."""
    if 300 <= status < 400:
        return CallFailed("denied", f"HTTP {status}: redirects are not followed. Correct base_url.", status=status)
    try:
        error = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        error = body.decode(errors="replace")
    message, labels = _describe(error)
    failure, known = _classify(status, " ".join([message, *labels]))
    given = error.get("error") if isinstance(error, dict) else None
    code, param = (_word(given.get(key)) if isinstance(given, dict) else None for key in ("code", "param"))
    said = {"message": message}
    if isinstance(given, dict) and given.get("details"):
        said["details"] = given["details"]
    wait = retry_after(headers)
    code = known if known == TOO_LONG else code or known
    if failure == "denied" and status == 404 and code is None and "model" not in message.lower():
        message = f"{message.strip()} (check base_url; for an OpenAI-compatible server it usually ends in /v1)"
    return CallFailed(
        failure, f"HTTP {status}: {message}", retry_after=wait, status=status, code=code, param=param, said=said
    )


def _word(value: object) -> str | None:
    return value if isinstance(value, str) and re.fullmatch(r"[\w.\[\]]{1,100}", value) else None


def reported(error: object) -> CallFailed:
    """For an error that came inside a 200, as a stream's event or as the whole body."""
    message, labels = _describe(error)
    failure, code = _classify(next(filter(None, map(_status_of, labels)), 500), " ".join([message, *labels]))
    return CallFailed(failure, message, code=code, said={"message": message})


def _status_of(label: str) -> int | None:
    if re.fullmatch("[45][0-9][0-9]", label):
        return int(label)
    return 400 if _OF_THE_INPUT.fullmatch(label) else _STATUS_OF_TYPE.get(label)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds to wait, from the headers in the order that the providers' SDKs prefer."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            seconds = float(headers.get(name, "")) / per_second
            if 0 <= seconds < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, mktime_tz(date) - time.time())
    return None


def _describe(error: object) -> tuple[str, list[str]]:
    """The message, and the error's code and type. Servers nest these under "error", or don't, or send bare text."""
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    if not isinstance(error, dict):
        return str(error), []
    labels = [str(error[key]) for key in ("code", "type", "status") if error.get(key)]
    if isinstance(details := error.get("details"), dict) and details.get("error_code"):
        labels.append(str(details["error_code"]))
    elif isinstance(details, list):  # Google's
        labels += [str(each["reason"]) for each in details if isinstance(each, dict) and each.get("reason")]
    return str(error.get("message") or error.get("detail") or error), labels


def _classify(status: int, text: str) -> tuple[Failure, str | None]:
    """With the code by which clients know that failure, if there is one."""
    dead_key = status != 429 and _DEAD_KEY.search(text) and not _OF_A_TOOL.search(text)
    if status in (401, 407) or dead_key or _NO_CREDIT.search(text):
        return "denied", None
    if status == 429:  # OpenAI has one for a single request above the per-minute limit, where waiting can't help
        return ("unfit", TOO_LONG) if "request too large" in text.lower() else ("rate_limit", None)
    if status == 402 and _IN_FLIGHT.search(text):
        return "rate_limit", None
    if _UNSUPPORTED.search(text) or (status == 402 and _TOO_DEAR.search(text)):
        return "unfit", None
    if status in (403, 404) and _NOT_STORED.search(text):
        return "unfit", "not_found"
    if _FLAGGED.search(text):
        return "unfit", "content_filter"
    if status == 413 or _TOO_LONG.search(text):
        return "unfit", TOO_LONG
    if status in (402, 403, 404) or "PERMISSION_DENIED" in text.upper():
        return "denied", None
    if status in (408, 504):
        return "timeout", None
    return "outage" if status >= 500 or status == 409 else "rejected", None
