"""`whonext table`: a tabular policy's values, to read, export and import."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from whonext.cli.options import CONFIGURED, Json, LogLocation
from whonext.cli.terminal import say, say_json
from whonext.core.errors import InputError
from whonext.core.text import counted
from whonext.datasets.json_file import read_export
from whonext.runtime.files import new_private_file


def table(
    level: Annotated[
        str | None, Option("--level", metavar="LEVEL", help="Show only the rows of one level, such as group.")
    ] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="The most rows to print.")] = 100,
    export: Annotated[Path | None, Option(metavar="FILE", help="Write the whole table to a new JSON file.")] = None,
    import_: Annotated[
        Path | None, Option("--import", metavar="FILE", help="Replace the table with an exported one.")
    ] = None,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Print, export or import the table of a q-learning or sarsa policy."""
    from whonext.learning.tables import tabular_policy
    from whonext.policies.tabular.printing import printed
    from whonext.policies.tabular.states import LEVELS

    if sum(given is not None for given in (level, export, import_)) > 1:
        raise InputError("give only one of --level, --export and --import")
    if level not in (None, *LEVELS):
        raise InputError(f"there is no level {level!r}; choose from {', '.join(LEVELS)}")
    if import_ is not None:
        return _import(read_export(import_, "table", "table --export"), where, as_json)
    with where.open() as log:
        policy = tabular_policy(log)
    if level is not None:
        policy.table.rows = {key: row for key, row in policy.table.rows.items() if key[0] == level}
    if export is None:
        return say_json(policy.export_table()) if as_json else say(printed(policy.name, policy.table.rows, limit))
    data = policy.export_table()
    with new_private_file(export) as file:
        file.write(_laid_out(data))
    rows = len(data["rows"])
    return (
        say_json({"file": str(export), "rows": rows}) if as_json else say(f"Wrote {counted(rows, 'row')} to {export}.")
    )


def _import(data: Any, where: LogLocation, as_json: bool) -> None:
    from whonext.learning.tables import import_table

    with where.open() as log:
        old, baseline = import_table(log, data), log.config.baseline
    if as_json:
        return say_json({"rows": len(data["rows"]), "old_snapshot": old, "baseline_serves": bool(baseline)})
    say(f"Imported {counted(len(data['rows']), 'row')}. The old table is snapshot {old}.")
    if baseline:
        say("  The baseline serves until:  whonext release resume")
    return say(f"  To undo:  whonext rollback --to {old}")


def _laid_out(data: dict[str, Any]) -> str:
    """A line for each row and member, so that the file can be searched and compared."""

    def part(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n" + ",\n".join(f"    {part(each)}" for each in value) + "\n  ]"
        return json.dumps(value, ensure_ascii=False)

    return "{\n" + ",\n".join(f'  "{key}": {part(value)}' for key, value in data.items()) + "\n}\n"
