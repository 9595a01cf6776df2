"""What providers bill beside a model's ordinary tokens. It has no price here, so a cap can't allow it."""

from __future__ import annotations

import re

from whonext.providers.client_tools import is_run_by_client, native_items, provider_tools
from whonext.providers.tiers import is_faster
from whonext.wire.chat import Json

# OpenAI's, then OpenRouter's (`models` names others to fall back on), then xAI's.
_PAID_FIELDS = ("web_search_options", "audio", "plugins", "models", "search_parameters")
_ALWAYS_SEARCHES = re.compile(r"-search-(preview|api)|deep-research|:online$|(^|/)sonar\b")


def fee_in(request: Json, model: str, *, listed: bool) -> str | None:
    """The first such thing that the call asks for. Only a `listed` price has rates for the faster tiers."""
    if _ALWAYS_SEARCHES.search(model):
        return f"the searches that {model} makes"
    if field := next((key for key in _PAID_FIELDS if request.get(key) not in (None, [])), None):
        return field
    if any(kind != "text" for kind in request.get("modalities") or ()):
        return "output that is not text"
    if not all(map(is_run_by_client, provider_tools(request))):
        return "a tool that the provider runs"
    if not listed and is_faster(request):
        return "a faster service tier"
    if (request.get("prompt_cache_options") or {}).get("ttl") == "12h":
        return "the 12-hour cache"
    if any(item.get("type") == "video_read_call_output" for item in native_items(request)):
        return "audio or video"
    for message in request.get("messages") or ():
        if message.get("audio"):
            return "audio"
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            if part.get("type") in ("input_audio", "audio_url", "video_url"):
                return "audio or video"
            if (part.get("prompt_cache_breakpoint") or {}).get("ttl") == "12h":
                return "the 12-hour cache"
    return None
