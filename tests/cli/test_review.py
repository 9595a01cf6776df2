import pytest
import typer
from typer.testing import CliRunner

from tests.chatting import LAST_WORDS, chat, waiting
from tests.shadowed import is_right, play, shadowed
from whonext.cli import app, review
from whonext.cli.commands import command


@pytest.fixture
def team(path):
    with shadowed(path, 180) as team:
        yield team


@pytest.fixture
def shell(path):
    alone = typer.Typer()
    alone.command()(command(review.review))

    def run(*arguments, keys="", status=0):
        target, arguments = (alone, arguments[1:]) if arguments[0] == "review" else (app, arguments)
        done = CliRunner().invoke(target, [*arguments, "--store", str(path)], input="\n".join(keys) + "\n")
        assert done.exit_code == status, done.output
        return " ".join(done.output.split())

    return run


def scores(team):
    return {item.id: [each.score for each in item.replies] for item in team.review(rated=True)}


def test_each_key_scores_both_replies_and_can_be_corrected(team, shell):
    ids = [item.id for item in team.review()]
    shown = shell("review", keys="2u1x2sbq").partition("Rated 3 pairs")
    assert shown[1]
    assert "small" not in shown[0]
    assert "large" not in shown[0]
    assert scores(team) == {ids[0]: [1, 0], ids[1]: [0, 1], ids[3]: [1, 1]}
    assert "Rated: Both" in shell("review", "--rated", keys="n")
    assert scores(team)[ids[3]] == [0, 0]
    assert (team.explain(ids[0])["score"], team.health()["rated"]) == (None, 0)
    told = shell("explain", ids[0])
    assert "In shadow: small" in told
    assert "score none yet" in told
    assert "'person' still counts" in shell("feedback", ids[0], "0.5", "--step", "1")
    assert "It is" not in shell("export", "--no-text")


def test_free_form_pairs_are_shown_whole_and_graded_with_one_key(path, shell):
    with waiting(path) as team:
        first = team.review(1)[0]
        shown = shell("review", "--limit", "1", keys="2")
        assert scores(team) == {first.id: [1, 0.75]}
        for key, expected in {"1": [1, 0], "3": [1, 1], "4": [0.75, 1], "5": [0, 1], "n": [0, 0]}.items():
            shell("review", "--rated", keys=key)
            assert scores(team) == {first.id: expected}
    phrases = ["Site help", "ratings left", "20 in 100 a little worse", "takes a bulb of", "B change the bulb"]
    assert [each for each in phrases if each not in shown] == []
    assert (shown.count(LAST_WORDS), "Never promise" in shown, "**" in shown) == (2, False, False)
    assert all(words in shell("review", keys="tq") for words in ("Never promise a refund.", "**loose**"))


def test_one_site_is_rated_alone(path, shell):
    with waiting(path, sites=("help", "sales")) as team:
        last = team.review_sites()[-1]["site"]
        shell("review", "--site", last, keys="333")
        assert [item.site for item in team.review(rated=True)] == [last] * 3
    assert "no site is named 'nope'" in shell("review", "--site", "nope", status=1)


def test_once_all_is_rated_it_says_where_each_site_stands(path, shell):
    with waiting(path, sites=("help", "sales")) as team:
        closing = shell("review", keys="3" * 500).partition("To correct one")[2]
        for row in team.summary().sites:
            assert f"{row.name} {row.served_by}" in closing
            assert row.evidence in closing


def test_a_colleagues_rating_is_neither_undone_nor_replaced_unseen(team, shell, monkeypatch):
    first, second, *_ = team.review()

    def presses():
        yield "u"
        for reply in first.replies:
            team.feedback(first.id, 0.0, source="person", step=reply.step)
        yield from "1s2q"

    keys = presses()
    monkeypatch.setattr(review, "_key", lambda *_: next(keys))
    shown = shell("review")
    assert "no earlier rating here to undo" in shown
    assert "Someone else has just rated this" in shown
    assert scores(team) == {first.id: [0, 0], second.id: [0, 1]}


def test_undo_while_correcting_comes_back_to_the_item_that_it_left(team, shell):
    shell("review", keys="bbq")
    shell("review", "--rated", keys="1u2n")
    assert sorted(scores(team).values()) == [[0, 0], [0, 1]]


def test_no_text_can_move_the_cursor(path, shell):
    codes = "\x1b[2J\x9b1m\u202e"

    def conversation(number):
        return [*chat(number), {"role": "user", "content": f"Why {codes}?"}]

    def say(name, task):
        return f"It is said by {name[::-1]} that {codes} &#x202e; and [red]more[/red]\n\n```\n{codes}\n```"

    waiting(path, say, conversation).close()
    shown = shell("review", keys="tq")
    assert not set("\x1b\x9b\u202e") & set(shown)
    assert "Why \\x1b[2J" in shown
    assert "[red]more[/red]" in shown


def test_a_key_that_comes_too_soon_rates_nothing(monkeypatch, capsys):
    now, presses = [0.0], iter([(0.1, "1"), (0.6, "1"), (0.03, "1"), (2.0, "2")])

    def getchar():
        wait, key = next(presses)
        now[0] += wait
        return key

    monkeypatch.setattr(review.sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(review.typer, "getchar", getchar)
    monkeypatch.setattr(review.time, "monotonic", lambda: now[0])
    assert review._key("12", "Which?") == "2"
    assert capsys.readouterr().out.count("too soon") == 1


def test_status_and_release_follow_the_rollout(team, shell):
    def says(*phrases, command="release"):
        told = " ".join(shell(command).split())
        assert [each for each in phrases if each not in told] == []
        assert "no ratings" not in told

    says("Testing a plan in shadow", "Testing a plan (small", "more ratings", "for shadow calls", "whonext review")
    says("Nothing has moved", "under test is small", "for shadow calls", "whonext review", command="status")
    for _ in range(20):
        for item in team.review():
            for each in item.replies:
                team.feedback(item.id, is_right(item.text, each.text), step=each.step)
        play(team, 24)
    says("The plan serves 95%", "The plan (small")
    says("Did quality hold? Yes", "small, 95%", "At most 3 replies in 100 worse", command="status")
    team.releases.rollback()
    says("rolled back")
    assert "Choosing a plan in shadow" in shell("release", "resume")
    says("No plan is being tested yet")
