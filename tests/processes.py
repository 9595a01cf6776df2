"""What Linux says of the processes that a test has started."""

from contextlib import suppress
from pathlib import Path


def _status(pid):
    """The fields that follow the program's name, which may itself hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def children(parent):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended since
            if int(_status(folder.name)[1]) == parent:
                found.append(int(folder.name))
    return found


def is_stopped(pid):
    return _status(pid)[0] == "T"


def owner_of(port, pids):
    """Which of these has a connection from this port."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    sockets = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}")}
    for pid in pids:
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if str(descriptor.readlink()) in sockets:
                    return pid
    raise LookupError(f"none of {pids} has port {port}")
