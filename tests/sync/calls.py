"""One call on a new `Sync`, as a command would make it."""

import json

from whonext.sync import Sync

EXACT = {"private": False}
FAINT = {"epsilon": 100, "batch": 0}  # private, with too little noise to move a count


def call(method, store, where, **settings):
    with Sync(store, **settings) as peer:
        return getattr(peer, method)(where)


def exported(store, file, **settings):
    call("export", store, file, **settings)
    return json.loads(file.read_text())


def figures(store, file, **settings):
    """Visits and mean, by action."""
    values = exported(store, file, **settings)["values"]
    return {value["action"]: (value["visits"], round(value["mean"], 1)) for value in values}
