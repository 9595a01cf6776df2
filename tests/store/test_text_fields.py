"""Every field of a record that can hold a string is either erased, or listed here as holding no user's text."""

import msgspec
import pytest
from msgspec import inspect

from whonext.core.episode import EpisodeState
from whonext.core.erasure import state_without_text, without_text
from whonext.execution.stepwise import _ProgressData
from whonext.learning.aggregates.totals import Aggregates
from whonext.releases.checkpoints import CheckpointContents
from whonext.store.codec import _TYPES

_TASK = "id after handle release unit example owner users site form"
# Names that the app or its operator chose, ids, digests, embeddings, settings and what a policy has learned.
NO_TEXT = {
    "Entry": "member fleet",
    "Episode": f"{_TASK} stop_offered policy target prefixes used",  # the last is never stored
    "EpisodeState": f"{_TASK} arm baseline roster reply_form kind request unrated plan only shortlist untried",
    "Context": "task_type embedding state member group transfer",
    "ToolUse": "tool embedding",
    "Step": "action offered rivals ranking version",
    "CacheUse": "stratum",
    "Transition": "action",
    "RunCall": "id key thread signal asked",
    "Round": "loop kind request own_kind results calls",
    "Shadow": "id kind request after",
    "Feedback": "id source score handle",
    "JudgeCall": "id target source site",
    "Drawn": "id panel",
    "Benchmarked": "site baseline pairs",
    "Pause": "cause",
    "Erasure": "ids",
    "Relayed": "id endpoint model",
    "Started": "id agent",
    "Site": "name replaces resembles evicts",
    "Template": "shape",
    "Configuration": "policy goal baseline weights pins context",
    "Profile": "name version embedding",
    "Release": "control candidate why evidence segments left_out cause site setup prices",
    "Plan": "agents by_type versions team",
    "Invalidation": "source why",
    "PolicyImport": "learner state",
    "SyncExport": "chains",
    "SyncImport": "source serials",
    "SyncPost": "body",
    "SyncSummary": "source",
    "SharedValue": "action group task_type state",
    "SharedCell": "action group task_type state",
    "ExternalStats": "action group task_type state",
    "Reuse": "prefixes seen ages",
    "Sighting": "agents marked",
    "SampledAction": "action offered rivals",
    "PendingSpend": "hold run",
}
MARKER = "text of "


def filled(kind, text):
    """A value with every part given. Each string that is not listed above says which field it is in."""
    match kind:
        case inspect.StructType() | inspect.NamedTupleType():
            listed = " ".join(NO_TEXT.get(each.__name__, "") for each in kind.cls.__mro__).split()
            texts = {each.name: f"{MARKER}{kind.cls.__name__}.{each.name}" for each in kind.fields}
            texts |= dict.fromkeys(texts if text == "name" else listed, "name")
            return kind.cls(**{each.name: filled(each.type, texts[each.name]) for each in kind.fields})
        case inspect.StrType() | inspect.AnyType() | inspect.BytesType():
            return text
        case inspect.UnionType():
            options = [filled(each, text) for each in kind.types if not isinstance(each, inspect.NoneType)]
            return max(options, key=lambda each: text in repr(each))
        case inspect.TupleType():
            return tuple(filled(each, text) for each in kind.item_types)
        case inspect.DictType():
            return {filled(kind.key_type, text): filled(kind.value_type, text)}
        case inspect.CollectionType():
            return (filled(kind.item_type, text),)
    return 1


def kept_by(record):
    return sorted({part.split('"')[0] for part in msgspec.json.encode(record).decode().split(MARKER)[1:]})


@pytest.mark.parametrize("kind", [*_TYPES, "open task"])
def test_each_string_is_erased_or_known_to_be_no_text(kind):
    record = filled(inspect.type_info(_TYPES.get(kind, EpisodeState)), "")
    erased = without_text(record) if kind in _TYPES else state_without_text(record)
    assert kept_by(erased) == [], "erase these in core/erasure.py, or list them in NO_TEXT"
    assert bool(kept_by(record)) == (erased != record)


def holders(kind, wanted, seen):
    """The fields in which a type has these records."""
    if hasattr(kind, "fields"):
        if kind.cls.__name__ in wanted:
            return {""}
        if kind.cls in seen:
            return set()
        seen.add(kind.cls)
        inner = ((each.name, found) for each in kind.fields for found in holders(each.type, wanted, seen))
        return {found or f"{kind.cls.__name__}.{name}" for name, found in inner}
    parts = [getattr(kind, name, None) for name in ("item_type", "value_type")]
    parts += [*getattr(kind, "types", ()), *getattr(kind, "item_types", ())]
    return {found for part in parts if part for found in holders(part, wanted, seen)}


def test_learned_state_has_records_with_text_only_where_it_strips_them():
    with_text = {"Episode", "BenchmarkRow", "Shadow", "Feedback", "Step", "Transcript", "RunCall"}
    assert holders(inspect.type_info(Aggregates), with_text, set()) == {"Run.first", "Thread.first", "Thread.steps"}
    assert holders(inspect.type_info(CheckpointContents), with_text, set()) == set()


def test_an_open_task_has_no_field_that_erasing_does_not_know():
    assert {*_ProgressData.__struct_fields__} == {"id", "state", "options", "next", "choice", "ceiling", "reason"}
