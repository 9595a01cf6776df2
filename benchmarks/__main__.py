"""Measure whonext, and write the figures into docs/benchmarks.md."""

import argparse
import importlib
import os
import sys
import time
from pathlib import Path

# Before numpy loads: its threads only slow these small matrices down, and would count in the CPU times.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks.bench import Bench
from benchmarks.page import write_section
from benchmarks.parts import PARTS
from whonext.core.errors import InputError


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder with routing/NAME/outcomes.jsonl.gz")
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part alone; may be repeated")
    parser.add_argument("--quick", action="store_true", help="one seed and few tasks, to see that the parts run")
    parser.add_argument("--docs", type=Path, help="where to write (default: docs, or with --quick the cache)")
    parser.add_argument("--cache", type=Path, default=Bench.cache, help="where finished passes are kept")
    given = parser.parse_args(arguments)
    if not given.data.is_dir():
        parser.error(f"{given.data} is not a folder")
    bench = Bench(given.data, given.docs or (given.cache if given.quick else Bench.docs), given.cache, given.quick)
    for folder in (bench.docs / "images", bench.cache):
        folder.mkdir(parents=True, exist_ok=True)
    for part in given.only or PARTS:
        started = time.monotonic()
        try:
            section = importlib.import_module(f"benchmarks.parts.{part}").measure(bench)
        except InputError as error:
            parser.error(str(error))
        except ModuleNotFoundError as error:
            parser.error(f"{part} needs {error.name}: pip install -e '.[dev]'")
        print(write_section(bench, part, section), flush=True)
        print(f"{part} took {time.monotonic() - started:.0f} s; see {bench.docs / 'benchmarks.md'}", file=sys.stderr)


if __name__ == "__main__":
    main()
