"""Puts part of a command's work on a second core, in a forked copy of the process.

A thread would share the interpreter's lock, and a fresh process would repeat the imports.
"""

import atexit
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar

from canary.errors import UnavailableError
from canary.exiting import exit_now

_Item = TypeVar("_Item")
_TO_END_S = 1.0


@contextmanager
def ahead(
    produce: Callable[[], Iterable[_Item]], *, fork: bool = True
) -> Iterator[Iterator[_Item]]:
    """The items of `produce()`, and then its error, made while the caller does other work.

    `produce` must use no connection that is open already. Without `fork`, or where no copy can be
    made, the items are made here as they are asked for.
    """
    started = _start(produce) if fork and _can_fork() else None
    if started is None:
        yield _here(produce)
        return
    copy, pipe = started
    with closing(copy), pipe:
        try:
            yield _receive(copy, pipe)
        finally:
            copy.terminate()
            copy.join(_TO_END_S)
            copy.kill()
            copy.join()


def cores() -> int:
    """How many copies can work at once."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


def _can_fork() -> bool:
    # A lock that another thread holds would stay locked in the copy.
    is_alone = len(list(Path("/proc/self/task").glob("*"))) == 1
    return cores() > 1 and is_alone and signal.getsignal(signal.SIGCHLD) != signal.SIG_IGN


def _here(produce: Callable[[], Iterable[_Item]]) -> Iterator[_Item]:
    yield from produce()


def _start(produce: Callable[[], Iterable[object]]) -> tuple[BaseProcess, Connection] | None:
    forking = multiprocessing.get_context("fork")
    reading, writing = forking.Pipe(duplex=False)
    copy = forking.Process(target=_send, args=(produce, reading, writing))
    with writing:
        try:
            copy.start()
        except OSError:  # a limit on processes or on memory
            reading.close()
            return None
    return copy, reading


def _receive(copy: BaseProcess, pipe: Connection) -> Iterator[_Item]:
    """The end is a message of its own, so a copy that dies never passes for one that finished."""
    while True:
        try:
            items, error = pipe.recv()
        except (EOFError, OSError):
            copy.join(_TO_END_S)
            raise UnavailableError(
                f"This command's second process died (status {copy.exitcode})",
                "It may have run out of memory. Run the command again; what was stored is safe.",
            ) from None
        if error:
            raise error
        if not items:
            return
        yield from items


def _send(produce: Callable[[], Iterable[object]], reading: Connection, pipe: Connection) -> None:
    reading.close()  # Sending then fails once the command is gone, however it ended.
    atexit._clear()  # Those are the command's own.
    signal.signal(signal.SIGINT, lambda *_: None)  # The command gets it too, and ends the copy.
    signal.signal(signal.SIGTERM, lambda *_: exit_now(0))
    if sys.stdin:  # multiprocessing has closed it, but a log or a login prompt may need it.
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
    with suppress(BrokenPipeError):
        try:
            for item in produce():
                pipe.send(([item], None))
        except Exception as error:
            error.add_note(traceback.format_exc())
            pipe.send(([], error))
        else:
            pipe.send(([], None))
    exit_now(0)
