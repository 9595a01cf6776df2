"""The benchmarks run, on a tiny made-up data set. Those with peers or plots need the `bench` extra."""

import gzip
import json
import random
import re

import pytest

from benchmarks import recorded
from benchmarks.__main__ import main
from benchmarks.bench import Bench
from benchmarks.pairs import JUDGE, Translations
from benchmarks.parts import PARTS
from benchmarks.peers import PEERS, play_peer
from benchmarks.rated_shadowing import rated_pass
from benchmarks.rating import Pace
from benchmarks.support_app.app import SupportApp
from benchmarks.support_app.passes import fixed_pass, gateway_pass
from benchmarks.support_app.replayed import CHINESE_SYSTEMS, HEBREW_SYSTEMS, MATH_MODELS
from benchmarks.support_app.simulated import PROMPTS

AGENTS = {"cheap": (0.2, 0.001), "good": (0.9, 0.002), "dear": (0.6, 0.01)}  # the chance of being right, and dollars


def write_set(data, tasks, seed=0, name="mmlu-pro", agents=AGENTS, types=("a", "b")):
    rng, folder = random.Random(seed), data / "routing" / name
    folder.mkdir(parents=True, exist_ok=True)

    def outcome(name, chance, cost):
        right = rng.random() < chance
        return {"score": int(right), "cost": cost, "answer": "right" if right else name}

    with (folder / "outcomes.jsonl").open("w") as file:
        for number in range(tasks):
            outcomes = {name: outcome(name, *agent) for name, agent in agents.items()}
            row = {"task_type": types[number % 2], "prompt": f"Task {number}", "outcomes": outcomes}
            print(json.dumps(row), file=file)
    (folder / "SOURCE.md").write_text("- **Source:** made up. Converter: `x.py`.\n- **Credit:** this\n  test.\n- More")


def write_tools(data):
    rng, things = random.Random(0), ["email", "file", "flight", "hotel", "weather", "invoice", "song", "recipe"]
    tools = [{"name": f"find_{thing}", "description": f"Finds a {thing}"} for thing in things]
    for name, length in (("toole", 1), ("ultratool", 2)):
        (folder := data / "tools" / name).mkdir(parents=True)
        (folder / "tools.json").write_text(json.dumps(tools))
        with gzip.open(folder / "tasks.jsonl.gz", "wt") as file:
            for number in range(1400):
                wanted, split = rng.sample(things, length), "train" if number % 10 else "test"
                query, chain = "Get me a " + ", then a ".join(wanted), [f"find_{thing}" for thing in wanted]
                print(json.dumps({"id": str(number), "query": query, "chain": chain, "split": split}), file=file)


def write_requests(data):
    (folder := data / "sites" / "chatdev").mkdir(parents=True)
    with gzip.open(folder / "requests.jsonl.gz", "wt") as file:
        for number in range(80):
            site = ("Review the code below.", "Write the manual for it.")[number % 2]
            messages = [{"role": "system", "content": site}, {"role": "user", "content": "x" * number}]
            print(json.dumps({"site": site, "messages": messages}), file=file)


def write_pairs(data):
    """Each text is two tasks, with different replies. The judge favours every candidate."""
    rng, penalties = random.Random(0), dict(zip((*HEBREW_SYSTEMS, *CHINESE_SYSTEMS), (0, -1, -10, -30), strict=True))

    def reply(model, number, score, bias=0):
        text = f"This is what {model} made of the sentence that has the number {number}."
        return {"model": model, "text": text, "score": score, "judged": {JUDGE: min(score + bias, 0)}}

    (folder := data / "pairs" / "wmt23-mqm").mkdir(parents=True)
    with gzip.open(folder / "pairs.jsonl.gz", "wt") as file:
        for number in range(200):
            score = -rng.randint(0, 5)
            for name, penalty in penalties.items():
                subset, model = name.split("/")
                task = {"id": f"{subset}/{number}", "subset": subset, "text": f"Translate:\n\n{subset} {number // 2}"}
                sides = {
                    "baseline": reply("large", number, score),
                    "candidate": reply(model, number, score + penalty, 1),
                }
                print(json.dumps(task | sides), file=file)
    (folder / "SOURCE.md").write_text("- Repository: made/up\n- Files: many\n- Labelled by: this test.\n")


def write_math(data):
    write_set(
        data, 40, name="zeroeval", agents=dict(zip(MATH_MODELS, AGENTS.values(), strict=True)), types=("gsm", "crux")
    )


@pytest.fixture
def bench(tmp_path):
    write_set(tmp_path / "data", 20)
    write_set(tmp_path / "data", 20, name="openhands-index")
    write_tools(tmp_path / "data")
    write_requests(tmp_path / "data")
    write_pairs(tmp_path / "data")
    return Bench(tmp_path / "data", tmp_path / "docs", tmp_path / "cache", quick=True)


def run(bench, part):
    if part == "supervisor":
        write_set(bench.data, 80)
    if part in ("app", "logs"):
        write_math(bench.data)
    main([str(bench.data), "--only", part, "--quick", "--docs", str(bench.docs), "--cache", str(bench.cache)])
    return (bench.docs / "benchmarks.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("part", PARTS)
def test_a_part_writes_its_figures_and_how_they_were_measured(bench, part):
    if part == "supervisor":
        write_set(bench.data, 80)
    page = run(bench, part)
    assert re.search(
        rf"The agents are (recorded|live|simulated)[^.]* \(`--only {part}`\)\. .*quick.* Measured on ", page
    )
    assert "|---|" in page
    assert not re.search(r"\bnan\b", page)
    assert str(bench.data) not in page
    assert all((bench.docs / image).exists() for image in re.findall(r"\]\((images/.*?)\)", page))


def test_a_second_run_replaces_its_own_section_and_nothing_else(bench):
    first = run(bench, "goals") + "\nWritten by someone.\n"
    (bench.docs / "benchmarks.md").write_text(first.replace("Mean steps", "Stale"), encoding="utf-8")
    assert run(bench, "goals") == first


def test_a_pass_is_played_again_only_when_its_data_settings_or_code_change(bench, monkeypatch):
    def passes_after(**settings):
        recorded.recorded_sets(bench)[0].ours(**settings)
        return len(list(bench.cache.glob("*.npz")))

    assert [passes_after(), passes_after(), passes_after(max_steps=1)] == [1, 1, 2]
    write_set(bench.data, 20, seed=1)
    assert passes_after() == 3
    monkeypatch.setattr(recorded, "WHONEXT", "other code")
    assert passes_after() == 4


@pytest.mark.parametrize("peer", PEERS, ids=lambda peer: peer.name)
def test_a_peer_learns_and_meets_the_tasks_in_our_order(bench, peer):
    write_set(bench.data, 200)
    (made_up,) = recorded.recorded_sets(bench)
    outcomes, ours = made_up.outcomes, made_up.ours(policy="random")[0]
    passes = [play_peer(outcomes, make, weight=0.1, seed=0, rate_every=1) for make in peer.settings.values()]
    assert max((each.agent[100:] == outcomes.agents.index("good")).mean() for each in passes) > 0.7
    assert all((each.order == ours.order).all() for each in passes)


def test_penalties_become_scores_that_stop_at_zero(bench):
    candidates = Translations(bench.data).candidates
    assert [candidates[name].loss for name in HEBREW_SYSTEMS] == pytest.approx([0, 4])
    assert {pair.candidate.people for pair in candidates[CHINESE_SYSTEMS[1]].pairs} == {0}


@pytest.mark.parametrize("judged", [True, False])
def test_a_free_form_pass_pays_for_every_call_and_keeps_to_its_ratings(bench, judged):
    pairs = Translations(bench.data).candidates[HEBREW_SYSTEMS[0]].pairs
    played = rated_pass(pairs, 0, judged=judged, pace=Pace(ratings=2, every=10, most=3))
    assert played.cost == pytest.approx(played.reported)
    assert played.ratings <= 3
    if judged:
        assert played.ratings == 3
        assert played.cost > 1


@pytest.mark.parametrize("judged", [True, False])
def test_a_far_worse_candidate_gets_no_traffic(bench, judged):
    assert not rated_pass(Translations(bench.data).candidates[CHINESE_SYSTEMS[0]].pairs, 0, judged=judged).had_traffic


@pytest.fixture
def app(bench):
    write_math(bench.data)
    return SupportApp(bench)


def test_each_job_of_the_app_has_its_own_question_and_the_baseline_is_the_yardstick(app):
    assert len({job.question for job in app.jobs}) == len(app.jobs)
    large, small = (fixed_pass(app.jobs, dict.fromkeys(app.sites, model)) for model in ("large", "small"))
    assert (large.cost, set(large.losses.values())) == (1, {0})
    assert small.cost == pytest.approx(0.05)
    assert small.losses["refunds"] > 10


def test_the_gateways_books_match_the_providers_bill_and_ratings_keep_to_their_cap(app):
    jobs = [job for job in app.jobs if job.site in ("hebrew", "help", "orders")]
    jobs += next(prompt for prompt in PROMPTS if prompt.site == "tickets").jobs()[:250]
    played = gateway_pass(jobs, 0, judged=True, pace=Pace(ratings=2, every=10, most=3))
    assert played.cost == pytest.approx(played.reported)
    assert played.cost > 1
    assert played.ratings.total() == 3
    assert played.losses == dict.fromkeys(["hebrew", "help", "orders", "tickets"], 0)


def test_a_set_that_is_there_for_its_check_stays_out_of_other_parts(bench):
    assert [each.name for each in recorded.recorded_sets(bench)] == ["mmlu-pro"]


def test_a_set_is_credited_from_its_source_file(bench):
    assert recorded.recorded_sets(bench)[0].credit() == "Made up. This test."
    assert Translations(bench.data).credit == "Repository: made/up. Labelled by: this test."


def test_a_folder_without_the_data_is_refused_plainly(bench, capsys):
    bench.docs.mkdir()
    with pytest.raises(SystemExit):
        run(Bench(bench.docs, bench.docs, bench.cache), "goals")
    assert "mmlu-pro is missing" in capsys.readouterr().err
