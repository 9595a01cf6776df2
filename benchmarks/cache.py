"""Passes kept on disk, so that a run repeats only those whose data, settings or code have changed."""

import ast
import hashlib
import os
from functools import cache

import numpy as np

from whonext.evaluation.replay import Pass


def digest(*parts):
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


@cache
def code_digest(path):
    """Of a Python file, or all those in a folder. Comments and layout don't count."""
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return digest(*(ast.dump(ast.parse(file.read_bytes())) for file in files))


def cached_pass(folder, key, play):
    file = folder / f"{digest(*key)}.npz"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = folder / f"unfinished-{os.getpid()}.npz"
        np.savez_compressed(unfinished, **vars(play()))
        unfinished.replace(file)
    with np.load(file) as arrays:
        return Pass(**arrays)
