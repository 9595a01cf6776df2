import gzip
import json
import os
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.datasets.logs.exports import EXPORTS, LAYOUTS, as_csv, as_jsonl, generation, read, saved
from whonext.core.errors import InputError
from whonext.datasets.logs import causes, is_log, json_stream, read_log
from whonext.datasets.logs.calls import Skipped
from whonext.wire.chat import copied

SEEDED = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def chat(words):
    return {"id": "a", "messages": [{"role": "user", "content": words}]}


def found_in(path):
    return [each if isinstance(each, Skipped) else each.task.text for each in read_log(path)]


def written(folder, body, name="log.jsonl"):
    (path := folder / name).write_bytes(body if isinstance(body, bytes) else body.encode())
    return path


@SEEDED
@given(
    st.lists(st.text('ab"\\\n{}[],é😀', max_size=700).map("x".__add__), min_size=1, max_size=12),
    st.sampled_from(list(LAYOUTS)),
    st.integers(1, 2000),
)
def test_where_a_chunk_ends_changes_nothing(tmp_path_factory, texts, name, chunk):
    path = saved(
        tmp_path_factory.mktemp("log"), *(chat(each) | {"n": -1.5e-7, "ok": True} for each in texts), name=name
    )
    lines = [call.line for call in read_log(path)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_CHUNK", chunk)
        assert [(call.line, call.task.text) for call in read_log(path)] == list(zip(lines, texts, strict=True))


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_file_cut_anywhere_in_its_last_record_loses_only_that(tmp_path, name):
    whole = LAYOUTS[name]([chat("one"), chat("two"), chat("thrée")]).replace("\\u00e9", "é").encode()
    for end in range(whole.rindex(b"role"), whole.rindex(b"}")):
        one, two, lost = found_in(written(tmp_path, whole[:end], name))
        assert (one, two) == ("one", "two")
        assert lost.cause in ((causes.DAMAGED_ROW, causes.DAMAGED_FIELD) if "csv" in name else (causes.CUT,))


def test_a_line_cut_anywhere_loses_no_other(tmp_path):
    line = json.dumps(generation())
    for end in range(1, len(line), 3):
        found = found_in(written(tmp_path, f"{line[:end]}\n{as_jsonl([chat('one'), chat('two')])}"))
        assert (found[0].line, found[1:]) == (1, ["one", "two"])


def test_damage_in_an_indented_list_loses_one_record(tmp_path):
    body = json.dumps([chat("one"), chat("two"), chat("three")], indent=2).replace('"two"', '"two')
    assert found_in(written(tmp_path, body)) == ["one", Skipped(11, causes.DAMAGED), "three"]


def test_a_list_that_is_not_closed_says_so(tmp_path):
    assert found_in(written(tmp_path, json.dumps([chat("one")])[:-1])) == ["one", Skipped(1, causes.CUT)]


def test_damage_in_a_list_on_one_line_is_not_passed_off_as_one_record(tmp_path):
    body = json.dumps([chat("one"), chat("two"), chat("three")]).replace('"two"', "two")
    path = written(tmp_path, body)
    assert is_log(path)
    with pytest.raises(InputError, match="line 1: the record is not valid JSON"):
        found_in(path)


def test_stray_lines_are_named_and_cost_no_record(tmp_path):
    body = f'"a note"\nExported today\n{as_jsonl([chat("one")])}{{"a": 1}}\n\n\ufeff{as_jsonl([chat("two")])}'
    skipped = [Skipped(1, causes.UNKNOWN), Skipped(2, causes.DAMAGED)]
    assert found_in(written(tmp_path, body)) == [*skipped, "one", Skipped(4, causes.UNKNOWN), "two"]


def test_csv_as_a_spreadsheet_saves_it(tmp_path):
    header, row = as_csv([chat("one")]).splitlines()
    body = "\n".join(["\ufeffLast month", "", header, row, ",", 'b,"x"y', "c", header, row])
    damaged = [Skipped(line, causes.DAMAGED_ROW) for line in (6, 7)]
    assert found_in(written(tmp_path, body, "log.csv")) == ["one", *damaged, "one"]


def test_a_list_in_a_code_fence(tmp_path):
    found = found_in(written(tmp_path, f"```json\n{json.dumps([chat('one')])}\n```", "log.json"))
    assert found[:2] == [Skipped(1, causes.DAMAGED), "one"]


def test_parquet_is_refused_as_such(tmp_path):
    with pytest.raises(InputError, match="is not JSONL, JSON or CSV"):
        found_in(written(tmp_path, b"PAR1\0", "runs.parquet"))


def test_gzip(tmp_path):
    for name, layout in LAYOUTS.items():
        assert found_in(written(tmp_path, gzip.compress(layout([chat("one")]).encode()), f"{name}.gz")) == ["one"]


def test_text_that_utf8_cannot_hold(tmp_path):
    body = as_jsonl([chat("café")]).encode("cp1252") + json.dumps(chat("half \ud83d")).encode()
    assert found_in(written(tmp_path, body)) == [Skipped(1, causes.NOT_UTF8), "half ?"]
    with pytest.raises(InputError, match="UTF-16"):
        found_in(written(tmp_path, as_jsonl([chat("one")]).encode("utf-16")))


def test_a_pipe_is_left_unread(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    assert not is_log(path)
    assert not is_log(tmp_path / "missing.jsonl")


def test_records_past_the_limits_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_LINE", 300_000)
    body = as_jsonl([chat("x" * 600_000)]) + '{"a":' * 50_000 + "\n" + as_jsonl([chat("one")])
    assert found_in(written(tmp_path, body)) == [Skipped(1, causes.TOO_LARGE), Skipped(2, causes.TOO_DEEP), "one"]


@pytest.mark.parametrize("name", ["log.jsonl", "log.json", "log.csv", "page"])
def test_memory_does_not_grow_with_the_file(tmp_path, name):
    records = [generation(input="x" * 40_000)] * 400
    path = saved(tmp_path, {"data": records}) if name == "page" else saved(tmp_path, *records, name=name)
    tracemalloc.start()
    try:
        assert sum(len(call.task.text) for call in read_log(path)) == 16_000_000
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


def places(value):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(each, dict | list):
            yield from places(each)


@settings(SEEDED, max_examples=500)
@given(
    st.sampled_from(list(EXPORTS)),
    st.integers(0, 10**6),
    st.sampled_from([None, 7, -1.5, "", "[", True, [], {}, [[]], [7], {"a": 1}, 10**400]),
)
def test_a_field_of_any_shape_gives_a_usable_call_or_a_cause(tmp_path_factory, export, place, value):
    records = copied(EXPORTS[export][0])
    holders = list(places(records))
    holder, key = holders[place % len(holders)]
    holder[key] = value
    try:
        found = read(tmp_path_factory.mktemp("log"), *records)
    except InputError:
        return
    for each in found:
        assert each.cause in vars(causes).values() if isinstance(each, Skipped) else each.task.request["messages"]
