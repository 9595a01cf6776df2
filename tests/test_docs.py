"""The docs agree with the code, and every example runs. Hosted models are played by the loopback provider."""

import inspect
import json
import pkgutil
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest
import typer.main

from whonext import Agent, Chooser, Judge, Team, ToolRanker, load_team
from whonext.cli import app
from whonext.core.records import ConvergenceThresholds, RolloutRules
from whonext.execution.executor import RunOptions
from whonext.scoring.judge import DEFAULT_RUBRIC
from whonext.sync import Sync
from whonext.sync.terms import SharingConfig

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


@pytest.fixture
def _providers(fake, monkeypatch, tmp_path):
    verdict = json.dumps(dict.fromkeys(DEFAULT_RUBRIC, 1))
    fake.respond = lambda request: verdict if request.prompt.startswith("Grade") else "42"
    for name, url in (("OPENAI", fake.openai_url), ("ANTHROPIC", fake.anthropic_url)):
        monkeypatch.setenv(f"{name}_BASE_URL", url)
        monkeypatch.setenv(f"{name}_API_KEY", "not-a-real-key")
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    done = subprocess.run([sys.executable, "-W", "error::ResourceWarning", *arguments], capture_output=True, text=True)
    # The loopback provider is not the model's own seller, which whonext points out.
    assert [line for line in done.stderr.splitlines() if "list price" not in line] == []
    assert done.returncode == 0


@pages_with("python")
@pytest.mark.usefixtures("_providers")
def test_python_examples_run(page):
    Path("example.py").write_text("\n".join(blocks(page, "python")))
    run("example.py")


@pages_with("toml")
@pytest.mark.usefixtures("_providers")
def test_toml_examples_build_a_team(page, monkeypatch):
    for block in blocks(page, "toml"):
        for name in re.findall(r'api_key_env = "(\w+)"', block):
            monkeypatch.setenv(name, "not-a-real-key")
        filler = "" if "[[agents]]" in block else '[[agents]]\nname = "small"\nmodel = "openai:gpt-6-luna"'
        Path("whonext.toml").write_text(block + filler)
        with load_team() as team:
            assert team.health()["ok"]


def read(name):
    return (ROOT / "docs" / name).read_text()


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def rows(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]


def mentions(pattern, *places):
    """Each match in the project's own text files, with the file that holds it."""
    kinds = {".py", ".js", ".html", ".md", ""}
    files = [file.relative_to(ROOT) for place in places for file in (ROOT / place, *(ROOT / place).rglob("*"))]
    own = [file for file in files if (ROOT / file).is_file() and file.suffix in kinds and ".cache" not in file.parts]
    return [(str(file), found) for file in own for found in re.findall(pattern, (ROOT / file).read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    def leads_somewhere(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)) if not leads_somewhere(link)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text().partition("## Docs")[2])
    assert sorted(listed) == sorted(page.name for page in PAGES[1:])


def test_pages_that_the_code_mentions_exist():
    found = mentions(r"docs/[\w-]+\.md", "src", "tests", "benchmarks", "examples", "Makefile")
    assert found
    assert [(file, page) for file, page in found if not (ROOT / page).exists()] == []


def test_nothing_says_to_install_whonext_by_name():
    """It is not on PyPI, so that would fetch a stranger's package."""
    by_name = r"""(?:install|add|uvx) (?:-\S+ )*["']?whonext(?:\[[\w,]+\])?(?![\w\[.-]| @)"""
    assert mentions(by_name, "src", "benchmarks", "examples", "docs", "README.md") == []


@pytest.mark.parametrize(
    ("owner", "page", "heading"),
    [
        (Team, "reference.md", "Team"),
        (Agent, "reference.md", "Agent"),
        (Judge, "reference.md", "Judge"),
        (Chooser, "fleets.md", "Settings"),
        (ToolRanker, "tools.md", "Settings"),
    ],
)
def test_every_setting_is_listed_with_its_default(owner, page, heading):
    table = read(page).split(f"\n## {heading}\n")[1].split("|Setting|Default|Meaning|")[1].split("\n\n")[0]
    listed = {name: cells for names, *cells in rows(table) for name in re.findall(r"`(\w+)`", names)}
    settings = inspect.signature(owner).parameters
    assert listed.keys() == settings.keys()
    for name, (default, meaning) in listed.items():
        value = settings[name].default
        if meaning.startswith("As [a team's]"):
            assert value == inspect.signature(Team).parameters[name].default, name
        elif isinstance(value, str | int | float):
            assert json.loads(default.strip("`")) == value, name


def test_every_option_of_run_and_of_sync_is_named():
    assert [name for name in RunOptions.__annotations__ if f"`{name}`" not in read("reference.md")] == []
    options = {*inspect.signature(Sync).parameters, *inspect.signature(SharingConfig).parameters} - {"sharing"}
    assert [name for name in options if f"`{name}`" not in read("fleets.md")] == []


def test_the_defaults_of_releases_are_the_codes():
    shown = tomllib.loads("\n".join(blocks(ROOT / "docs/releases.md", "toml")))
    assert msgspec.convert(shown["rollout"], RolloutRules) == RolloutRules()
    assert msgspec.convert(shown["convergence"], ConvergenceThresholds) == ConvergenceThresholds()


def commands(command, name="whonext"):
    yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def test_every_command_is_named():
    named = set(re.findall(r"`whonext ([\w-]+)", read("commands.md")))
    assert named - {"COMMAND"} == typer.main.get_command(app).commands.keys()


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "benchmarks.md"], ids=lambda page: page.name)
def test_commands_are_shown_with_options_that_they_have(page):
    options = {
        name: {"--help", *(option for each in command.params for option in (*each.opts, *each.secondary_opts))}
        for name, command in commands(typer.main.get_command(app))
    }
    spans = re.findall(r"`([^`]+)`", prose(page))
    for line in [*spans, *(line.split("#")[0] for block in blocks(page, "sh") for line in block.splitlines())]:
        used = set(re.findall(r"--[\w-]+", line))
        if line.startswith("--"):
            assert used <= set().union(*options.values()), line
        elif re.match(r"whonext [a-z]", line):
            name = max((name for name in options if f"{line} ".startswith(f"{name} ")), key=len)
            assert name != "whonext", line
            assert used <= options[name], line


# A row of limits.md, and the constants behind its numbers, in order.
LIMITS = {
    "A task, a reply or a query": "core.text:MAX_TEXT",
    "A name, an id or a task type": "core.text:MAX_LABEL",
    "Named scores in one feedback": "core.scores:MAX_NAMED_SCORES",
    "`max_steps`": "team:MAX_STEPS",
    "A check's reason": "scoring.grader:MAX_REASON",
    "A provider's reply": "providers.exchange:MAX_REPLY_BYTES",
    "Text that is embedded": "embeddings.wordllama:EDGE embeddings.minilm:TOKENS",
    "A chooser": "chooser:MAX_ACTIONS chooser:MAX_FEATURES",
    "A rate in a `price`": "providers.prices:MAX_RATE",
    "A reward": "core.scores:MAX_REWARD",
    "Task types with their own row in reports": "core.task:MAX_TYPES reports.status:MAX_TYPES_SHOWN",
    "Results waiting for the judge": "runtime.background:MAX_WAITING",
    "Entries waiting for a failing store": "learning.journal:MAX_UNSAVED",
    "Tools shown to an agent, after searches": "agents.mcp.task_tools:MAX_SHOWN",
    "Calls in one round": "agents.toolbox:MAX_CALLS",
    "A result given to an agent": "agents.toolbox:MAX_RESULT",
    "A file of servers": "agents.mcp.files:MAX_FILE agents.mcp.specs:MAX_SERVERS",
    "One server's list": "agents.mcp.listings:MAX_TOOLS agents.mcp.listings:MAX_PAGES",
    "One streamed message from a server": "agents.mcp.transport:MAX_EVENT",
    "A ranker's tools": "tools.catalogue:MAX_TOOLS",
    "What a ranker reads of a chain": "core.records:MAX_HISTORY tools.catalogue:MAX_ARGUMENTS",
    "A server's time limits": "agents.mcp.specs:MAX_SECONDS",
    "Chains that `imitate` trains the network on": "tools.past:MAX_CHAINS core.records:MAX_HISTORY",
    "Clients that the proxy remembers": "server.mcp.clients:MAX_CLIENTS server.mcp.clients:IDLE_SECONDS",
    "JSON sent to the gateway": "server.body:MAX_DEPTH server.body:MAX_MARKS",
    "A conversation behind `previous_response_id`": "server.protocols.transcripts:MAX_TURNS "
    "server.protocols.transcripts:MAX_CHARACTERS",
    "Unfinished `/v1/tasks`": "server.open_tasks:MAX_OPEN server.open_tasks:IDLE_SECONDS",
    "A batch of feedback": "server.ratings:MAX_BATCH",
    "Tasks or scores": "datasets.rows:MAX_ROWS datasets.rows:MAX_CHARACTERS",
    "A workbook": "datasets.rows:MAX_CHARACTERS datasets.workbook:MAX_CELLS",
    "Traces": "experiments.traces:MAX_CHARACTERS",
    "Recorded outcomes": "datasets.outcomes:MAX_CHARACTERS",
    "An imported snapshot or table": "datasets.json_file:MAX_BYTES",
    "A sync summary": "sync.document:MAX_BYTES sync.document:MAX_VALUES sync.document:MAX_COUNT",
    "Members in an HTML report": "cli.export:MAX_MEMBERS",
}


def test_the_stated_limits_are_the_codes():
    stated = dict(rows(read("limits.md")))
    for what, constants in LIMITS.items():
        found = re.findall(r"(\d[\d,]*)( MiB)?", stated[what])
        numbers = [int(digits.replace(",", "")) * (2**20 if unit else 1) for digits, unit in found]
        values = [pkgutil.resolve_name(f"whonext.{name}") for name in constants.split()]
        assert numbers[: len(values)] == values, what
