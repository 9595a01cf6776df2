"""The options that choose among a model's rates: its service tier, speed and region."""

from __future__ import annotations

from collections.abc import Mapping

from whonext.wire.chat import Json

_OPTIONS = ("service_tier", "speed", "inference_geo")
_FASTER = ("priority", "fast", "ultrafast")


def tier_of(*sources: object) -> dict[str, str]:
    """Later sources win. Give the request and then its reply, since the tier that served it is the one billed."""
    tables = [each for each in sources if isinstance(each, Mapping)]
    return {key: value for key in _OPTIONS for each in tables if isinstance(value := each.get(key), str) and value}


def possible_tiers(request: Json) -> list[dict[str, str]]:
    """Where it names none, the account's settings choose, and we can't see them."""
    asked = tier_of(request)
    return [asked, asked | {"service_tier": "priority"}] if asked.get("service_tier") in (None, "auto") else [asked]


def is_faster(request: Json) -> bool:
    return request.get("service_tier") in _FASTER or request.get("speed") == "fast"
