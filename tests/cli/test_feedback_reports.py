import pytest

from tests.cli.test_review import shell  # noqa: F401
from tests.rated import judged, thumbed
from tests.stage import agent
from whonext import Log, Team
from whonext.reports.views import DashboardService
from whonext.server.metrics import Metrics


@pytest.mark.parametrize("up", [0.015, 0.0])
def test_thumbs_that_people_choose_are_never_shown_as_a_score(path, shell, up):  # noqa: F811
    with thumbed(path, 700, up, baseline="large", rollout={"stages": [0.5, 0.95]}) as team:
        large, health = team.status()["agents"][0], team.health()
        metrics = Metrics(team).render().decode()
    thumbs = large["thumbs"]
    assert thumbs["downs_per_100"] == pytest.approx(100 * (1 - large["mean_score"]) * large["rated"] / large["tasks"])
    assert health["convergence"]["success_rate"]["value"] is None
    assert f'whonext_agent_thumbs{{agent="large",thumb="down"}} {thumbs["downs"]:.1f}' in metrics
    assert "whonext_self_selected 1.0" in metrics
    status = shell("status")
    assert f"{thumbs['ups_per_100']:.1f} {thumbs['downs_per_100']:.1f} {thumbs['up_share']:.0%}" in status
    for shown in (status, shell("release"), shell("evaluate")):
        assert "up, of rated" in shown
        assert not [word for word in ("mean score", "expected", "success rate", "score (95", "Cohen") if word in shown]
    with DashboardService(path) as board:
        overview, heat = board.view("overview"), board.view("policy")["heat"]
    assert (overview["measures"][0]["key"], overview["measures"][0]["higher_is_better"]) == ("thumbs_down", False)
    assert overview["agents"][0]["rates"]["downs_per_100"] == pytest.approx(thumbs["downs_per_100"])
    assert heat["rows"][0]["cells"][heat["actions"].index("large")]["value"] == thumbs["downs"] / large["tasks"]


@pytest.mark.parametrize(("ups", "tasks"), [(1, 50), (9, 50), (10, 50), (45, 50)])
def test_thumbs_up_alone_are_a_rate_however_few(path, shell, ups, tasks):  # noqa: F811
    with Team([agent("only")], store=path) as team:
        for id in [team.run("x", "chat").id for _ in range(tasks)][:ups]:
            team.feedback(id, 1)
        status = team.status()
    assert status["feedback"]["self_selected"]
    assert ups >= 10 or (status["agents"][0]["expected_score"], status["best"]) == (None, None)
    with DashboardService(path) as board:
        lead, policy = board.view("overview")["measures"][0], board.view("policy")
    assert (lead["label"], lead["value"]["mean"]) == ("Thumbs-up per 100 replies", pytest.approx(ups / tasks))
    figures = policy["heat"]["rows"][0]["cells"][0]["value"], policy["plans"][0]["mean_score"]
    assert figures == pytest.approx((ups / tasks,) * 2)
    assert "1.00" not in shell("status")


@pytest.mark.parametrize(("tasks", "up", "down"), [(30, 0.2, 0.0), (600, 0.3, 0.0), (600, 0.3, 0.9)])
def test_thumbs_never_say_that_quality_held(path, tasks, up, down):
    thumbed(path, tasks, up, down, baseline="large", policy="fixed:large", rollout={"stages": [0.5]}).close()
    with Log(path) as log:
        quality = log.summary().quality
    assert quality.verdict == "It is unknown"
    assert quality.evidence[0].startswith("Thumbs don't show quality. Per 100 replies there are")


def test_thumbs_on_every_reply_are_a_score(path, shell):  # noqa: F811
    thumbed(path, 60, up=1, down=1).close()
    status = shell("status")
    assert all(words in status for words in ("mean score", "expected (range)", "success rate"))


def test_a_sample_of_the_judges_tasks_is_rated_blind_and_shows_its_error(path, shell):  # noqa: F811
    with judged(path, 60) as team:
        items = team.review(50)
        right = [item.replies[0].text.startswith("right") for item in items]
        assert "whonext review" in shell("status")
        shown = shell("review", keys="1wu" + "".join("wr"[each] for each in right))
        assert f"Rated {len(items)} tasks" in shown
        assert not {"small", "large"} & set(shown.split())
        assert [item.replies[0].score for item in team.review(50, rated=True)] == right[::-1]
        bias = team.health()["judge"]["bias"]["small"]
        assert bias["mean"] > 0
        assert f"small {bias['tasks']} {bias['mean']:+.2f}" in shell("status")
        assert "Rated: " in shell("review", "--rated", keys="rw"[right[-1]])
        assert team.explain(items[-1].id)["score"] == (not right[-1])
        assert "Nothing is waiting" in shell("review")
