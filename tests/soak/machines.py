"""The gateway's workers and its store, and the harm that can be done to them."""

import os
import resource
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.processes import children, is_stopped
from tests.server.gateways import Command, eventually

WORKERS = 3


class Gateway(Command):
    def __init__(self, folder, size=WORKERS):
        super().__init__(folder, "--workers", str(size), "--drain", "5", WHONEXT_API_KEY="")
        self.size, self.printed, self.killed = size, [], []

    def __enter__(self):
        self.started()
        self._reader = threading.Thread(target=self.printed.extend, args=[self.process.stderr], daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)
        self._reader.join()
        self.process.stderr.close()

    def workers(self):
        living = (pid for pid in children(self.process.pid) if pid not in self.killed)
        return [pid for pid in living if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]

    def kill(self, worker):
        self.killed.append(worker)
        os.kill(worker, signal.SIGKILL)

    def is_whole(self):
        return sum("Its replacement: started" in line for line in self.printed) == len(self.killed)

    def ask_each_worker(self, path):
        """They share one socket, so all but one are stopped in turn. Nothing else may be going on."""
        workers, answers = self.workers(), []
        for asked in workers:
            others = [pid for pid in workers if pid != asked]
            try:
                for pid in others:
                    os.kill(pid, signal.SIGSTOP)
                    eventually(lambda pid=pid: is_stopped(pid))
                answers.append(self.send(path).json)
            finally:
                for pid in others:
                    os.kill(pid, signal.SIGCONT)
        return answers


class SqliteFile:
    def __init__(self, folder):
        self.location = str(folder / "whonext.db")

    @contextmanager
    def full_disk(self, gateway):
        limits = {pid: resource.prlimit(pid, resource.RLIMIT_FSIZE) for pid in gateway.workers()}
        for pid, (_, hard) in limits.items():
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, hard))
        try:
            yield
        finally:
            for pid in limits.keys() - gateway.killed:
                resource.prlimit(pid, resource.RLIMIT_FSIZE, limits[pid])
        assert any("disk I/O error" in line for line in gateway.printed)

    outage = full_disk  # a file has no server to restart


class PostgresDatabase:
    def __init__(self, server):
        self._server, self.location = server, server.new_database()

    @contextmanager
    def full_disk(self, _gateway):
        self._server.fill_disk()
        eventually(lambda: not self._server.running())
        assert "File too large" in self._server.log()
        with self._down():
            yield

    @contextmanager
    def outage(self, _gateway):
        self._server.stop("immediate")
        with self._down():
            yield

    @contextmanager
    def _down(self):
        recoveries = self._server.log().count("automatic recovery in progress")
        try:
            yield
        finally:
            self._server.start()
        assert self._server.log().count("automatic recovery in progress") > recoveries
