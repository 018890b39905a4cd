"""An ingest of so many logs that other processes read them. Logs are synthetic."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from canary.forked import cores
from canary.ingest.batches import BATCH_RUNS
from tests.support.servers import wait_for
from tests.support.simulated import outside_log

INGEST = (sys.executable, "-m", "canary", "ingest", "--json")
COUNT = 2 * BATCH_RUNS + 10
several_cores = pytest.mark.skipif(cores() == 1, reason="one core has no second process")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    for number in range(COUNT):
        (folder / f"{number:04}.log").write_text(outside_log(f"n{number}"))
    return folder


def stored(cli, url):
    return len(cli("runs", "list", "--limit=0", "--json", db=url).json["runs"])


def has_ended(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    return True


@contextmanager
def stalled(cli, url, logs):
    """An ingest that has stored two batches, and whose reader waits for standard input."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*INGEST, "--db", url, logs, "-"]

    def as_from_a_terminal():
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, text=True, preexec_fn=as_from_a_terminal, **pipes) as ingest:
        wait_for(lambda: stored(cli, url) == 2 * BATCH_RUNS, "two batches")
        children = Path(f"/proc/{ingest.pid}/task/{ingest.pid}/children").read_text()
        yield ingest, list(map(int, children.split()))


def test_the_answer_is_the_same_on_one_core_and_on_several(logs, tmp_path, db_url):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/empty.log").write_text("")
    (tmp_path / "more/notes.txt").write_text("no run")
    (tmp_path / "more/long.log").write_text("".join(outside_log(f"m{n}") for n in range(600)))
    arguments = [tmp_path / "more", logs, "-", logs / "0007.log", "--at=2026-01-01"]

    def ingest(url, **options):
        command = [*INGEST, "--db", url, *arguments]
        done = subprocess.run(
            command, input=outside_log("piped"), capture_output=True, text=True, **options
        )
        return done.returncode, json.loads(done.stdout), done.stderr

    def one_core():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    code, answer, _ = several = ingest(db_url)
    assert several == ingest(f"sqlite:///{tmp_path}/alone.db", preexec_fn=one_core)
    assert (code, len(answer["errors"]), len(answer["skipped"])) == (2, 1, 1)
    *new, again = answer["runs"]
    assert [run["nodes"][0] for run in new[599:]] == [
        "m599",
        *(f"n{number}" for number in range(COUNT)),
        "piped",
    ]
    assert (again["id"], again["new"]) == (new[607]["id"], False)


@several_cores
def test_a_reader_that_dies_is_reported_and_the_same_command_finishes_the_job(
    cli, sqlite_url, logs
):
    with stalled(cli, sqlite_url, logs) as (ingest, readers):
        for reader in readers:
            os.kill(reader, signal.SIGKILL)
        answer = json.loads(ingest.communicate()[0])
    assert (ingest.returncode, "died" in answer["error"]["cause"]) == (3, True)
    assert cli("ingest", logs).code == 0
    assert stored(cli, sqlite_url) == COUNT


@several_cores
def test_ctrl_c_ends_the_readers_in_silence(cli, sqlite_url, logs):
    with stalled(cli, sqlite_url, logs) as (ingest, readers):
        os.killpg(ingest.pid, signal.SIGINT)
        assert ingest.wait() == 3
        assert readers and all(map(has_ended, readers))
        assert ingest.stderr.read() == "error: Interrupted\n"


@several_cores
def test_the_readers_of_a_killed_ingest_end_by_themselves(cli, sqlite_url, logs):
    with stalled(cli, sqlite_url, logs) as (ingest, readers):
        ingest.kill()
        wait_for(lambda: readers and all(map(has_ended, readers)), "the readers to end")
        assert ingest.communicate() == ("", "")


def test_a_terminal_is_shown_a_progress_bar(sqlite_url, logs):
    screen, terminal = pty.openpty()
    command, shown = [*INGEST, "--db", sqlite_url, logs], b""
    options = {"stdout": subprocess.DEVNULL, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command, stderr=terminal, **options) as ingest:
        os.close(terminal)
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while part := os.read(screen, 1 << 16):
                shown += part
    os.close(screen)
    assert (ingest.returncode, b" 50%" in shown, b"100%" in shown) == (0, True, True)
