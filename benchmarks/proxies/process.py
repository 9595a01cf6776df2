"""A server in a process of its own, and what that process and its children use."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.proxies.load import get
from benchmarks.proxies.wire import HOST

START_SECONDS = 180
STOP_SECONDS = 30
INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH")  # so no keys, proxies or thread limits


class Usage(NamedTuple):
    cpu_seconds: float
    megabytes: float


class Server(NamedTuple):
    pid: int
    port: int

    def usage(self):
        """Of the whole process tree. Zero where there is no /proc."""
        stats = {}
        for file in Path("/proc").glob("[0-9]*/stat"):
            try:
                stats[int(file.parent.name)] = file.read_bytes().rpartition(b")")[2].split()
            except OSError:  # it has just ended
                continue
        if self.pid not in stats:
            return Usage(0.0, 0.0)
        tree = [self.pid]
        for parent in tree:
            tree.extend(pid for pid, fields in stats.items() if int(fields[1]) == parent)
        ticks = sum(int(field) for pid in tree for field in stats[pid][11:15])  # utime, stime, cutime, cstime
        pages = sum(int(stats[pid][21]) for pid in tree)
        return Usage(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 1e6)


@contextmanager
def running(command, folder, health, environment=None):
    """Run `command PORT` in `folder`, and wait until the path `health` answers."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    variables = {name: os.environ[name] for name in INHERITED if name in os.environ} | (environment or {})
    output = folder / "output.log"
    with output.open("wb") as file:
        process = subprocess.Popen([*command, str(port)], cwd=folder, env=variables, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(port, health):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{folder.name} did not start:\n{output.read_text(errors='replace')[-2000:]}")
            time.sleep(0.1)
        yield Server(process.pid, port)
    finally:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _answers(port, path):
    try:
        get(port, path)
    except ConnectionError:
        return False
    return True
