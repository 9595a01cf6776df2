"""A set of tools, with queries and the chains that serve them."""

import gzip
import json

from benchmarks.recorded import credit
from whonext.core.errors import InputError


class ToolSet:
    def __init__(self, bench, name):
        folder = bench.data / "tools" / name
        if not folder.is_dir():
            raise InputError(f"{folder} is missing; docs/benchmarks.md shows the data folder's layout")
        self.name, self.credit = name, credit(folder)
        self.tools = json.loads((folder / "tools.json").read_bytes())
        with gzip.open(folder / "tasks.jsonl.gz") as lines:
            self.tasks = [json.loads(line) for line in lines]
