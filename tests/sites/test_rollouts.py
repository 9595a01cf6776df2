"""Each site's own proof, its comparing, its edits, and where the effort goes."""

import json
import random
from collections import Counter

import pytest

from tests.sites.apps import (
    CLASSIFY,
    PREAMBLE,
    agents_of,
    chat,
    label,
    passage,
    play,
    prompt,
    quick,
    row,
    sentence,
    sites_of,
    team_of,
    tools,
    wrong_if,
)
from tests.stage import Clock
from whonext import Agent, ConfigError, InputError, Log, Reply, Team
from whonext.core.store import DAY

EASY, HARD = prompt(f"{PREAMBLE} {CLASSIFY}"), prompt(f"{PREAMBLE} Decide on the refund, by the policy.")


def proven(prompts=(EASY,), **settings):
    team = quick(**settings)
    names = [results[-1].site for results in play(team, prompts, 80)]
    assert [row(team, name)["share"] for name in names] == [0.95] * len(names)
    return team, *names


def test_with_no_setting_only_the_site_that_a_cheap_model_is_good_at_moves():
    team = team_of(wrong_if("Decide"))
    easy, hard = play(team, [EASY, EASY, EASY, HARD], 130)[2:]
    assert (easy[-1].site != hard[-1].site, agents_of(hard), "small" in agents_of(easy[-9:])) == (True, {"large"}, True)
    told = row(team, easy[-1].site)
    assert [told[key] for key in ("baseline", "plan", "share", "state", "compare")] == [
        "large",
        "small",
        0.95,
        "full",
        "labels",
    ]
    assert (row(team, hard[-1].site)["share"], team.releases.current(easy[-1].site)["share"]) == (0, 0.95)
    assert team.health()["release"]["share"] == pytest.approx(0.75 * 0.95, abs=0.02)
    assert sum(each["spent"] for each in team.sites()) == pytest.approx(team.health()["spent"])
    assert sum(each["tasks"] for each in team.sites()) == 520
    assert team.releases.current()["evidence"]["saved"]["shadowing"] == pytest.approx(team.health()["spent_on_shadow"])


@pytest.mark.parametrize("beside", [[], [EASY]], ids=["in its place", "beside it"])
def test_a_new_prompt_inherits_no_proof_and_a_rewrite_has_the_old_plan_tested_first(beside):
    team, name = proven(small=wrong_if("Decide"))
    new = play(team, [HARD, *beside], 40)[0]
    assert (agents_of(new), name in sites_of(new)) == ({"large"}, False)
    first = next(each for each in team.releases.history() if each["site"] == new[-1].site)
    assert (first["testing"] and first["testing"]["agents"]) == (None if beside else ["small"])


def test_a_new_template_under_a_proven_system_prompt_is_soon_the_baselines():
    team, name = proven(small=wrong_if("Translate"))
    new = play(team, [lambda rng: chat(f"{PREAMBLE} {CLASSIFY}", f"Translate:\n{sentence(rng)}"), EASY], 40)[0]
    assert (agents_of(new[4:]), name in sites_of(new[4:]), row(team, name)["share"]) == ({"large"}, False, 0.95)


def test_a_new_prompt_that_fits_a_proven_sites_slot_is_soon_the_baselines_however_old_the_site():
    def answering(task):
        return lambda rng: chat(
            f"{CLASSIFY}\n{task}" + "\n".join(map(passage, rng.sample(range(400), 3))), sentence(rng)
        )

    team, name = proven([answering("")], small=wrong_if("Decide"))
    play(team, [answering("")], 1200)
    new = play(team, [answering("Decide on the refund, by the policy.\n"), answering("")], 40)[0]
    assert (agents_of(new[16:]), name in sites_of(new[16:])) == ({"large"}, False)


def after_a_reply(said, role="user"):
    def request(rng):
        turns = [{"role": "assistant", "content": "billing"}, {"role": role, "content": said or sentence(rng)}]
        return {"messages": chat(CLASSIFY, sentence(rng))["messages"] + turns}

    return request


def forcing(name):
    return prompt(
        CLASSIFY, tools=tools("Label", "Decide"), tool_choice={"type": "function", "function": {"name": name}}
    )


@pytest.mark.parametrize(
    ("old", "new", "sign"),
    [
        (
            prompt("You are a Sentiment Classifier. Be brief."),
            prompt("You are a Senior Tax Lawyer. Be brief."),
            "Lawyer",
        ),
        (after_a_reply(None), after_a_reply("Give this conversation a title."), "title"),
        (after_a_reply(None), after_a_reply("Now sum it all up for the manager.", "system"), "manager"),
        (forcing("Label"), forcing("Decide"), "'name': 'Decide'}}}"),
        (prompt(CLASSIFY), lambda rng: chat(CLASSIFY, f"{sentence(rng)}\nReply in French."), "French"),
        (prompt(CLASSIFY), lambda rng: chat(CLASSIFY, f"Write a sonnet about {sentence(rng).lower()}"), "sonnet"),
    ],
)
def test_a_prompt_that_is_taken_for_a_proven_site_still_needs_its_own_evidence(old, new, sign):
    team, name = proven([old], small=wrong_if(sign))
    theirs, *ours = play(team, [new, old, old, old], 40)
    assert (agents_of(theirs[3:]), "small" in agents_of(ours[0][-5:]), row(team, name)["share"]) == (
        {"large"},
        True,
        0.95,
    )


def test_a_short_task_swapped_for_another_under_a_long_preamble_is_no_edit():
    team, name = proven([prompt(f"{PREAMBLE} Classify the topic.")])
    (results,) = play(team, [prompt(f"{PREAMBLE} Rate the urgency.")], 30)
    assert (agents_of(results), name in sites_of(results)) == ({"large"}, False)


def test_a_new_name_in_a_prompt_is_an_edit():
    team, name = proven([prompt(f"You work for Acme. {CLASSIFY}")])
    (results,) = play(team, [prompt(f"You work for Acme Holdings. {CLASSIFY}")], 25)
    assert (agents_of(results[:14]), "small" in agents_of(results), row(team, name)["cause"]) == (
        {"large"},
        True,
        "edited",
    )


EDITS = [CLASSIFY.replace("our", "a"), f"{CLASSIFY} Never use capital letters in your reply.", CLASSIFY[:-18]]


@pytest.mark.parametrize("edited", EDITS)
def test_a_small_edit_keeps_its_site_and_plan_and_is_watched_closely_for_a_while(edited):
    calls = Counter()
    team, name = proven([prompt(CLASSIFY)], calls=calls)
    (early,) = play(team, [prompt(edited)], 20)
    assert (sites_of(early[5:]), agents_of(early[:14]), row(team, name)["cause"]) == ({name}, {"large"}, "edited")
    assert "small" in agents_of(early)
    checks = []
    for _ in range(3):
        calls.clear()
        play(team, [prompt(edited)], 70)
        checks.append(calls["large"])
    assert (checks[0] > 25, checks[2] < 10, row(team, name)["cause"]) == (True, True, "serving")


def test_a_small_edit_that_the_plan_fails_on_reaches_no_user():
    team, name = proven([prompt(CLASSIFY)], small=wrong_if("capital"))
    (results,) = play(team, [prompt(EDITS[1])], 60)
    assert (agents_of(results), results[-1].site, row(team, name)["share"]) == ({"large"}, name, 0)


def test_a_prompt_that_comes_back_beside_its_edit_shows_that_they_are_two():
    team, name = proven([prompt(CLASSIFY)])
    play(team, [prompt(EDITS[1])], 20)
    old, new = play(team, [prompt(CLASSIFY), prompt(EDITS[1])], 25)
    assert (sites_of(old[10:]), name in sites_of(new[10:]), agents_of(new[10:])) == ({name}, False, {"large"})


@pytest.mark.parametrize("held", ["pinned", "rolled back", None])
def test_an_edit_that_overlaps_the_old_prompt_loses_no_pin_or_rollback(held):
    name = "classify-message-customer"
    team = quick(sites={name: {"agent": "large"}} if held == "pinned" else {})
    play(team, [prompt(CLASSIFY)], 80)
    if held == "rolled back":
        team.releases.rollback(site=name)
    play(team, [prompt(CLASSIFY), prompt(EDITS[1])], 20)
    (results,) = play(team, [prompt(EDITS[1])], 70)
    new = results[-1].site
    assert ("small" in agents_of(results), row(team, new)["state"]) == (
        (False, "rolled back") if held else (True, "full")
    )
    if held:
        team.releases.resume(site=new)
        assert "small" in agents_of(play(team, [prompt(EDITS[1])], 70)[0])
    else:
        assert next(each for each in team.releases.history() if each["site"] == new)["testing"]["agents"] == ["small"]


def test_one_site_drifts_and_the_other_goes_on():
    broken = []
    team, easy, hard = proven([EASY, HARD], small=lambda task: wrong_if("Decide")(task) if broken else label(task))
    broken.append(True)
    play(team, [EASY, HARD], 200)
    assert (row(team, easy)["share"], row(team, hard)["share"]) == (0.95, 0)
    assert any(problem.startswith(f"site {hard}: ") for problem in team.health()["problems"])


def test_a_rollback_is_of_one_site_or_of_all_and_only_a_person_undoes_it(path):
    team, easy, hard = proven([EASY, HARD], store=path)
    with Log(path) as log:
        log.releases.rollback(site=hard)
        release = team.health()["release"]
        assert (release["share"], release["site"], release["sites_rolled_back"]) == (
            pytest.approx(0.475, abs=0.01),
            easy,
            1,
        )
        assert ["small" in agents_of(each) for each in play(team, [EASY, HARD], 70)] == [True, False]
        log.releases.rollback()
        results = play(team, [EASY, HARD, prompt(CLASSIFY)], 80)
        assert [(agents_of(each), row(log, each[-1].site)["state"]) for each in results] == [
            ({"large"}, "rolled back")
        ] * 3
        log.releases.resume(site=easy)
        assert ["small" in agents_of(each) for each in play(team, [EASY, HARD, prompt(CLASSIFY)], 70)] == [
            True,
            False,
            False,
        ]
        log.releases.resume()
        assert all("small" in agents_of(each) for each in play(team, [EASY, HARD, prompt(CLASSIFY)], 70))
        for wrong in (lambda: log.releases.rollback(site="nowhere"), log.releases.promote):
            with pytest.raises(InputError, match="site"):
                wrong()


def test_a_sites_own_settings_apply_to_it_alone():
    sites = {"pinned": {"agent": "small"}, "strict": {"margins": [0.01]}, "loose": {"compare": lambda reply: "same"}}
    team = quick(small=wrong_if("Decide"), sites=sites)
    asked = {"pinned": HARD, "strict": EASY, "loose": HARD, "easy": EASY, "hard": HARD}
    served = {name: "small" in agents_of(play(team, [each], 70, site=name)[0]) for name, each in asked.items()}
    assert served == {"pinned": True, "strict": False, "loose": True, "easy": True, "hard": False}
    assert (row(team, "pinned")["state"], row(team, "loose")["compare"]) == ("pinned", "compared by your function")


def test_a_split_rollout_is_team_wide_unless_a_site_asks_for_its_own():
    team = team_of(shadow=False, policy="fixed:small", sites={"own": {"shadow": False}, "paired": {"shadow": True}})
    for name in ("one", "other", "own", "paired"):
        play(team, [EASY], 5, site=name)
    team.releases.promote(site="own")
    shares = {each["name"]: each["share"] for each in team.sites()}
    assert shares == {"one": 0.1, "other": 0.1, "own": 0.5, "paired": 0}
    with pytest.raises(InputError, match="team-wide"):
        team.releases.rollback(site="one")


@pytest.mark.parametrize(
    ("sites", "cause"),
    [
        ({"a": {"agent": "huge"}}, "one of large, small"),
        ({"a": {"margin": 1}}, "margins"),
        ({"a": {"margins": [2]}}, "margins"),
        ({"a": {"compare": "feel"}}, "compare"),
        ({"a": 1}, "table"),
        (["a"], "by site"),
    ],
)
def test_a_wrong_setting_of_a_site_is_refused(sites, cause):
    with pytest.raises(ConfigError, match=cause):
        team_of(sites=sites)


def prose(name, task):
    return sentence(random.Random(name + task.text), 12)


def record(name, task, **fields):
    fields |= {"topic": label(task), "count": 1 if name == "small" else 1.0}
    return json.dumps(dict(sorted(fields.items(), reverse=name == "small")), indent=2 if name == "small" else None)


@pytest.mark.parametrize(
    ("reply", "form", "moves"),
    [
        (lambda name, task: label(task), "labels", True),
        (lambda name, task: f"{len(task.text)}{'.0' * (name == 'small')}", "numbers", True),
        (lambda name, task: f"{prose(name, task)}\nAnswer: {len(task.text)}", "marked answers", True),
        (lambda name, task: f"{prose(name, task)} \\boxed{{{label(task)}}}", "marked answers", True),
        (record, "JSON", True),
        (lambda name, task: record(name, task, summary=prose(name, task)), "JSON with free text", False),
        (lambda name, task: f"{prose(name, task)} Call us on {len(task.text)}.", "free text", False),
        (lambda name, task: f"{prose(name, task)}\nNeeds a human answer: no", "free text", False),
        (lambda name, task: f"{prose(name, task)} I hope the answer is helpful.", "free text", False),
        (lambda name, task: f"{prose(name, task)}\n#### Good luck", "free text", False),
        (lambda name, task: f"git branch -{'dD'[name == 'small']} x", "labels", False),
        (lambda name, task: "Done." if len(task.text) % 2 else prose(name, task), "free text", False),
        (lambda name, task: prose("both", task), "free text", True),
    ],
)
def test_how_replies_compare_is_worked_out_for_each_site(reply, form, moves):
    team = quick(small=lambda task: reply("small", task), large=lambda task: reply("large", task))
    (results,) = play(team, [EASY], 90)
    assert (row(team, results[-1].site)["compare"], "small" in agents_of(results)) == (form, moves)


def test_a_reply_that_cannot_be_read_for_its_form_is_still_returned():
    agents = [Agent(name, call=lambda task: Reply("Done.", raw={"choices": ["A", "B"]})) for name in ("large", "small")]
    with Team(agents, store=":memory:", baseline="large", shadow=True) as team:
        assert team.run("Pick one.").text == "Done."


def test_ratings_go_first_where_one_can_save_most():
    team = quick(small=lambda task: "wrong" if task.metadata["differs"] else label(task))
    for number in range(12):
        for name, size, every in (("cheap", 1, 2), ("costly", 20, 2), ("nearly proven", 10, 12)):
            play(team, [EASY], 1, site=name, metadata={"size": size, "differs": number % every == 0})
    assert [*dict.fromkeys(item.site for item in team.review(100))] == ["nearly proven", "costly", "cheap"]


def test_a_rollback_of_all_stops_every_site_that_serves():
    team, *names = proven([EASY, HARD])
    team.releases.rollback()
    assert [agents_of(each) for each in play(team, [EASY, HARD], 20)] == [{"large"}] * 2
    assert (team.releases.current()["sites_rolled_back"], team.releases.current()["share"]) == (len(names), 0)


def test_a_budget_is_for_all_sites_and_its_second_half_goes_where_it_can_save_most():
    clock = Clock()
    team = team_of(shadow={"budget": 0.06}, clock=clock)
    for _ in range(60):
        clock.now += 60
        play(team, [EASY], 4, site="busy")
        play(team, [EASY], 1, site="quiet")
    shadowed = {name: team.releases.current(name)["evidence"]["paired"]["shadowed"] for name in ("busy", "quiet")}
    assert (team.health()["spent_on_shadow"] <= 0.0601, shadowed["busy"] >= 50, shadowed["quiet"] <= 9) == (True,) * 3


def test_shadow_calls_stay_within_their_share_of_the_baselines_bill():
    team = team_of(shadow={"share": 0.02})
    play(team, [EASY, HARD], 150)
    assert team.health()["spent_on_shadow"] == pytest.approx(0.02 * 300 * 0.01, abs=0.0011)


def test_a_site_too_small_to_repay_a_proof_is_left_alone_until_it_grows():
    clock, calls = Clock(), Counter()
    team = team_of(clock=clock, calls=calls, judge=lambda task, reply: calls.update(["judge"]) or 1.0)
    for _ in range(60):
        clock.now += DAY / 3
        play(team, [EASY], 1, site="rare")
    told = row(team, "rare")
    assert (told["cause"], calls["small"] <= 4, calls["judge"], team.health()["ok"]) == ("too_small", True, 0, True)
    for _ in range(200):
        clock.now += DAY / 100
        play(team, [EASY], 1, site="rare")
    assert (row(team, "rare")["cause"] != "too_small", calls["small"] > 50) == (True, True)
