"""What users hand us gives a value or our own error, and what we write can be read back."""

import json
import math
from dataclasses import asdict
from datetime import UTC, datetime, timedelta, timezone
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.experiments.office import Office, trace
from tests.parsers.damage import damaged, read_or_refused, scrambled
from tests.stage import agent, play
from whonext import Chooser, Team
from whonext.agents.mcp.specs import read_servers
from whonext.cli.results import csv_writer, jsonl_writer
from whonext.cli.times import parse_time
from whonext.config import load_team
from whonext.core.errors import ConfigError
from whonext.core.records import Profile
from whonext.core.summaries import SharedValue, SyncSummary
from whonext.core.text import moment
from whonext.datasets.json_file import read_export
from whonext.datasets.outcomes import load_outcomes
from whonext.datasets.scores import parse_score, read_scores
from whonext.datasets.tasks import read_tasks
from whonext.learning.tables import import_table
from whonext.policies.neural.network import Sizes
from whonext.policies.neural.weights import About, Weights
from whonext.providers.prices import Tokens, parse_price
from whonext.reports.filters import Filters
from whonext.store import postgres_url
from whonext.sync import document

NOW = datetime(2026, 3, 1, tzinfo=UTC)
NAMES = st.text("abé =,;\"'", min_size=1, max_size=5).filter(lambda name: name == name.strip())
OUTCOME = {"score": 1, "cost": 0.1, "answer": "4", "input_tokens": 3}
LINES = {
    read_tasks: {"task": "2 + 2?", "type": "sum", "expected": 4, "match": "numeric", "id": 7, "other": [1]},
    load_outcomes: {"prompt": "2 + 2?", "task_type": "sum", "outcomes": {"a": OUTCOME}},
    lambda path: read_scores(path, "user"): {"id": "a", "score": {"tone": 0.5}, "source": "person"},
}
CONFIG = {
    "name": "t",
    "seed": 0,
    "max_steps": 2,
    "daily_cap": 5.0,
    "answer_value": 0.1,
    "baseline": "m",
    "compare": {"sum": "number"},
    "policy": {"name": "sarsa", "discount": 0.9},
    "store": "whonext.db",
    "agents": [
        {"name": "m", "model": "openai:m", "base_url": "http://gpu.invalid", "price": {"input": 1, "output": 2}},
        {"name": "f", "call": "json:dumps", "max_cost": 0.1, "timeout": 5, "max_concurrency": 2},
    ],
    "judge": {"call": "json:dumps", "max_cost": 0.1, "rubric": {"tone": "Kind"}, "sample": 0.5},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def saved(content, name="given.jsonl"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return folder / name

    return saved


def spoiled(sample, most=150):
    return [*(json.dumps(each).encode() for each in damaged(sample, most)), *scrambled(json.dumps(sample).encode(), 50)]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {toml(each)}' for key, each in value.items() if each is not None) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(toml(each) for each in value if each is not None) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


@pytest.mark.parametrize("read", LINES, ids=["tasks", "outcomes", "scores"])
def test_a_damaged_line_is_read_or_refused_with_its_file(saved, read):
    read(saved(LINES[read]))
    for content in spoiled(LINES[read]):
        with read_or_refused(content, naming="given.jsonl"):
            read(saved(content))


def test_a_damaged_table_of_scores_is_read_or_refused_with_its_file(saved):
    for content in scrambled(b'id;score;source\r\na;"0,5";user\r\nb;80%;\r\n'):
        with read_or_refused(content, naming="given.csv"):
            assert all(0 <= row.score <= 1 for row in read_scores(saved(content, "given.csv"), "user")[0])


@given(st.lists(st.tuples(NAMES, st.floats(0, 1)), min_size=1, max_size=4), st.sampled_from([",", "\t", None]))
def test_results_that_we_wrote_are_read_back_as_scores(saved, rows, separator):
    path = saved(b"", "results.csv" if separator else "results.jsonl")
    with path.open("w", encoding="utf-8", newline="") as file:
        write = csv_writer(file, separator, ["id", "text", "score"]) if separator else jsonl_writer(file)
        for number, (text, score) in enumerate(rows):
            write({"id": f"id{number}", "text": f"{text}\n{text}", "score": score})
    assert [row.score for row in read_scores(path, "user")[0]] == [score for _, score in rows]


@given(st.floats(0, 1))
def test_a_score_is_the_same_with_either_decimal_mark(score):
    assert parse_score(repr(score)) == parse_score(repr(score).replace(".", ",")) == score


def test_damaged_traces_are_imported_or_refused_with_their_file(saved, tmp_path):
    experiment = Office(tmp_path / "trial").experiment(supervisor=None, tasks=None)
    sound = trace(1, score=1, returned=0, supervisor_cost=0.1)
    sound["steps"][0] |= {"answer": 1, "latency": 0.1, "check": 1}
    experiment.import_traces(saved(sound))
    for row in damaged(sound, 60):
        with read_or_refused(row, naming="given.jsonl"):
            experiment.import_traces(saved(row))


@given(st.datetimes(datetime(1971, 1, 1), datetime(9000, 1, 1)), st.integers(-12 * 60, 14 * 60))
def test_a_time_that_we_show_is_read_back_in_any_zone(time, minutes):
    time = time.replace(microsecond=0, tzinfo=UTC)
    local = time.astimezone(timezone(timedelta(minutes=minutes))).isoformat()
    assert {parse_time(text, "--since", NOW).time for text in (moment(time.timestamp()), local)} == {time}


@pytest.mark.parametrize("sound", ["2026-03-01T14:30:00+01:00", "9999-12-31 23:59 UTC", "1w 2.5d ago"])
def test_any_time_is_read_or_refused(sound):
    for text in scrambled(sound):
        with read_or_refused(text, naming="--until"):
            assert parse_time(text, "--until", NOW, end=True).time.year >= 1970


def test_a_damaged_config_gives_a_team_or_is_refused_with_its_file(saved):
    def file(config):
        return "".join(f'"{key}" = {toml(value)}\n' for key, value in config.items() if value is not None).encode()

    load_team(saved(file(CONFIG), "given.toml"), store=":memory:").close()
    configs = [file(config) for config in damaged(CONFIG, 100) if isinstance(config, dict)]
    for content in [*configs, *scrambled(file(CONFIG), 40)]:
        with read_or_refused(content, naming="given.toml"):
            load_team(saved(content, "given.toml"), store=":memory:").close()


def test_a_damaged_price_gives_a_cost_or_is_refused():
    for price in damaged({"input": 1, "output": 2, "cached_input": 0.1, "cache_write": 1.25}):
        with read_or_refused(price, naming="price"):
            assert 0 <= parse_price(price).cost(Tokens(1000, 1000, 100, 100)) < math.inf


def test_a_damaged_file_of_servers_is_read_or_refused_with_its_file(saved):
    local = {"command": "uvx", "args": ["${UNSET:-x}", 1], "env": {"A": "b"}, "cwd": "~", "disabled": False}
    remote = {"type": "http", "url": "http://mcp.invalid:1/", "headers": {"A": "b"}, "tool_timeout_sec": 5}
    sound = {"mcpServers": {"local": local, "remote": remote}}
    assert len(read_servers(saved(sound, "given.json"))) == 2
    for content in [b"9" * 5000, *spoiled(sound, 200)]:
        with read_or_refused(content, naming="given.json"):
            read_servers(saved(content, "given.json"))


@given(st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1))
def test_any_password_comes_back_from_a_stores_url(password):
    address = postgres_url.parse(f"postgresql://ann:{quote(password, safe='')}@db.invalid/log?schema=s")
    assert (dict(address.parameters)["password"], address.name) == (
        password,
        "postgresql://ann@db.invalid/log?schema=s",
    )


def test_a_damaged_url_of_a_store_is_read_or_refused_without_its_password():
    start = "postgresql://ann:hunter2"
    for rest in scrambled("@db.invalid:5432/log?schema=s&timeout=2&pool_size=3&sslmode=require", 300):
        with read_or_refused(rest):
            assert "hunter2" not in repr(postgres_url.parse(start + rest))


@given(st.dictionaries(NAMES, st.tuples(st.floats(1, 1e9), st.floats(0, 1), NAMES | st.floats(-9, 9)), max_size=3))
def test_a_summary_comes_back_whole(cells):
    values = tuple(SharedValue(name, visits, 1, mean, state={name: at}) for name, (visits, mean, at) in cells.items())
    summary = SyncSummary(1, "0" * 16, 1, "fleet", (0, 1), None, None, values)
    assert document.decode(document.encode(summary), "there") == summary


def test_a_damaged_summary_is_read_or_refused_with_its_origin():
    summary = SyncSummary(1, "0" * 16, 1, "fleet", (0, 1), 1, 0, (SharedValue("a", 5, 4, 0.5, "qa", "t", {"size": 3}),))
    for content in spoiled(json.loads(document.encode(summary)), 300):
        with read_or_refused(content, naming="there"):
            assert all(math.isfinite(value.mean * value.visits) for value in document.decode(content, "there").values)


@pytest.mark.parametrize("policy", ["default", "sarsa"])
def test_a_snapshot_comes_back_whole_and_a_damaged_one_is_refused_or_serves(saved, policy):
    with Team([agent("a"), agent("b")], store=":memory:", policy=policy, seed=0) as team:
        play(team, {"a": 1, "b": 0}, 4)
        shelf = team.releases.snapshots
        sound = shelf.export(shelf.take())
        assert shelf.export(shelf.import_(read_export(saved(sound), "snapshot", "export"))) == sound
        half_an_emoji = sound | {"task_types": {"\ud83d": {}}}
        for content in [half_an_emoji, *spoiled(sound, 40)]:
            with read_or_refused(content):
                team.releases.rollback(to=shelf.import_(read_export(saved(content), "snapshot", "export")))
            with read_or_refused(content, errors=()):
                play(team, {"a": 1, "b": 0}, 1)


def test_a_damaged_table_is_refused_or_comes_back_and_serves():
    with Chooser("c", ["a", "b"], store=":memory:", group="qa", policy="sarsa", seed=0) as chooser:
        chooser.feedback(chooser.choose({"size": 3}).id, reward=1)
        for table in damaged(chooser.policy.export_table(), 100):
            with read_or_refused(table):
                import_table(chooser, table)
            with read_or_refused(table, errors=()):
                chooser.feedback(chooser.choose({"size": 3}).id, reward=1)
                json.dumps(chooser.policy.export_table(), allow_nan=False)


def test_weights_come_back_whole_and_damaged_ones_are_refused_with_their_file(saved):
    weights = Weights.untrained(About(Sizes(2, 1, 1, 2), (Profile("a"),), ("sum",)), seed=0)
    assert Weights.read(saved(weights.encoded, "given")).digest == weights.digest
    end = 8 + int.from_bytes(weights.encoded[:8], "little")
    header = json.loads(weights.encoded[8:end])
    ((key, about),) = header["__metadata__"].items()
    headers = [header | {"__metadata__": {key: json.dumps(each)}} for each in damaged(json.loads(about), 100)]
    written = [json.dumps(each).encode() for each in (*headers, *damaged(header, 50))]
    files = [len(each).to_bytes(8, "little") + each + weights.encoded[end:] for each in written]
    for content in [*files, *scrambled(weights.encoded, 50)]:
        with read_or_refused(content, naming="given"):
            Weights.read(saved(content, "given"))


def test_damaged_filters_are_taken_or_refused():
    for fields in damaged(asdict(Filters(1, 2, "sum", "a", "word", 9))):
        if isinstance(fields, dict) and fields.keys() <= asdict(Filters()).keys():
            with read_or_refused(fields):
                Filters(**fields).covers(1.5)


@pytest.mark.parametrize("path", ["~no-such-user/x", "a\0b"])
@pytest.mark.parametrize(
    "settings", ['store = {}\n[[agents]]\ncall = "json:dumps"', '[[agents]]\nmcp = {}\nmodel = "x"']
)
def test_a_path_that_leads_nowhere_is_refused(saved, settings, path):
    with pytest.raises(ConfigError, match=r"is not a path|can't be read"):
        load_team(saved(f'{settings.format(json.dumps(path))}\nname = "a"'.encode(), "given.toml"))


def test_half_of_an_emoji_in_a_line_becomes_a_question_mark(saved):
    (task,) = read_tasks(saved({"task": "😀 \ud83d", "expected": "\ude00", "note": ["\ud83d"]}))
    assert (task.text, task.expected, task.metadata) == ("😀 ?", "?", {"note": ["?"]})


def test_a_table_pasted_with_its_code_fence_has_no_extra_task(saved):
    assert [task.text for task in read_tasks(saved(b"```csv\ntask,type\nHi,chat\n```\n\n", "given.csv"))] == ["Hi"]
