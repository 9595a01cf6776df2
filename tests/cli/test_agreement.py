"""The commands say of a store what the report and the dashboard say."""

import json

import pytest
from rich.cells import cell_len
from typer.testing import CliRunner

from tests.assets.test_kept_stores import unpacked
from tests.sites.apps import quick, team_of
from tests.stage import agent, play
from whonext import Chooser, Team
from whonext.cli import app
from whonext.reports.views import DashboardService, sample


@pytest.fixture
def path(tmp_path):
    return tmp_path / "whonext.db"


def printed(path, *command):
    result = CliRunner().invoke(app, [*command, "--store", str(path)], env={"COLUMNS": "80"})
    assert result.exit_code == 0, result.output
    return result.stdout


def said(path, *command):
    return " ".join(printed(path, *command).split())


def serve(team, site, tasks):
    for number in range(tasks):
        team.run(f"Sort {number}", site=site)
        team.flush()


def test_status_raises_the_overviews_alarms(path):
    with Team([agent("large"), agent("small")], store=path, seed=0) as team:
        play(team, {"large": 0.95, "small": 0.95}, 150)
        play(team, {"large": 0.4, "small": 0.4}, 150)
    with DashboardService(path) as views:
        shown = views.view("overview")["summary"]["next"]
    assert "fell from" in shown["evidence"][0]
    assert json.loads(printed(path, "status", "--json"))["summary"]["next"] == shown
    assert shown["evidence"][0] in said(path, "status")


def test_sites_gives_the_reports_rows_and_a_pin_is_traffic_that_moved(path):
    with quick(store=path) as team:
        serve(team, "triage", 70)
        serve(team, "refunds", 5)
        team.releases.pin("small", site="refunds")
        summary, shares = team.summary(), {row["name"]: row["share"] for row in team.sites()}
    assert shares == {row.name: row.share for row in summary.sites} == {"triage": 0.95, "refunds": 1}
    for row in summary.sites:
        assert f"{row.name} {row.standing} {row.share:.0%} {row.tasks} " in said(path, "sites")
        assert f"{row.name}: {row.evidence}" in said(path, "sites")
    assert summary.next.verdict == "Unpin, if quality should be checked"  # scores would settle nothing
    assert "the exception: small serves refunds." in said(path, "release")


def test_a_plan_that_has_lost_its_evidence_claims_neither_traffic_nor_a_bound(path):
    unpacked("format-2", path)
    status, release = (said(path, command, "--name", "proven") for command in ("status", "release"))
    assert ("default large $" in status, "At most" in status) == (True, False)
    assert release.startswith("The plan is suspended. The baseline (large) serves everything.")


def test_a_chooser_has_no_sites(path):
    with Chooser("tester", ["retry", "skip"], store=path) as chooser:
        chooser.choose({"load": 1})
    assert "only a team has call sites" in said(path, "sites")


@pytest.mark.parametrize("name", ["w" * 120, "客户服务退款政策" * 6])
def test_a_long_name_folds_and_the_figures_stay_on_the_screen(path, name):
    with team_of(store=path) as team:
        serve(team, name, 2)
    lines = printed(path, "status").splitlines()
    table = lines[next(at for at, line in enumerate(lines) if line.startswith("site ")) :]
    assert max(map(cell_len, table)) <= 80
    assert "".join(line.split()[0] for line in table if line[:1] and line[0] in name) == name


def test_a_rollback_is_told_once_with_its_undoing_and_does_not_deny_what_moved(path):
    with quick(store=path) as team:
        serve(team, "it's mine", 70)
        serve(team, "refunds", 5)
        team.releases.rollback(why="a launch", site="it's mine")
        one = team.summary()
        team.releases.resume(site="it's mine")
        team.releases.rollback(why="a launch")
        both = team.summary()
    assert one.next.evidence[0].endswith("""run `whonext release resume --site 'it'"'"'s mine'`.""")
    assert (both.next.verdict, both.quality.verdict) == ("One thing needs you", "No traffic is moved now")
    assert both.next.evidence[0].endswith("run `whonext release resume`.")


def test_a_split_that_is_too_young_to_judge_says_that_testing_goes_on(path):
    with Team([agent("large"), agent("small")], store=path, baseline="large", seed=0) as team:
        play(team, {"large": 1, "small": 1}, 3)
    assert "Nothing needs you. Testing goes on by itself" in said(path, "status")


def test_runs_count_as_one_task_in_sites_and_in_a_sample(path, monkeypatch):
    monkeypatch.setattr(sample, "BUDGET", 100)
    with team_of(store=path, shadow=False) as team:
        for number in range(200):
            for _ in range(1 + 4 * (number % 7 == 0)):
                team.run("a step", site="work", run=f"run {number}")
    with DashboardService(path) as views:
        shown = views.view("overview")
    assert (shown["sample"]["sampled"], shown["sample"]["of"], shown["totals"]["episodes"]) == (True, 200, 200)
    assert "% 200 $" in said(path, "sites")
