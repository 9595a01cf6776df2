"""`whonext experiment`: record a supervisor, imitate it, improve on it, and say whether it is safe to switch."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from whonext.cli.options import Config, Json
from whonext.cli.terminal import note, progress, say, say_json, say_table, say_wrapped
from whonext.core.errors import ConfigError, InputError
from whonext.core.settings import DEFAULT_CONFIG
from whonext.core.text import counted

if TYPE_CHECKING:
    from whonext.experiments import Experiment

OPTIONS = "options.json"
_NOT_APPLIED = ("latency_price", "mean_cost", "min_quality", "store_text")


class Stage(StrEnum):
    collect = "collect"
    imitate = "imitate"
    improve = "improve"
    compare = "compare"
    teach = "teach"


def _option(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False)


def experiment(
    name: Annotated[Path, Argument(metavar="NAME", help="The experiment's folder. It remembers the options given.")],
    supervisor: Annotated[
        str | None, _option("WHO", "module:name of a function or a LangGraph graph, or a model to prompt.")
    ] = None,
    rules: Annotated[str | None, _option("TEXT", "What a prompted model should know about choosing.")] = None,
    tasks: Annotated[Path | None, _option("FILE", "A CSV or JSONL file of tasks.", "--tasks")] = None,
    traces: Annotated[Path | None, _option("FILE", "Import a supervisor's traces from this JSONL file.")] = None,
    outcomes: Annotated[Path | None, _option("PATH", "Recorded outcomes, in place of agents and tasks.")] = None,
    step: Annotated[
        list[Stage] | None,
        _option("STEP", "Only collect, imitate, improve or compare; or teach the config's team. Repeatable.", "--step"),
    ] = None,
    improve_limit: Annotated[
        float | None, _option("DOLLARS", "The most that improve may spend, over all runs. Required for live agents.")
    ] = None,
    algorithm: Annotated[str | None, _option("NAME", "ppo or reinforce.  [default: ppo]")] = None,
    episodes: Annotated[int | None, _option("N", "Tasks to improve on.  [default: 1000 live, 10000 recorded]")] = None,
    answer_value: Annotated[float | None, _option("DOLLARS", "What a perfect answer is worth.")] = None,
    max_steps: Annotated[int | None, _option("N", "Most agent calls in one task.  [default: the team's]")] = None,
    test_share: Annotated[float | None, _option("SHARE", "Of the tasks, to hold out.  [default: 0.25]")] = None,
    margin: Annotated[float | None, _option("SCORE", "The loss that you would accept.  [default: 0.02]")] = None,
    settings: Annotated[
        list[str] | None, _option("STEP.KEY=VALUE", "A trainer's setting, such as imitate.width=32.", "--set")
    ] = None,
    allow_side_effects: Annotated[
        bool, Option("--allow-side-effects", help="Let the new policy call agents that have side effects.")
    ] = False,
    repeat: Annotated[
        bool, Option("--repeat-side-effects", help="Retry the tasks that may have had side effects already.")
    ] = False,
    outside_daily_cap: Annotated[
        bool, Option("--outside-daily-cap", help="Accept that the config's daily_cap does not limit this run.")
    ] = False,
    again: Annotated[bool, Option("--again", help="Imitate any new traces, and improve afresh.")] = False,
    concurrency: Annotated[int | None, _option("N", "Tasks at once.  [default: 8]", "--concurrency", "-j")] = None,
    seed: Annotated[int | None, _option("N", "For training.  [default: 0]")] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Learn to replace a supervisor, and report whether it is safe to switch."""
    from whonext.config import read_settings
    from whonext.experiments.folder import RunDirectory

    folder, steps = RunDirectory(name), set(step or ())
    paths = {"tasks": tasks, "outcomes": outcomes, "config": config}
    given = {
        **{key: path and str(path.absolute()) for key, path in paths.items()},
        **_trainers_settings(settings or ()),
        "supervisor": supervisor,
        "rules": rules,
        "answer_value": answer_value,
        "max_steps": max_steps,
        "test_share": test_share,
        "concurrency": concurrency,
        "seed": seed,
        "improve.limit": improve_limit,
        "improve.algorithm": algorithm,
        "improve.episodes": episodes,
        "compare.margin": margin,
    }
    options = folder.read(OPTIONS) | {key: value for key, value in given.items() if value is not None}
    of = {
        each: {key.removeprefix(f"{each}."): value for key, value in options.items() if key.startswith(f"{each}.")}
        for each in Stage
    }
    of[Stage.improve] |= {"allow_side_effects": allow_side_effects, "again": again}
    config = Path(options.get("config", DEFAULT_CONFIG))
    configured = read_settings(config) if config.exists() else {}
    of[Stage.compare] |= {"allow_side_effects": allow_side_effects, "config": configured}
    if "daily_cap" in configured and not outside_daily_cap and (paid := _paid(steps or set(Stage), options)):
        raise ConfigError(
            f"the config has a daily_cap, which can't limit what an experiment spends on {', '.join(paid)}. To spend "
            "outside the cap, pass --outside-daily-cap"
        )

    with redirect_stdout(sys.stderr):  # what the user's modules print is no result
        built = _build(name, options, has_traces=traces is not None or bool(folder.read(OPTIONS)), repeat=repeat)
        built.check(**{each.value: of[each] for each in steps or Stage if each not in (Stage.collect, Stage.teach)})
        with built.held({"--supervisor": options["supervisor"]} if "supervisor" in options else None):
            folder.write(OPTIONS, options)
            done = _take_steps(built, steps, of, traces, options)
    if as_json:
        say_json(done.get(Stage.compare, done))
    elif Stage.compare in done:
        _show(done[Stage.compare], built.folder)


def _paid(steps: set[Stage], options: Mapping[str, Any]) -> list[str]:
    """Those of the steps that call agents, or a supervisor that is a model."""
    live = "outcomes" not in options
    pays = {
        Stage.collect: _is_model(options) or (live and "supervisor" in options),
        Stage.improve: live,
        Stage.compare: live or _is_model(options),
    }
    return [step.value for step, paid in pays.items() if paid and step in steps]


def _is_model(options: Mapping[str, Any]) -> bool:
    from whonext.providers import PROVIDERS

    return options.get("supervisor", "").partition(":")[0] in PROVIDERS


def _take_steps(
    built: Experiment, steps: set[Stage], of: Mapping[Stage, Any], traces: Path | None, options: Mapping[str, Any]
) -> dict[Stage, Any]:
    done: dict[Stage, Any] = {}
    if traces is not None:
        done[Stage.collect] = built.import_traces(traces)
    if not steps:
        report = built.run(imitate=of[Stage.imitate], improve=of[Stage.improve], compare=of[Stage.compare])
        return {Stage.compare: report}
    if Stage.collect in steps and (traces is None or "supervisor" in options):
        done[Stage.collect] = built.collect()
    if Stage.imitate in steps:
        done[Stage.imitate] = built.imitate(again=of[Stage.improve]["again"], **of[Stage.imitate])
    for each, take in ((Stage.improve, built.improve), (Stage.compare, built.compare)):
        if each in steps:
            done[each] = take(**of[each])
    if Stage.teach in steps:
        from whonext.config import load_team

        with load_team(options.get("config", DEFAULT_CONFIG)) as team:
            done[Stage.teach] = added = built.teach(team)
            note(f"Taught: {counted(added, 'new trace')} added to the log of the team {team.name}.")
    return done


def _build(name: Path, options: Mapping[str, Any], *, has_traces: bool, repeat: bool) -> Experiment:
    from whonext.config import load_settings, read_settings
    from whonext.datasets.tasks import doubts, read_tasks
    from whonext.experiments import Experiment, GraphSupervisor
    from whonext.experiments.collecting import as_supervisor
    from whonext.experiments.environment import SETTINGS

    config, recorded = Path(options.get("config", DEFAULT_CONFIG)), "outcomes" in options
    if not has_traces and not ("supervisor" in options and (recorded or "tasks" in options)):
        raise ConfigError("a new experiment needs --supervisor with --tasks or --outcomes, or else --traces")
    supervisor = as_supervisor(_supervisor(options, config.absolute().parent))
    settings = {}
    if "config" in options or (not recorded and (config.exists() or not isinstance(supervisor, GraphSupervisor))):
        settings = load_settings(config, (*SETTINGS, "answer_value", *["agents"] * (not recorded)))
        if others := [key for key in read_settings(config) if key in _NOT_APPLIED]:
            note(f"These settings of {config.name} don't apply to an experiment: {', '.join(others)}.")
    if "tasks" in options:
        settings["tasks"] = read_tasks(Path(options["tasks"]))
        for doubt in doubts(settings["tasks"], has_scorer="scorer" in settings):
            note(doubt)
    own = ("outcomes", "answer_value", "max_steps", "test_share", "concurrency", "seed")
    settings |= {key: options[key] for key in own if key in options}
    return Experiment(name, supervisor=supervisor, repeat_side_effects=repeat, on_note=note, bar=progress, **settings)


def _supervisor(options: Mapping[str, Any], folder: Path) -> Any:
    from whonext.experiments import PromptSupervisor
    from whonext.user_code import load_object

    who = options.get("supervisor")
    if who is not None and _is_model(options):
        return PromptSupervisor(who, options.get("rules", ""))
    if "rules" in options:
        raise ConfigError("--rules is for a supervisor that is a model, such as --supervisor openai:gpt-6-luna")
    try:
        return None if who is None else load_object(who, folder)
    except ConfigError as error:
        raise ConfigError(f"--supervisor: {error}") from None


def _trainers_settings(pairs: Sequence[str]) -> dict[str, Any]:
    settings = {}
    for pair in pairs:
        key, _, text = pair.partition("=")
        try:
            value = json.loads(text)
        except ValueError:
            value = None
        if not key.startswith(("imitate.", "improve.")) or type(value) not in (int, float):
            raise InputError(f"--set takes imitate.KEY=NUMBER or improve.KEY=NUMBER, not {pair!r:.60}")
        settings[key] = value
    return settings


def _show(report: Mapping[str, Any], folder: Path) -> None:
    from whonext.experiments import wording
    from whonext.experiments.experiment import PAGE, REPORT

    say(f"\nOn {counted(report['tasks'], 'unseen task')}:\n")
    say_table(wording.HEADINGS, wording.rows(report))
    say()
    for remark in wording.remarks(report):
        say_wrapped(remark)
    say()
    say_wrapped(f"{wording.HEADLINES[report['verdict']['answer']]} {report['verdict']['why']}")
    say(f"\nThe report is {folder / PAGE}, and its figures are in {REPORT}.\n")
    say_wrapped(f"{report['serve']['how']} At the top of whonext.toml:")
    say(f"\n{report['serve']['toml']}")
