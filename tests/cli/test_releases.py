import json
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from whonext import Agent, Reply, Team
from whonext.datasets.json_file import MAX_BYTES

BASELINE = 'baseline = "echo"'


def team_in(whonext, **settings):
    replies = {"echo": "42", "other": "41"}
    agents = [Agent(n, call=lambda _, text=text: Reply(text, cost=0.001)) for n, text in replies.items()]
    return Team(agents, store=whonext.folder / "whonext.db", seed=0, max_steps=1, **settings)


def play(whonext, tasks, **settings):
    with team_in(whonext, **settings) as team:
        return [team.run("6 x 7?", "math", expected=42) for _ in range(tasks)]


def fits(text):
    return max(map(len, text.splitlines())) <= 80


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.told.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.told, server.url = [], f"http://127.0.0.1:{server.server_port}/hush"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_rollout_is_shown_and_steered_and_the_webhook_is_told(whonext, hook, monkeypatch):
    monkeypatch.setenv("HOOK", hook.url)
    whonext.configure("missing", top=f'{BASELINE}\nwebhook_env = "HOOK"')  # no agent is loaded
    play(whonext, 60, baseline="echo")
    shown, status = whonext("release").stdout, whonext("status").stdout
    assert all(part in shown for part in ("stage 1 of 3", "95% interval", "learned - baseline", "What did we save?"))
    assert all(part in status for part in ("Is it learning?", "at least 50.0%", "Tasks rated: 100.0%", "we save?"))
    assert whonext.json("release", "promote")["share"] == 0.5
    assert "back at snapshot" in whonext("rollback", "--why", "[red]\x1b[2Jbad\udcff").stdout
    assert "resume its rollout first" in whonext.error("release", "promote")
    assert "serves 10%" in whonext("release", "resume").stdout
    history = whonext("release", "history").stdout
    assert "[red]\\x1b[2Jbad" in history
    assert fits(shown + status + history)
    assert [(told["reason"], told["share"]) for told in hook.told] == [
        ("promote", 0.5),
        ("rollback", 0),
        ("start", 0.1),
    ]


def test_a_broken_webhook_does_not_stop_a_rollback(whonext):
    whonext.configure("echo", top='webhook = "127.0.0.1/hush"')
    play(whonext, 1, baseline="echo")
    done = whonext("rollback", "--json")
    assert json.loads(done.stdout)["share"] == 0
    assert "will not be told" in done.stderr
    assert "hush" not in done.stderr


def test_options_before_a_subcommand_are_refused_rather_than_passed_over(whonext):
    assert "after `promote`" in whonext("release", "--store", "other.db", "promote", status=2).stderr


def test_a_test_comes_to_a_verdict(whonext):
    play(whonext, 1)
    assert "no baseline" in whonext("release").stdout
    assert "nobody" in whonext.error("ab", "start", "echo", "nobody")
    started = whonext.json("ab", "start", "other", "echo", "--share", "0.4", "--level", "0.1", "--min-samples", "20")
    assert (started["share"], started["rules"]["level"], started["rules"]["min_samples"]) == (0.4, 0.1, 20)
    assert "Verdict: not known yet" in whonext("ab").stdout
    play(whonext, 200)
    shown = whonext("ab", "end").stdout
    assert all(part in shown for part in ("ended", "90% interval", "Cohen's d", "Verdict: B is better"))
    assert fits(shown)


def test_a_snapshot_is_compared_exported_and_imported(whonext):
    play(whonext, 0, keep_snapshots=0)
    assert whonext.json("snapshots", "take") == {"id": 1}
    play(whonext, 40, keep_snapshots=0)
    whonext("snapshots", "take")
    assert "expected score" in whonext("snapshots", "diff", "1", "2").stdout
    whonext("snapshots", "export", "2")
    assert stat.S_IMODE((whonext.folder / "snapshot-2.json").stat().st_mode) == 0o600
    assert "already exists" in whonext.error("snapshots", "export", "1", "--out", "snapshot-2.json")
    (whonext.folder / "windows.json").write_text(whonext.read("snapshot-2.json"), encoding="utf-16")
    assert whonext.json("snapshots", "import", "windows.json") == {"id": 3}
    assert "the same" in whonext("snapshots", "diff", "2", "3").stdout
    assert "imported" in whonext("snapshots").stdout
    assert "snapshot 3" in whonext("rollback", "--to", "3").stdout


def test_a_file_that_is_no_snapshot_is_refused(whonext):
    play(whonext, 0)
    for text, cause in (("[" * 100_000, "not valid JSON"), ("[]", "not an exported snapshot")):
        whonext.write("bad.json", text)
        assert cause in whonext.error("snapshots", "import", "bad.json")
    with (whonext.folder / "bad.json").open("wb") as large:
        large.truncate(MAX_BYTES + 1)
    assert "64 MiB" in whonext.error("snapshots", "import", "bad.json")


def test_scores_are_set_aside_and_explain_shows_it(whonext):
    with team_in(whonext) as team:
        id = team.run("6 x 7?").id
        team.feedback(id, 0, source="judge")
    assert "no scores from 'user'" in whonext.error("set-aside", "--since", "2h", "--source", "user")
    done = whonext("set-aside", "--since", "2020-01-01")
    assert "UTC is assumed" in done.stderr
    assert "Set aside 1 score" in done.stdout
    assert "0 from judge (set aside)" in whonext("explain", id).stdout
    whonext("feedback", id, "0", "--source", "judge")
