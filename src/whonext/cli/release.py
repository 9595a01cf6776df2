"""`whonext release` and `whonext rollback`: the rollout against the baseline."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from whonext.cli.evidence import Report, percent, savings, show_evidence, standing, verdict
from whonext.cli.options import Config, Json, Name, Store, Why
from whonext.cli.terminal import say, say_json, say_wrapped, utc


def release(config: Config = None, store: Store = None, name: Name = None, as_json: Json = False) -> None:
    """Show the rollout's stage, its evidence and the money saved."""
    from whonext.cli.find_log import find_log

    with find_log(config, store, name) as log:
        current = log.releases.current()
    if as_json:
        return say_json(current)
    if current is None:
        return say_wrapped(
            "There is no baseline, so there is no rollout. Set baseline to what you use today; "
            "the rollout begins at the next start."
        )
    evidence = current["evidence"]
    say_wrapped(standing(current))
    say_wrapped(f"Last change, {utc(current['time'])} UTC: {current['why']}")
    say()
    show_evidence(evidence, "baseline", "learned")
    if current["share"]:  # a rollback is its own verdict, and doesn't wait for min_samples
        say_wrapped(verdict(evidence, "the learned policy"))
    return say_wrapped(savings(evidence))


def history(config: Config = None, store: Store = None, name: Name = None, as_json: Json = False) -> None:
    """List every change of release, oldest first."""
    from whonext.cli.find_log import find_log

    with find_log(config, store, name) as log:
        changes = log.releases.history()
    if as_json:
        return say_json(changes)
    for change in changes:
        say_wrapped(f"{utc(change['time'])} UTC  {_headline(change)}")
        say_wrapped(f"{change['why']}{_snapshot(change)}", prefix="    ")
    return None if changes else say("There have been no releases.")


def promote(
    why: Why = "promoted by hand", config: Config = None, store: Store = None, name: Name = None, as_json: Json = False
) -> None:
    """Go to the next stage, without waiting for proof."""
    from whonext.cli.find_log import changing_releases

    with changing_releases(config, store, name) as releases:
        change = releases.promote(why)
        return say_json(change) if as_json else say_wrapped(standing(change))


def resume(
    why: Why = "resumed by hand", config: Config = None, store: Store = None, name: Name = None, as_json: Json = False
) -> None:
    """After a rollback, start again from the first stage."""
    from whonext.cli.find_log import changing_releases

    with changing_releases(config, store, name) as releases:
        change = releases.resume(why)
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
    config: Config = None,
    store: Store = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Go back to the baseline, and to an earlier snapshot."""
    from whonext.cli.find_log import changing_releases

    with changing_releases(config, store, name) as releases:
        change = releases.rollback(to, why)
        if as_json:
            return say_json(change)
        kept = releases.snapshots.list()
        restored = next(each for each in kept if each["id"] == change["evidence"]["snapshot"])
        undone = next(each for each in kept if each["reason"] == "before rollback")
        say_wrapped(
            f"The policy is back at snapshot {restored['id']} ({restored['reason']}, {utc(restored['time'])} UTC). "
            f"What it had become is kept as snapshot {undone['id']}."
        )
        return say_wrapped(standing(change)) if change["control"] else None


def _headline(change: Report) -> str:
    what = change["reason"] if change["kind"] == "rollout" else f"test {change['reason']}"
    share = "" if change["reason"] == "end" else f" at {percent(change['share'])}"
    against = f", against {change['control']}" if change["control"] else ""
    return f"{what}: {change['candidate']}{share}{against}"


def _snapshot(change: Report) -> str:
    snapshot = change["evidence"].get("snapshot")
    return f" (snapshot {snapshot})" if snapshot else ""
