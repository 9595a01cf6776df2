import json
from collections import Counter

import pytest
from rich.cells import cell_len

from benchmarks.support_app.export import write_langfuse_export
from benchmarks.support_app.simulated import PROMPTS
from tests.benchmark.logged import AGENT, calls

ORDERS = {"newest": None, "prompt": lambda row: json.dumps(row["input"]), "random": lambda row: row["id"]}
PRICED = "".join(
    f'[[agents]]\nname = "{name}"\nmodel = "openai:{name}"\nprice = {{ input = {rate}, output = {rate} }}\n'
    for name, rate in (("large", 5), ("small", 0.25))
)


@pytest.fixture(scope="module")
def jobs():
    return [job for prompt in PROMPTS for job in prompt.jobs()[: prompt.count // 10]]


@pytest.fixture
def bare(whonext, monkeypatch):
    """With no config and no key."""
    for name in ("whonext.toml", "agents.py"):
        (whonext.folder / name).unlink()
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return whonext


def save(shell, log):
    records = ({"request": each.request, "timestamp": 1.78e9 + 60 * at} for at, each in enumerate(log))
    shell.write("my log.jsonl", "".join(f"{json.dumps(record)}\n" for record in records))
    return "my log.jsonl"


@pytest.mark.parametrize(("name", "order"), [("a.jsonl", "newest"), ("a.csv", "prompt"), ("a.jsonl", "random")])
def test_a_langfuse_export_gives_the_sites_and_their_true_shares(bare, jobs, name, order):
    write_langfuse_export(jobs, bare.folder / name, order=ORDERS[order])
    bill = Counter()
    for job in jobs:
        bill[job.site] += job.cost("large")
    report = bare.json("sites", name)
    true = sorted(bill.values(), reverse=True)
    assert [row["bill_share"] for row in report["sites"]] == pytest.approx([each / sum(true) for each in true])
    assert [row["cost"] for row in report["sites"]] == pytest.approx(true, rel=0.02)
    assert [path.name for path in bare.folder.iterdir()] == [name]


def test_a_configs_agents_price_the_models_that_the_list_lacks(bare, jobs):
    write_langfuse_export(jobs, bare.folder / "a.jsonl")
    bare.write("whonext.toml", PRICED)
    row = bare.json("sites", "a.jsonl")["sites"][0]
    assert (row["cheaper_model"], row["most_saving_by_cheaper_model"]) == ("small", pytest.approx(0.95 * row["cost"]))
    assert len([*bare.folder.iterdir()]) == 2


def test_a_broken_config_stops_it_only_if_it_was_named(bare):
    bare.write("whonext.toml", "agents = [")
    file = save(bare, calls(AGENT, 20))
    assert "prices are not used" in bare("sites", file).stderr
    assert "not valid TOML" in bare.error("sites", file, "--config", "whonext.toml")
    assert "leave out --store" in bare.error("sites", file, "--store", "other.db")


def test_it_fits_the_terminal_keeps_text_as_text_and_ends_with_the_next_step(bare):
    marked = "Answer in [bold red]colour[/] and \x1b[2J clear the screen, characteristically incomprehensibly."
    wide = "请把下面这位顾客的来信翻译成通顺自然的英文并且不要添加任何原文里没有的内容也不要省略任何细节。"
    log = [each for text in (marked, wide, AGENT * 200) for each in calls(text, 30, model="claude-sonnet-4-5")]
    out = bare("sites", save(bare, log)).stdout
    assert max(map(cell_len, out.splitlines())) <= 80
    assert "[bold red]colour[/] and \\x1b[2J" in out
    assert wide[:30] in out
    assert "upper limit" in out
    assert out.endswith("  whonext benchmark 'my log.jsonl' --upstream anthropic\n")


def test_with_no_times_or_prices_it_says_what_the_figures_are(bare):
    bare.write("a.jsonl", "".join(f"{json.dumps({'request': each.request})}\n" for each in calls(AGENT, 20)))
    out = bare("sites", "a.jsonl").stdout
    assert "Shares are of tokens" in out
    assert "in the log" in out.splitlines()[4]
