"""A real PostgreSQL server of our own, on loopback, in a temporary folder."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.processes import children

USER = "whonext"
OWNER = "postgres"  # the account that Debian's package makes; the server won't run as root


def programs():
    """The folder of the server's programs. Debian keeps it off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    if found is None:
        raise RuntimeError("these tests need PostgreSQL's server; `make test` installs it, or put initdb on the PATH")
    return Path(found).resolve().parent


class Server:
    def __init__(self, *, fsync=False):
        """Without `fsync` a commit survives a crash of the server, though not one of the machine."""
        self.password = f"secret{secrets.token_hex(8)}"
        self._fsync, self._programs = fsync, programs()
        self._names = (f"store{n}" for n in itertools.count())
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="whonext-postgres-"))
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        if not self.running():
            self._run("pg_ctl", "start", "--wait", "--pgdata=data", "--log=log")

    def stop(self, mode="immediate"):
        """An immediate stop is a crash: the next start recovers from the write-ahead log."""
        if self.running():
            self._run("pg_ctl", "stop", "--wait", "--pgdata=data", f"--mode={mode}")

    def restart(self, mode="immediate"):
        self.stop(mode)
        self.start()

    def fill_disk(self):
        """Its processes can't write past the first bytes of any file, so the next commit fails and it shuts down.

        The server's own log keeps some room. A new start has no limit.
        """
        postmaster = int((self._folder / "data" / "postmaster.pid").read_text().split()[0])
        limit = f"--fsize={len(self.log()) + 65_536}:"
        self._run(shutil.which("prlimit"), f"--pid={postmaster}", limit)
        for pid in children(postmaster):
            with suppress(RuntimeError):  # it has ended since
                self._run(shutil.which("prlimit"), f"--pid={pid}", limit)

    def log(self):
        return (self._folder / "log").read_text()

    def url(self, database):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        """The URL of an empty database."""
        name = next(self._names)
        execute(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def drop_database(self, url):
        execute(self.url("postgres"), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def running(self):
        return (self._folder / "data" / "postmaster.pid").exists()

    def _create(self):
        (self._folder / "password").write_text(self.password)
        if os.geteuid() == 0:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, OWNER)
        access = f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256"
        self._run("initdb", "--pgdata=data", "--no-sync", "--encoding=UTF8", "--locale=C", *access)
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")
            settings.write(f"fsync = {'on' if self._fsync else 'off'}\n")

    def _run(self, program, *arguments):
        as_owner = [shutil.which("runuser") or "/usr/sbin/runuser", "-u", OWNER, "--"] if os.geteuid() == 0 else []
        command = [*as_owner, self._programs / program, *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, timeout=120)
        if done.returncode:
            log = self._folder / "log"
            raise RuntimeError(f"{program} failed: {done.stderr}{log.read_text()[-2000:] if log.exists() else ''}")


def execute(url, statement):
    """The rows of a statement, run apart from whonext."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
