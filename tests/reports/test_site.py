"""A site's page: its template, and its example pairs."""

import itertools
from contextlib import closing
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sites.apps import CLASSIFY, chat, play, prompt, quick, sentence, sites_of, wrong_if
from whonext import forget, prune
from whonext.reports import template
from whonext.reports.views import DashboardService, Filters
from whonext.sites.sketch import pieces_of, system_sentences, written_pieces
from whonext.store.sql import SqlStore

NAMES = ("Ada Lovelace", "Alan Turing", "Grace Hopper", "Edsger Dijkstra", "Barbara Liskov", "Donald Knuth")


def ticket(rng):
    system = f"{CLASSIFY}\nYou are helping {rng.choice(NAMES)}, who has {rng.randrange(99)} orders."
    return chat(system, f"Here is the ticket to sort:\n{sentence(rng)}")


def page_of(path, site, **options):
    with closing(DashboardService(path)) as board:
        return board.sites(only=site, **options)[site]


def written(page):
    return [(each["speaker"], "".join(part or "…" for part in each["parts"])) for each in page["template"]["messages"]]


@pytest.mark.parametrize("named", [{}, {"site": "triage"}], ids=["found", "named"])
def test_a_template_has_what_requests_share_and_nothing_of_any_one(path, named):
    with quick(store=path, small=wrong_if("Classify")) as team:
        site = play(team, [ticket], 60, **named)[0][-1].site
    page = page_of(path, site)
    system = f"{CLASSIFY}\nYou are helping …, who has … orders."
    assert written(page) == [("System", system), ("User", "Here is the ticket to sort:\n…")]
    assert page["template"]["missing"] is None


def test_all_sites_pages_read_the_log_once_and_are_as_each_is_alone(path, monkeypatch):
    sites = ("desk", "desk two", "sales")
    with quick(store=path, small=wrong_if("Classify")) as team:
        for site in sites:
            play(team, [ticket], 30, site=site)
        (stray,) = sites_of(play(team, [prompt("It has come only once.")], 1)[0])
    alone, scans, episodes = {site: page_of(path, site) for site in sites}, [], SqlStore.episodes

    def counted(self, *arguments, **options):
        scans.append(page := episodes(self, *arguments, **options))
        return page

    monkeypatch.setattr(SqlStore, "episodes", counted)
    with closing(DashboardService(path)) as board:
        together = board.sites()
    for part in ("template", "examples"):
        assert [together[site][part] for site in sites] == [alone[site][part] for site in sites]
    assert [site for site in (*sites, stray) if not together[site]["template"]["messages"]] == [stray]
    assert len([page for page in scans if len(page) > 1]) == 1


def test_names_that_never_vary_are_part_of_the_template(path):
    system = "Put the Hebrew message into natural English, in 3 lines."
    with quick(store=path, small=wrong_if("Hebrew")) as team:
        site = play(team, [prompt(system)], 40)[0][-1].site
    assert written(page_of(path, site)) == [("System", system.replace("3", "…")), ("User", "…")]


def test_where_no_system_prompt_is_kept_the_users_part_is_still_shown(path):
    with quick(store=path) as team:
        site = play(team, [ticket], 40)[0][-1].site
    page = page_of(path, site)
    assert (written(page), page["template"]["missing"]) == (
        [("User", "Here is the ticket to sort:\n…")],
        template.NO_SYSTEM,
    )


@pytest.mark.parametrize(
    ("team", "options", "then", "why"),
    [
        ({"store_text": False}, {}, None, template.NOT_STORED),
        ({}, {"user": "ada"}, None, template.ONE_USER),
        ({}, {"user": "ada", "site": "triage"}, None, template.ONE_USER),
        ({}, {"user": "ada"}, lambda path: forget(path, "ada"), template.REMOVED),
        ({}, {}, lambda path: prune(path, timedelta(0)), template.NO_REQUESTS),
    ],
)
def test_with_no_text_to_show_it_says_why(path, team, options, then, why):
    with quick(store=path, small=wrong_if("Classify"), **team) as team:
        site = play(team, [ticket], 40, **options)[0][-1].site
        team.run("The log's last entry is never pruned.", agent="large")
    if then:
        then(path)
    assert page_of(path, site)["template"] == {"messages": [], "missing": why}


def test_one_question_that_is_asked_again_and_again_is_no_template(path):
    with quick(store=path, small=wrong_if("Classify")) as team:
        play(team, [lambda rng: chat(CLASSIFY, "My card was stolen.")], 20, site="triage")
    assert page_of(path, "triage")["template"] == {"messages": [], "missing": template.TOO_FEW}


@settings(derandomize=True, deadline=None)
@given(st.text("ab Z1.:\n>é。@\0", max_size=80))
def test_a_text_is_read_into_the_pieces_that_find_its_site(text):
    assert tuple(piece for piece, _ in written_pieces(text)) == pieces_of(system_sentences(text, []))


def test_a_pair_is_an_example_only_once_it_is_settled(path):
    turns = itertools.count()
    with quick(store=path, small=lambda task: "wrong" if next(turns) % 4 == 0 else wrong_if("never")(task)) as team:
        play(team, [prompt(CLASSIFY)], 25, site="triage")
        first, *waiting = team.review()
        examples = page_of(path, "triage")["examples"]
        assert {each["outcome"] for each in examples} == {"They agree"}
        for reply in first.replies:
            team.feedback(first.id, reply.agent == "large", step=reply.step, source="person")
    examples = page_of(path, "triage")["examples"]
    assert (examples[0]["card"]["id"], examples[0]["outcome"]) == (
        first.id,
        "The plan's reply was rated worse: 0 against 1",
    )
    assert [reply["title"] for reply in examples[0]["card"]["replies"]] == ["Baseline: large", "Plan: small"]
    assert examples[0]["card"]["replies"][1]["text"] == "wrong"
    assert waiting
    assert {item.id for item in waiting}.isdisjoint(each["card"]["id"] for each in examples)
    assert page_of(path, "triage", filters=Filters(until=1))["examples"] == []
