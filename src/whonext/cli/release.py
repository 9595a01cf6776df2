"""`whonext release`, `rollback` and `set-aside`: the rollout against the baseline, and undoing what went wrong."""

from __future__ import annotations

import shlex
from datetime import UTC, datetime
from typing import Annotated

from typer import Argument, Option

from whonext.cli.evidence import Report, show_evidence, show_shadowing, standing, verdict
from whonext.cli.options import CONFIGURED, SINCE, UNTIL, Json, LogLocation, Site, Why
from whonext.cli.terminal import note, say, say_json, say_wrapped, utc
from whonext.cli.times import parse_time
from whonext.core.scores import JUDGE
from whonext.core.sites import DEFAULT
from whonext.core.text import counted

OneSite = Annotated[str, Option("--site", metavar="SITE", help="The call site, as `whonext sites` names it.")]


def release(where: LogLocation = CONFIGURED, as_json: Json = False) -> None:
    """Show the rollout's stage, its evidence and the money saved."""
    from whonext.cli.blocks import show

    with where.open() as log:
        health = log.health()
        summary = log.summary() if log.config.kind == "team" and not as_json else None
        has_baseline = log.config.baseline is not None
    current = health["release"]
    if as_json:
        return say_json(current)
    if current is None and not (summary and has_baseline):
        return say_wrapped(
            "There is no baseline, so there is no rollout. Set baseline to what you use today; "
            "the rollout begins at the next start."
        )
    if current is not None:
        _show_rollout(health)
        say()
    if summary is not None:
        sites = summary.site_blocks() if current is None or len(summary.sites) > 1 else []
        show([summary.saved, *sites])
    return None


def history(where: LogLocation = CONFIGURED, as_json: Json = False) -> None:
    """List every change of release, oldest first."""
    with where.open() as log:
        changes = log.releases.history()
    if as_json:
        return say_json(changes)
    for change in changes:
        site = "" if change["site"] == DEFAULT and change["kind"] != "pin" else f" ({change['site']})"
        say_wrapped(f"{utc(change['time'])} UTC  {change['title']}{site}")
        say_wrapped(f"{change['why']}{_snapshot(change)}", prefix="    ")
    return None if changes else say("There have been no releases.")


def pin(
    agent: Annotated[str, Argument(metavar="AGENT", help="One of the team's agents or models.")],
    site: OneSite,
    why: Why = "pinned by hand",
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Give all of a site's traffic to one agent, in every running worker."""
    with where.open(notify=True) as log:
        change = log.releases.pin(agent, why, site=site)
        if as_json:
            return say_json(change)
        known = [row.evidence for row in log.summary().sites if row.name == change["site"]]
        say_wrapped(" ".join([f"{agent} serves all of {site}.", *known]))
        return say_wrapped(f"To undo that: whonext release unpin --site {shlex.quote(site)}")


def unpin(site: OneSite, why: Why = "unpinned by hand", where: LogLocation = CONFIGURED, as_json: Json = False) -> None:
    """End a site's pin, so that its rollout goes on."""
    with where.open(notify=True) as log:
        change = log.releases.unpin(why, site=site)
        if as_json:
            return say_json(change)
        now = [f"Now {row['why']}." for row in log.sites() if row["name"] == change["site"]]
        return say_wrapped(" ".join([f"{site} is unpinned.", *now]))


def promote(
    why: Why = "promoted by hand", site: Site = None, where: LogLocation = CONFIGURED, as_json: Json = False
) -> None:
    """Go to the next stage, without waiting for proof."""
    with where.open(notify=True) as log:
        change = log.releases.promote(why, site=site)
        return say_json(change) if as_json else say_wrapped(standing(change))


def resume(
    why: Why = "resumed by hand", site: Site = None, where: LogLocation = CONFIGURED, as_json: Json = False
) -> None:
    """After a rollback, start again from the first stage."""
    with where.open(notify=True) as log:
        change = log.releases.resume(why, site=site)
        return say_json(change) if as_json else say_wrapped(standing(change))


def rollback(
    to: Annotated[
        int | None,
        Option(
            metavar="SNAPSHOT",
            help="By default, that of the last promotion or start; with no baseline, the last that knew less.",
        ),
    ] = None,
    why: Why = "rolled back by hand",
    site: Site = None,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Go back to the baseline, and to an earlier snapshot."""
    from whonext.releases.checkpoints import BEFORE_ROLLBACK

    with where.open(notify=True) as log:
        change = log.releases.rollback(to, why, site=site)
        if as_json:
            return say_json(change)
        if site is not None:
            undo = f"whonext release resume --site {shlex.quote(site)}"
            return say_wrapped(f"{change['control']} serves {site} again. To undo that: {undo}")
        kept = log.releases.snapshots.list()
        restored = next((each for each in kept if each["id"] == change["evidence"]["snapshot"]), None)
        if restored is None:
            return say_wrapped(standing(change))
        undone = next(each for each in kept if each["reason"] == BEFORE_ROLLBACK)
        say_wrapped(
            f"The policy is back at snapshot {restored['id']} ({restored['reason']}, {utc(restored['time'])} UTC). "
            f"What it had become is kept as snapshot {undone['id']}."
        )
        return say_wrapped(standing(change)) if change["control"] else None


def set_aside(
    since: Annotated[str, SINCE],
    until: Annotated[str, UNTIL] = "now",
    source: Annotated[str, Option(metavar="WHO", help="Whose scores.")] = JUDGE,
    why: Why = "",
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Void a broken judge's scores over a time range, and relearn."""
    now = datetime.now(UTC)
    first, last = parse_time(since, "--since", now), parse_time(until, "--until", now, end=True)
    assumed = [option for option, typed in (("--since", first), ("--until", last)) if typed.zone_assumed]
    if assumed:
        note(f"No zone was given for {' or '.join(assumed)}, so UTC is assumed.")
    with where.open(notify=True) as log:
        voided = log.releases.set_aside(first.time, last.time, source=source, why=why)
    if as_json:
        times = {
            "since": first.time.isoformat(),
            "until": last.time.isoformat(),
            "zone_assumed": "UTC" if assumed else None,
        }
        return say_json({"set_aside": voided, "source": source, **times})
    return say_wrapped(
        f"Set aside {counted(voided, 'score')} from {source!r}, given between {utc(first.time)} and {utc(last.time)} "
        "UTC. The policy relearns without them, and the log keeps them."
    )


def _show_rollout(health: Report) -> None:
    current = health["release"]
    evidence = current["evidence"]
    if current["sites"] > 1:  # its evidence is of one of them
        return say_wrapped(standing(current))
    changed = f"Last change, {utc(current['time'])} UTC: {current['why']}"
    if evidence["paired"]:
        show_shadowing(health)
        return say_wrapped(changed)
    say_wrapped(standing(current))
    say_wrapped(changed)
    say()
    show_evidence(evidence, "baseline", "learned", health["feedback"])
    if evidence["state"] == "full" and evidence["verdict"] == "not known yet":  # nothing waits for more ratings
        say_wrapped("This is the last stage. The comparison goes on, to catch a drop.")
    elif current["share"]:  # a rollback is its own verdict, and doesn't wait for min_samples
        say_wrapped(verdict(evidence, "the learned policy"))
    return None


def _snapshot(change: Report) -> str:
    snapshot = change["evidence"].get("snapshot")
    return f" (snapshot {snapshot})" if snapshot else ""
