"""The three answers and the rows of sites, in each situation that a team can be in."""

import pytest

from tests.rollouts.writers import FLAWLESS, App, usually
from tests.stage import Clock, agent, play
from whonext import Team
from whonext.core.store import DAY
from whonext.core.text import money
from whonext.reports.blocks import Tone
from whonext.reports.filters import Filters
from whonext.reports.standing import needed
from whonext.reports.summary.quality import Standing

QUICK = {"margins": [0.2], "min_samples": 30}
POOR = usually(0.0, chance=0)


def told(answer):
    return " ".join([answer.verdict, *answer.evidence])


def proven(**settings):
    app = App({"large": FLAWLESS, "small": FLAWLESS}, rollout=QUICK, **settings)
    app.play(200, rate=1, until=lambda: app.share == 0.95)
    return app


def split(**settings):
    agents = [agent("large", 0.01), agent("small", 0.001)]
    return Team(agents, **{"store": ":memory:", "baseline": "large", "seed": 0, "clock": Clock()} | settings)


def test_a_team_with_no_tasks_claims_nothing():
    summary = split(shadow=True).summary()
    assert (summary.sites, summary.next.verdict) == ([], "Send it some requests")
    assert {summary.saved.tone, summary.quality.tone} == {Tone.NEUTRAL}


def test_while_ratings_are_wanted_it_says_how_many_and_what_they_are_worth():
    app = App({"large": FLAWLESS, "small": FLAWLESS})
    app.play(160)
    summary, (asking,) = app.team.summary(), app.team.review_sites()
    assert summary.saved.verdict == f"Nothing yet: it has cost {money(summary.money.shadowing)} more"
    assert summary.quality.verdict == "Nothing has moved"
    assert summary.next.verdict.startswith(f"Rate about {asking['left']} pairs, which could save $")
    assert "`whonext review`" in told(summary.next)
    assert [(row.served_by, row.standing) for row in summary.sites] == [("large", Standing.TESTING)]


def test_a_proven_site_gives_its_bound_its_ratings_and_when_it_was_last_checked():
    app = proven()
    ratings = app.ratings
    app.play(300)
    summary = app.team.summary()
    (row,) = summary.sites
    assert (summary.quality.verdict, row.served_by, row.standing) == ("Yes", "small, 95% of tasks", Standing.HELD)
    assert f"At most 20 replies in 100 worse, by {ratings} of your ratings, last checked today." in row.evidence
    assert "It takes 4 that are a little worse to count as one." in row.evidence
    assert "none is rated" in row.evidence
    assert app.team.health()["rated_pairs"] == ratings
    assert "keep checking" in summary.next.verdict
    assert summary.saved.tone is Tone.GOOD
    assert "under a day" in told(summary.saved)
    app.clock.now += 3 * DAY
    assert "last checked 3 days ago" in app.team.summary().sites[0].evidence
    app.clock.now += 7 * DAY
    assert app.team.summary().sites[0].evidence.startswith("It has had no task for a week.")


def test_losses_since_the_proof_are_not_hidden_behind_it():
    app = proven()
    app.writers["small"] = POOR
    for _ in range(2000):
        app.play(1, rate=1)
        if (summary := app.team.summary()).quality.tone is not Tone.GOOD:
            break
    assert (app.share, summary.sites[0].standing) == (0.95, Standing.DOUBTFUL)  # before the drift check takes it back
    assert summary.next.verdict == "Look at the quality"
    assert "with quality in doubt" in summary.saved.verdict or summary.money.saved.mean <= 0
    app.play(2000, rate=1, until=lambda: not app.share)
    summary = app.team.summary()
    assert (summary.sites[0].standing, summary.quality.tone) == (Standing.TAKEN_BACK, Tone.WARN)
    assert (summary.saved.verdict.endswith("a plan that was taken back"), summary.saved.tone) == (True, Tone.NEUTRAL)


def test_a_site_that_stays_says_why_and_needs_nobody():
    app = App({"large": FLAWLESS, "small": POOR})
    app.play(120, rate=1)
    summary = app.team.summary()
    assert summary.sites[0].standing is Standing.STAYS
    assert summary.sites[0].evidence.startswith("No cheaper model was good enough.")
    assert "worse than the baseline by 100 replies in 100, by people's ratings" in summary.sites[0].evidence
    assert summary.next.verdict == "Nothing needs you"


def test_a_plan_that_was_promoted_by_hand_is_not_tested():
    app = App({"large": FLAWLESS, "small": FLAWLESS})
    app.play(10)
    app.team.releases.promote()
    app.play(200)
    summary = app.team.summary()
    assert summary.sites[0].evidence.startswith("Not tested")
    assert (summary.quality.verdict, "quality is unknown" in summary.saved.verdict) == ("It is unknown", True)


def test_with_no_scores_a_saving_says_that_quality_is_unknown():
    team = split(policy="fixed:small", rollout={"stages": [0.5, 0.95], "margins": [0.05]})
    for _ in range(200):
        team.run("a task", "work")
    summary = team.summary()
    assert summary.money.saved.mean > 0
    assert "quality is unknown" in summary.saved.verdict
    assert (summary.saved.tone, summary.next.tone is Tone.GOOD) == (Tone.NEUTRAL, False)


@pytest.mark.parametrize("seed", range(4))
def test_a_gap_past_the_margin_is_never_beside_nothing_needs_you(seed):
    team = split(policy="fixed:small", rollout={"stages": [0.5, 0.95], "margins": [0.05]})
    seen = 0
    for part in range(12):
        play(team, {"large": 0.83, "small": 0.74}, 25, seed=100 * seed + part)
        summary, release = team.summary(), team.releases.current()
        gap, arms = release["evidence"]["difference"]["score"]["mean"], release["evidence"]["arms"].values()
        if release["share"] and min(arm["samples"] for arm in arms) >= 10 and gap < -0.05:
            seen += 1
            assert summary.quality.tone in (Tone.WARN, Tone.BAD)
            assert (summary.next.verdict, summary.saved.tone) == ("Look at the quality", Tone.NEUTRAL)
    assert seen


def test_traffic_that_has_stopped_moving_for_want_of_scores_is_in_no_forecast():
    team = split(rollout={"stages": [0.5, 0.95], "margins": [0.05]})
    while team.health()["exploring"]:
        team.run("a task", "work")
    summary = team.summary()
    assert (summary.monthly_saving, summary.sites[0].served_by) == (0, "large, until scores come")


@pytest.mark.parametrize("shadow", [True, False])
def test_a_site_that_is_pinned_to_a_cheaper_agent_saves_until_it_is_unpinned(shadow):
    team = split(shadow=shadow, sites={"b": {"shadow": shadow}}, policy="fixed:large")

    def saved_after(tasks, **options):
        for number in range(tasks):
            team.run(f"task {number}", site="b", **options)
        team.flush()
        money = team.summary().money
        return money.saved.mean + money.shadowing

    assert saved_after(10) == pytest.approx(0)
    team.releases.pin("small", site="b")
    assert saved_after(30) == pytest.approx(30 * 0.009)
    assert team.summary().monthly_saving == pytest.approx(40 * 30 * 0.009, rel=0.05)
    assert team.summary(Filters(since=team._journal.clock())).money.baseline == pytest.approx(0.4)
    team.releases.unpin(site="b")
    assert saved_after(5, agent="small") == pytest.approx(30 * 0.009)


def test_with_no_baseline_nothing_is_claimed():
    team = split(baseline=None)
    play(team, {"large": 1, "small": 1}, 30)
    summary = team.summary()
    assert (summary.money.saved, summary.next.verdict) == (None, "Set a baseline")
    assert all("no baseline" in each.verdict for each in (summary.saved, summary.quality))


def test_a_rollback_by_hand_is_no_loss_of_quality_but_is_not_forgotten():
    app = proven()
    app.team.releases.rollback(why="a launch is coming.")
    summary = app.team.summary()
    assert (summary.sites[0].standing, summary.quality.verdict) == (Standing.STAYS, "Nothing has moved")
    assert "`whonext release resume`" in told(summary.next)
    assert ".." not in told(summary.next) + summary.sites[0].evidence


def test_a_rollback_of_every_site_by_hand_blames_none_of_them():
    team = split(shadow=True, rollout={"margins": [0.3, 0.04], "min_samples": 30}, compare=lambda reply: "the same")
    for number in range(300):
        for site in "ab":
            team.run(f"task {number}", site=site)
            team.flush()
    assert [row.share for row in team.summary().sites] == [0.95, 0.95]
    assert needed(team.health())[0].startswith(("a: ", "b: "))
    team.releases.rollback()
    summary = team.summary()
    assert [row.standing for row in summary.sites] == [Standing.STAYS, Standing.STAYS]
    assert summary.quality.verdict == "No traffic is moved now"
