"""Call sites as the log holds them, and the `sites` setting. docs/sites.md describes both."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from whonext.core.errors import ConfigError, InputError
from whonext.core.records import Entry, Record
from whonext.core.rules import checked_rules, converted
from whonext.core.text import label

MAX_SITES = 300
DEFAULT = "default"  # the site of tasks with no template. The log has "" for it
UNRECOGNISED = "unrecognised"  # begins the name of every prompt that is no site yet


class Template(Record, frozen=True):
    """What a site's requests have in common. Its pieces are digests of sentences, so it holds no text."""

    shape: str  # a digest of the model, the tools and the response format
    system: frozenset[int] = frozenset()
    slots: frozenset[int] = frozenset()  # those of them that text which varies may follow
    user: frozenset[int] = frozenset()


class Site(Entry, frozen=True, kw_only=True):
    """A site was found, or under a name that is known, its prompt was edited."""

    name: str
    template: Template
    bigrams: frozenset[int] = frozenset()  # short digests of its pairs of words, by which an edit is measured
    names: tuple[int, ...] = ()  # digests of the names in its template, unless they vary
    replaces: str | None = None  # the site that it seems to be a rewrite of
    resembles: str | None = None  # one that differs only as an edit would, and was still in use
    evicts: str | None = None  # an idle site that makes room for it


class SiteSettings(Record, frozen=True):
    agent: str | None = None
    margins: tuple[float, ...] | None = None
    compare: Any = None
    shadow: bool | None = None


def checked_sites(
    given: Mapping[str, Mapping[str, Any]] | None, agents: Collection[str] | None
) -> dict[str, SiteSettings]:
    """By the name that the log has. With `agents` None, any model of the upstream provider is one."""
    if not isinstance(given, Mapping | None):
        raise ConfigError('sites gives settings by site, such as {"triage": {"agent": "large"}}')
    sites = {}
    for name, table in (given or {}).items():
        settings = sites[logged_name(name)] = converted(f"sites.{name}", table, SiteSettings)
        if agents is not None and settings.agent not in (None, *agents):
            raise ConfigError(f"sites.{name}: agent must be one of {', '.join(agents)}, not {settings.agent!r:.60}")
        if settings.margins is not None:
            checked_rules(f"sites.{name}", {"margins": settings.margins})
    return sites


def logged_name(name: str) -> str:
    """Of a site that a user has named."""
    if not is_recognised(name := label(name, "site")):
        raise InputError(f"{UNRECOGNISED!r} stands for prompts that are no site yet; give the name of a site")
    if name.startswith("/"):
        raise InputError(f"a site's name can't begin with a slash, as those of endpoints do, and {name!r} does")
    return name_in_log(name)


def name_in_log(shown: str) -> str:
    """The inverse of `shown_name`."""
    return "" if shown == DEFAULT else shown


def is_recognised(site: str) -> bool:
    return not site.startswith(UNRECOGNISED)


def shown_name(site: str) -> str:
    return site or DEFAULT
