"""Each fault gives a clear error or recovers, and nothing that was acknowledged is lost."""

import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from canary.store import recording
from tests.support.postgres import postgres_server
from tests.support.simulated import outside_log

CANARY = (sys.executable, "-m", "canary")


@pytest.fixture
def logs(tmp_path):
    def write(count, name="logs"):
        folder = tmp_path / name
        folder.mkdir()
        for number in range(count):
            (folder / f"{number}.log").write_text(outside_log(f"{name}-{number}"))
        return folder

    return write


def stored(cli, url):
    return [
        run["nodes"][0] for run in cli("runs", "list", "--limit=0", "--json", db=url).json["runs"]
    ]


@pytest.mark.slow
@pytest.mark.long
def test_eight_commands_can_make_and_write_one_store_at_once(cli, db_url, logs):
    common = logs(3, "common")
    commands = [
        subprocess.Popen(
            [*CANARY, "ingest", "--db", db_url, "--json", common, logs(5, f"own{number}")],
            stdout=subprocess.PIPE,
            text=True,
        )
        for number in range(8)
    ]
    acknowledged = {
        run["id"]: run["nodes"][0]
        for command in commands
        for run in json.loads(command.communicate()[0])["runs"]
    }
    assert [command.returncode for command in commands] == [0] * 8
    assert len(acknowledged) == 3 + 8 * 5
    assert sorted(stored(cli, db_url)) == sorted(acknowledged.values())


@pytest.mark.slow
def test_a_store_that_cannot_grow_keeps_what_it_had_and_takes_the_rest_later(cli, sqlite_url, logs):
    assert cli("ingest", logs(2, "before")).code == 0
    more = logs(200)

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 10, 64 << 10))

    full = subprocess.run(
        [*CANARY, "ingest", "--db", sqlite_url, more],
        preexec_fn=no_room,
        capture_output=True,
        text=True,
    )
    assert full.returncode == 3
    assert "Free some disk space" in full.stderr
    assert "Traceback" not in full.stderr
    assert stored(cli, sqlite_url)[:2] == ["before-0", "before-1"]
    assert cli("ingest", more).code == 0
    assert len(stored(cli, sqlite_url)) == 202


def test_a_locked_store_can_be_read_and_refuses_a_writer_in_words(cli, sqlite_url, tmp_path, logs):
    cli("ingest", logs(1, "before"))
    with closing(sqlite3.connect(tmp_path / "canary.db", isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert stored(cli, sqlite_url) == ["before-0"]
        refused = cli("ingest", logs(1), db=f"{sqlite_url}?timeout=0.1")
    assert refused.code == 3
    assert "Another process is holding it" in refused.err


@pytest.mark.parametrize("start", [0, 4096])
def test_a_corrupt_file_is_named_and_left_as_it_is(cli, tmp_path, logs, start):
    folder, path = logs(2), tmp_path / "canary.db"
    cli("ingest", folder)
    damaged = path.read_bytes()[:start].ljust(path.stat().st_size, b"\xa5")
    path.write_bytes(damaged)
    for arguments in (("runs", "list"), ("ingest", folder), ("gate", "cell", "c1")):
        answer = cli(*arguments)
        assert answer.code == 2
        assert "restore a backup" in answer.err
    assert path.read_bytes() == damaged


def test_another_programs_database_is_left_alone(cli, tmp_path):
    with closing(sqlite3.connect(tmp_path / "canary.db")) as other:
        other.execute("CREATE TABLE recipes (name)")
    before = (tmp_path / "canary.db").read_bytes()
    assert "another program's database" in cli("runs", "list").err
    assert (tmp_path / "canary.db").read_bytes() == before


@pytest.mark.servers
def test_a_database_lost_in_mid_write_keeps_no_half_of_a_run(cli, logs, monkeypatch):
    with postgres_server() as server:
        url, more = server.new_database().replace("canary@", "canary:hunter2@"), logs(3)
        assert cli("ingest", logs(1, "before"), db=url).code == 0
        link_nodes = recording._link_nodes
        with monkeypatch.context() as patch:
            patch.setattr(recording, "_link_nodes", lambda *a: (server.stop(), link_nodes(*a)))
            lost = cli("ingest", more, db=url)
        down = cli("status", db=url)
        assert (lost.code, down.code) == (3, 3)
        assert "Check that the database is up" in lost.err
        assert "hunter2" not in lost.err + down.err
        server.start()
        assert stored(cli, url) == ["before-0"]
        assert cli("ingest", more, db=url).code == 0
        assert len(stored(cli, url)) == 4


def test_a_migration_that_is_killed_is_done_again_from_its_start(cli, db_url, logs):
    script = f"""
import os, signal
from sqlalchemy import Engine, event
from canary.store.database import open_store

@event.listens_for(Engine, "after_cursor_execute")
def die(connection, cursor, statement, *_):
    if "CREATE TABLE runs" in statement:
        os.kill(os.getpid(), signal.SIGKILL)

open_store({db_url!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert cli("ingest", logs(1), db=db_url).code == 0
    assert stored(cli, db_url) == ["logs-0"]


@pytest.mark.slow
def test_a_closed_pipe_is_quiet_exits_neither_0_nor_1_and_loses_nothing(cli, sqlite_url, logs):
    reader, writer = os.pipe()
    os.close(reader)
    piped = subprocess.run(
        [*CANARY, "ingest", "--db", sqlite_url, logs(2)],
        stdout=writer,
        stderr=subprocess.PIPE,
        text=True,
    )
    os.close(writer)
    assert piped.returncode == 3
    assert "Broken" not in piped.stderr
    assert len(stored(cli, sqlite_url)) == 2
