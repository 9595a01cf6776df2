"""Pins that people make, which every process reads from the log."""

from datetime import timedelta

import pytest
from typer.testing import CliRunner

from tests.sites.apps import PREAMBLE, agents_of, play, prompt, quick, row, team_of, wrong_if
from tests.sites.test_rollouts import EASY, HARD, proven
from tests.stage import Clock
from whonext import Agent, InputError, Log, Reply, Team, prune
from whonext.cli import app
from whonext.core.store import DAY
from whonext.rollouts.paired.evidence import HELD_AFTER_EDIT


def served(team, site="triage", tasks=3):
    team.sites()  # which reads the log to its end
    return {team.run(f"Ticket {number}", site=site).agent for number in range(tasks)}


def finding(reader, site):
    return next(each for each in reader.summary().sites if each.name == site)


def test_a_pin_is_followed_by_a_running_worker_and_outlives_a_restart_and_a_prune(path):
    clock, told = Clock(1_790_000_000.0), []
    with team_of(store=path, clock=clock) as team:
        assert served(team) == served(team, "other") == {"large"}
        with Log(path, webhook=told.append) as log:
            log.releases.pin("small", site="triage")
        assert (served(team), served(team, "other")) == ({"small"}, {"large"})
        assert team.run("Ticket", site="triage", agent="large").agent == "large"
    assert told[0]["text"] == "whonext default, site triage: Pinned to small: pinned by hand"
    assert prune(path, timedelta(0)).removed
    clock.now += DAY
    with team_of(store=path, clock=clock) as team:
        assert served(team) == {"small"}
        assert [row(team, "triage")[key] for key in ("state", "plan")] == ["pinned", "small"]
        team.releases.unpin(site="triage")
        assert (served(team), row(team, "triage")["state"]) == ({"large"}, "shadowing")
        pins = [each["title"] for each in team.releases.history() if each["kind"] == "pin"]
        assert pins == ["Pinned to small", "Unpinned"]


def test_a_pin_says_what_is_known_of_its_agent():
    team, name = proven()
    served(team)
    team.releases.pin("small", site="triage")
    team.releases.pin("small", site=name)
    assert finding(team, "triage").evidence.startswith("Not tested")
    assert finding(team, name).evidence.startswith("At most 10 replies in 100 worse by its proof, but nothing checks")
    assert team.summary().quality.verdict == "It is unknown"
    for site in (name, "triage"):
        team.releases.pin("large", site=site)
    assert (finding(team, name).served_by, team.summary().quality.verdict) == (
        "large, pinned",
        "No traffic is moved now",
    )


@pytest.mark.parametrize("is_still_good", [True, False])
def test_after_a_pin_a_plan_serves_again_only_once_it_has_passed_its_checks(is_still_good):
    broken = []
    team, name = proven(small=lambda task: wrong_if(broken[0] if broken else "never")(task))
    team.releases.pin("large", site=name)
    assert agents_of(play(team, [EASY], 20)[0]) == {"large"}
    broken += [] if is_still_good else ["Classify"]
    team.releases.unpin(site=name)
    results = play(team, [EASY], 60)[0]
    assert agents_of(results[:HELD_AFTER_EDIT]) == {"large"}
    assert ("small" in agents_of(results)) == is_still_good


def test_the_settings_pin_comes_first(path):
    with team_of(store=path) as team:
        served(team)
        team.releases.pin("small", site="triage")
    with team_of(store=path, sites={"triage": {"agent": "large"}}) as team:
        assert (served(team), row(team, "triage")["why"]) == ({"large"}, "the settings pin it to large")
        team.releases.unpin(site="triage")
        for change in (lambda: team.releases.pin("small", site="triage"), lambda: team.releases.unpin(site="triage")):
            with pytest.raises(InputError, match=r"under \[sites.triage\]"):
                change()


def test_a_rollback_ends_the_pins_that_keep_traffic_from_the_baseline():
    team = team_of()
    for site, agent in (("triage", "small"), ("legal", "large")):
        served(team, site)
        team.releases.pin(agent, site=site)
    team.releases.rollback()
    assert served(team) == {"large"}
    assert [row(team, site)["state"] for site in ("triage", "legal")] == ["rolled back", "pinned"]


def test_a_worker_that_lacks_the_agent_serves_the_baseline_and_says_so(path):
    with team_of(store=path) as team:
        served(team)
        team.releases.pin("small", site="triage")
    agents = [Agent(name, call=lambda task: Reply("other", cost=0.01)) for name in ("large", "tiny")]
    with Team(agents, store=path, baseline="large", seed=0) as team:
        assert served(team, tasks=60) == {"large"}
        assert "pinned to small, which this team doesn't have" in str(team.health()["problems"])
        team.releases.unpin(site="triage")
        served(team)
        assert "pinned" not in str(team.health()["problems"])


def test_a_prompt_much_like_a_pinned_one_starts_rolled_back():
    team = quick()
    name = play(team, [HARD], 20)[0][-1].site
    team.releases.pin("large", site=name)
    alike = play(team, [prompt(f"{PREAMBLE} Decide on the refund, by the policy. Be brief."), HARD], 40)[0][-1].site
    assert (alike != name, row(team, alike)["state"]) == (True, "rolled back")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("release pin huge --site triage", "no agent 'huge'; it has large, small"),
        ("release pin small --site nowhere", "no site named 'nowhere'"),
        ("release pin small --site unrecognised", "no site yet"),
        ("release pin small --site legal", "pinned to small already"),
        ("release unpin --site triage", "not pinned"),
        ("rollback --site legal", "unpin it first"),
    ],
)
def test_a_change_that_makes_no_sense_is_refused(path, arguments, cause):
    with team_of(store=path) as team:
        served(team)
        served(team, "legal")
        team.releases.pin("small", site="legal")
        before = team.releases.history()
        refused = CliRunner().invoke(app, [*arguments.split(), "--store", str(path)])
        assert (refused.exit_code, cause in refused.stderr, team.releases.history()) == (1, True, before)


def test_the_commands_pin_unpin_and_list_each_site(path):
    def whonext(arguments):
        return " ".join(CliRunner().invoke(app, [*arguments.split(), "--store", str(path)]).stdout.split())

    with team_of(store=path) as team:
        served(team, tasks=40)
        served(team, "legal", tasks=40)
        team.flush()
        told = whonext("release")
        assert team.summary().saved.verdict in told
        assert ("triage" in told, "legal" in told, "Tasks shadowed" in told) == (True, True, False)
        assert "small serves all of triage. Not tested" in whonext("release pin small --site triage")
        assert served(team) == {"small"}
        assert "triage is unpinned" in whonext("release unpin --site triage")
        assert served(team) == {"large"}
    assert "Pinned to small (triage) pinned by hand" in whonext("release history")
