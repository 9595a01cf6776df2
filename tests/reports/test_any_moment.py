"""Every report can be drawn at any moment of a site's life, whatever kind of replies it has."""

import random

import pytest

from tests.sites.apps import CLASSIFY, label, play, prompt, quick, row
from whonext.cli.evidence import show_shadowing
from whonext.reports.standing import figures
from whonext.reports.views import DashboardService, Filters
from whonext.server.dashboard.report import report
from whonext.server.metrics import Metrics

SITE = "desk"


def prose(opening):
    return lambda task: f"{opening}, thank you for writing to us about this: {task.text}"


def sometimes_wrong(task):
    return "wrong" if random.Random(task.text).random() < 0.05 else label(task)


FREE_TEXT = {"large": prose("Dear customer"), "small": prose("Hello")}
KINDS = {
    "labels": {"small": sometimes_wrong},
    "free text": FREE_TEXT,
    "free text with a judge": FREE_TEXT | {"judge": lambda task, reply: 0.9},
}


def rate(team, score):
    for item in team.review(limit=100):
        for reply in item.replies:
            team.feedback(item.id, score(reply), step=reply.step, source="person")


def draw_everything(team, board, capsys):
    """Gives the site's state, once each interface has shown it."""
    page = report(board, board.members(), Filters(), text=True, now=0.0)
    assert f'"name":"{SITE}"' in page
    assert board.view("review")["rates"] == "pair"
    assert b"whonext_" in Metrics(team).render()
    assert [each.name for each in team.summary().sites] == [SITE]
    assert team.status()["name"] == team.name
    show_shadowing(team.health())
    assert "Tasks shadowed" in capsys.readouterr().out
    return row(team, SITE)["state"]


@pytest.mark.parametrize("is_worse", [False, True], ids=["as good", "worse"])
@pytest.mark.parametrize("kind", KINDS)
def test_reports_are_drawn_before_any_rating_and_after_each_sitting(path, capsys, kind, is_worse):
    with quick(store=path, **KINDS[kind]) as team, DashboardService(path) as board:
        states = []
        for tasks in (1, 10, 30, 30, 60):
            play(team, [prompt(CLASSIFY)], tasks, site=SITE)
            states.append(draw_everything(team, board, capsys))
            rate(team, lambda reply: not (is_worse and reply.agent == "small"))
            states.append(draw_everything(team, board, capsys))
        team.releases.rollback(site=SITE)
        assert draw_everything(team, board, capsys) == "rolled back"
        team.releases.resume(site=SITE)
        assert draw_everything(team, board, capsys) == "shadowing"
    assert states[0] == "shadowing"
    assert is_worse or states[-1] == "full"


def test_free_text_that_nobody_has_rated_has_no_score(path):
    with quick(store=path, **FREE_TEXT) as team:
        play(team, [prompt(CLASSIFY)], 45, site=SITE)
        shown = dict(figures(team.releases.current(SITE)))
    assert shown["Disagreements"].endswith("of which 0 settled")
    assert shown["Score minus the baseline's (95% bounds)"] == "not known yet"
