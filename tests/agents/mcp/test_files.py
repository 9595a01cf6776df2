"""Each client's own config, unchanged."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.types import ListToolsResult

from tests.fakes import mcp_notes
from tests.fakes.mcp_server import entry
from whonext import ConfigError
from whonext.agents.mcp.listings import sifted
from whonext.agents.mcp.servers import Servers
from whonext.agents.mcp.specs import OAuthClient, ServerSpec, read_servers


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


@pytest.mark.anyio
@pytest.mark.parametrize("editor", [".vscode", ".cursor"])
async def test_an_editors_file_starts_a_server_as_the_editor_would(tmp_path, monkeypatch, editor):
    monkeypatch.setenv("WHONEXT_INPUT_API_KEY", "typed")
    (tmp_path / ".env").write_text('# ours\nexport A="a ${b}"\nB=lost\n', "utf-8-sig", newline="\r\n")
    env = {"B": "${workspaceFolder}${/}x", "C": "${input:api-key}", "D": "${input:region}", "E": "http://a//b"}
    inputs = [{"id": "api-key", "default": "unused"}, {"id": "region", "default": "eu"}]
    server = json.dumps(entry(env=env, envFile="${workspaceFolder}/.env"))
    text = f'// ours\n{{"inputs": {json.dumps(inputs)}, /* one */ "servers": {{"a": {server},}},}}'
    async with Servers(read_servers(written(tmp_path / editor / "mcp.json", text))) as servers:
        await servers.ready()
        about = (await servers.call("a__about", {})).structured_content
    assert [about["env"][name] for name in "ABCDE"] == ["a ${b}", f"{tmp_path}/x", "typed", "eu", "http://a//b"]
    assert about["cwd"] == str(tmp_path)


def test_a_file_in_the_home_folder_is_for_the_project_at_hand(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    web = {"url": "https://example.com", "auth": {"CLIENT_ID": "me", "CLIENT_SECRET": "${userHome}"}}
    servers = {"a": {"command": "${workspaceFolder}"}, "web": web}
    specs = read_servers(written(tmp_path / ".cursor/mcp.json", {"mcpServers": servers}))
    assert (specs["a"].command, specs["web"].oauth) == (str(Path.cwd()), OAuthClient("me", str(tmp_path)))


def test_vs_codes_settings_hold_servers_too():
    file = {
        "editor.tabSize": 2,
        "mcp": {"servers": {"a": {"command": "x"}, "b": {"command": "x"}}, "excluded": ["b"]},
    }
    file["chat.mcp.discovery.enabled"] = {"claude-desktop": True}
    assert list(read_servers(file)) == ["a"]


def test_claude_codes_servers_for_this_project_join_the_users():
    here = {"mcpServers": {"b": {"command": "local"}}, "disabledMcpServers": ["c"]}
    projects = {str(Path.cwd()): here, "/elsewhere": {"mcpServers": {"d": {"command": "x"}}}}
    specs = read_servers({"mcpServers": {name: {"command": "user"} for name in "abc"}, "projects": projects})
    assert {name: spec.command for name, spec in specs.items()} == {"a": "user", "b": "local"}


def test_codexs_toml(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "value")
    text = """
    model = "any"
    [projects."/elsewhere"]
    trust_level = "trusted"
    [mcp_servers.a]
    command = "sh"
    args = ["-c", "run ${LATER}"]
    env_vars = ["MINE", "NOT_SET_ANYWHERE"]
    startup_timeout_ms = 1500
    [mcp_servers.web]
    url = "https://example.com"
    bearer_token_env_var = "MINE"
    http_headers = { A = "b" }
    env_http_headers = { C = "MINE" }
    disabled_tools = ["drop"]
    [mcp_servers.off]
    command = "x"
    enabled = false
    """
    a, web = read_servers(written(tmp_path / "config.toml", text)).values()
    assert a == ServerSpec("a", "sh", ("-c", "run ${LATER}"), {"MINE": "value"}, startup_timeout_sec=1.5)
    assert web.headers == {"A": "b", "C": "value", "Authorization": "Bearer value"}
    assert (web.tools.permits("drop"), web.tools.permits("read")) == (False, True)
    with pytest.raises(ConfigError, match="TOML at line 2"):
        read_servers(written(tmp_path / "config.toml", "\nkey = hunter2\n"))


def test_codexs_variables_come_in_two_forms_and_a_missing_one_is_named(tmp_path, monkeypatch, caplog):
    for name in "ABC":
        monkeypatch.setenv(name, f"value of {name}")
    text = """
    [mcp_servers.a]
    command = "x"
    env_vars = ["A", { name = "B" }, { name = "C", source = "local" }, "GONE_1", { name = "GONE_2" }, "OWN", "hunter2"]
    env = { OWN = "fixed" }
    [mcp_servers.web]
    url = "https://example.com"
    env_http_headers = { X = "GONE_3" }
    [mcp_servers.keyed]
    url = "https://example.com"
    bearer_token_env_var = "GONE_4"
    [mcp_servers.pasted]
    url = "https://example.com"
    bearer_token_env_var = "ghp_hunter2"
    """
    bad = {}
    a, web = read_servers(written(tmp_path / "config.toml", text), bad.__setitem__).values()
    assert (a.env, web.headers) == ({name: f"value of {name}" for name in "ABC"} | {"OWN": "fixed"}, {})
    assert [word in caplog.text for word in ("GONE_1", "GONE_2", "GONE_3", "OWN")] == [True, True, True, False]
    assert "GONE_4" in bad["keyed"]
    assert "hunter2" not in caplog.text + bad["pasted"]


@pytest.mark.parametrize(
    ("item", "why"),
    [
        ({"name": "PATH", "source": "remote"}, "PATH is to come from a remote"),
        ({"name": "PATH", "source": "vault"}, "a name, or a table"),
        ({"name": "PATH", "value": "x"}, "a name, or a table"),
        ({"source": "local"}, "a name, or a table"),
    ],
)
def test_a_variable_that_cannot_be_passed_on_costs_its_server(item, why):
    with pytest.raises(ConfigError, match=why):
        read_servers({"mcp_servers": {"a": {"command": "x", "env_vars": [item]}}})


def test_a_restriction_that_is_unclear_costs_its_server_or_else_the_file(tmp_path):
    twice = '"disabledTools": ["drop"], "disabledTools": []'
    text = '{"mcpServers": {"a": {"command": "x"}, "b": {"command": "x", TWICE}, "c": {"command": "x", "readOnly": 1}}}'
    bad = {}
    assert list(read_servers(written(tmp_path / "a.json", text.replace("TWICE", twice)), bad.__setitem__)) == ["a"]
    assert ("twice" in bad["b"], "readOnly" in bad["c"]) == (True, True)
    for top in (twice, '"toolPolicy": ["never"]'):
        for servers in ('"mcpServers": {"a": {"command": "x"}}', '"a": {"command": "x"}'):
            with pytest.raises(ConfigError):
                read_servers(written(tmp_path / "a.json", f"{{{servers}, {top}}}"), bad.__setitem__)


@pytest.mark.anyio
async def test_a_tool_with_an_odd_schema_is_named(caplog):
    async with Servers(read_servers({"a": mcp_notes.entry("a", "--odd")})) as servers:
        await servers.ready()
    assert "'hopeless' of the MCP server 'a': its 'inputSchema' is not valid, so it is left out" in caplog.text


keys = st.sampled_from(["name", "type", "properties", "required", "inputSchema", "outputSchema", "annotations"])
values = st.recursive(
    st.sampled_from([None, True, 1, "object"]), lambda each: st.dictionaries(keys, each), max_leaves=6
)


@settings(derandomize=True)
@given(st.lists(values, max_size=4))
def test_no_neighbour_costs_a_sound_tool_and_each_loss_is_named(others):
    sound, named = {"name": "sound", "inputSchema": {"type": "object"}}, []
    page = sifted("tools/list", "2025-11-25", {"tools": [*others, sound]}, lambda *odd: named.append(odd))
    assert ListToolsResult.model_validate(page).tools[-1].name == "sound"
    assert len(page["tools"]) + sum("left out" in what for _, what in named) == len(others) + 1
