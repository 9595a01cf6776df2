"""The real client, the proxy, and the reference git, time and filesystem servers. Needs git, node and npm."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.mcp.proxies import ask, call, find, over_stdio, stored

pytestmark = pytest.mark.anyio

SECRET = "hunter2-correct-horse"


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "repository"
    subprocess.run(["git", "init", "-q", folder], check=True)
    author = ("-c", "user.name=Ada", "-c", "user.email=ada@example.com", "-c", "commit.gpgsign=false")
    subprocess.run(["git", *author, "commit", "-q", "--allow-empty", "-m", "Begin"], cwd=folder, check=True)
    return folder


@pytest.fixture
def servers(tmp_path, repository):
    folder = shutil.copytree(Path(__file__).parent / "node", tmp_path / "node")
    flags = ("--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline")
    subprocess.run(["npm", "install", *flags], cwd=folder, check=True)
    return {
        "git": {"command": sys.executable, "args": ["-m", "mcp_server_git", "--repository", str(repository)]},
        "time": {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]},
        "files": {"command": str(folder / "node_modules/.bin/mcp-server-filesystem"), "args": [str(repository)]},
    }


@pytest.mark.field_case("feedback changes nothing")
async def test_the_ranking_improves_with_use_and_survives_a_restart(tmp_path, servers, repository):
    note = str(repository / "note.txt")
    # In a team's own words, which the descriptions don't have.
    habits = {
        "who broke the build": ("git__git_log", {"repo_path": str(repository)}),
        "is the Tokyo office open": ("time__get_current_time", {"timezone": "Asia/Tokyo"}),
        "jot this down for tomorrow's standup": ("files__write_file", {"path": note, "content": SECRET}),
        "how heavy is the attachment": ("files__get_file_info", {"path": note}),
        "am I safe to go home": ("git__git_status", {"repo_path": str(repository)}),
    }
    reworded = {
        "who broke the build today": "git__git_log",
        "is the Berlin office open": "time__get_current_time",
        "jot that down for the standup": "files__write_file",
        "how heavy is this attachment": "files__get_file_info",
        "is it safe for me to go home": "git__git_status",
    }

    async def firsts(client):
        right = 0
        for need, tool in reworded.items():
            shown = await find(client, need)
            right += shown[0] == tool
            await ask(client, "report_outcome", worked=True)  # with no call, this teaches nothing
        return right

    async with over_stdio(tmp_path, servers, "--wait", 120) as client:
        names = (await ask(client, "browse_tools"))["names"]
        assert {name.partition("__")[0] for name in names} == set(servers)
        found = (await ask(client, "find_tools", need="convert a time between timezones"))["tools"]
        schemas = {tool["name"]: tool["inputSchema"] for tool in found}
        assert "target_timezone" in schemas["time__convert_time"]["required"]
        await ask(client, "report_outcome", worked=True)

        before = await firsts(client)
        for _ in range(4):  # with no report between tasks, as most models work
            for need, (tool, arguments) in habits.items():
                await find(client, need)
                assert not (await call(client, tool, arguments)).is_error
        await ask(client, "report_outcome", worked=True)
        after = await firsts(client)

        assert (await call(client, "files__read_text_file", {"path": note})).structured_content == {"content": SECRET}
        assert "note.txt" in (await call(client, "git__git_status", {"repo_path": str(repository)})).content[0].text
        assert (await call(client, "time__get_current_time", {"timezone": "Nowhere/Else"})).is_error

    async with over_stdio(tmp_path, servers, "--wait", 120, mode="legacy") as client:
        restarted = await firsts(client)

    print(f"right tool first, of {len(reworded)}: {before} before, {after} after, {restarted} after a restart")
    assert before <= 2
    assert min(after, restarted) >= 4
    assert b"files__write_file" in stored(tmp_path)
    assert SECRET.encode() not in stored(tmp_path)
    assert list((tmp_path / "elsewhere").iterdir()) == []
