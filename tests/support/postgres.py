"""A real PostgreSQL server on loopback, as root or not."""

import itertools
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.servers import Server, conda_bin, free_port, spawn

_NOBODY = 65534


def postgres_bin():
    return conda_bin(["postgresql=17"])


class Postgres:
    """`stop()` is a crash: open connections break, and `start()` recovers what was committed."""

    def __init__(self, folder, settings):
        self.port = free_port()
        self.bin = postgres_bin()
        self._numbers = itertools.count(1)
        uid = os.getuid() or _NOBODY
        os.chown(folder, uid, -1)
        data = folder / "data"
        options = {"uid": uid, "cwd": folder, "env": {"LC_ALL": "C"}}
        initdb = [self.bin / "initdb", "-U", "canary", "-A", "trust", "-E", "UTF8", "-N", data]
        with spawn(initdb, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as process:
            printed = process.communicate()[0].decode()
        if process.returncode:
            raise RuntimeError(f"initdb failed:\n{printed}")
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "off",
            "max_connections": 200,
            **settings,
        }
        argv = [self.bin / "postgres", "-D", data, *(f"--{k}={v}" for k, v in settings.items())]
        self._server = Server(
            argv, folder / "postgres.log", self._answers, stop_signal=signal.SIGQUIT, **options
        )

    def start(self):
        self._server.start()

    def stop(self):
        self._server.stop()

    def new_database(self):
        """The SQLAlchemy URL, as text, of a new and empty database."""
        name = f"canary_{next(self._numbers)}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://canary@127.0.0.1:{self.port}/{name}"

    def _connect(self):
        return psycopg.connect(
            host="127.0.0.1", port=self.port, user="canary", dbname="postgres", autocommit=True
        )

    def _answers(self):
        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def postgres_server(**settings):
    """Keywords are server settings: a benchmark passes `fsync="on"`."""
    with tempfile.TemporaryDirectory(prefix="canary-postgres-") as folder:
        server = Postgres(Path(folder), settings)
        server.start()
        try:
            yield server
        finally:
            server.stop()
