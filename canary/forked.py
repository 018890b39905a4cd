"""Puts part of a command's work on another core, in a forked copy of the process.

A thread would share the interpreter's lock, and a fresh process would repeat the imports.
"""

import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar

from canary.errors import UnavailableError

_Item = TypeVar("_Item")


@contextmanager
def ahead(
    produce: Callable[[], Iterable[_Item]], *, fork: bool = True
) -> Iterator[Iterator[_Item]]:
    """The items of `produce()`, and then its error, made while the caller does other work.

    `produce` must use no connection that is open already. Without `fork`, or where no copy can be
    made, the items are made here as they are asked for.
    """
    with ExitStack() as stack:
        items = _here(produce)
        if fork and _can_fork():
            with suppress(OSError):  # a limit on processes or memory, or no temporary folder
                items = _receive(*_start(produce, stack))
        yield items


def cores() -> int:
    """How many copies can work at once."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


def _can_fork() -> bool:
    # A lock that another thread holds would stay locked in the copy.
    is_alone = len(list(Path("/proc/self/task").glob("*"))) == 1
    return cores() > 1 and is_alone and signal.getsignal(signal.SIGCHLD) != signal.SIG_IGN


def _here(produce: Callable[[], Iterable[_Item]]) -> Iterator[_Item]:
    yield from produce()


def _start(
    produce: Callable[[], Iterable[object]], stack: ExitStack
) -> tuple[BaseProcess, Connection]:
    # The Kubernetes client writes client keys to temporary files. Whichever process outlives the
    # other removes them.
    scratch = tempfile.mkdtemp(prefix="canary-")
    stack.callback(shutil.rmtree, scratch, ignore_errors=True)
    forking = multiprocessing.get_context("fork")
    reading, writing = map(stack.enter_context, forking.Pipe(duplex=False))
    copy = forking.Process(target=_work, args=(produce, writing, scratch))
    copy.start()
    for last_first in (copy.close, copy.join, copy.kill):
        stack.callback(last_first)
    writing.close()
    return copy, reading


def _receive(copy: BaseProcess, pipe: Connection) -> Iterator[_Item]:
    """The end is a message of its own, so a copy that dies never passes for one that finished."""
    while True:
        try:
            items, error = pipe.recv()
        except (EOFError, OSError):
            copy.join()
            raise UnavailableError(
                f"One of this command's processes died (status {copy.exitcode})",
                "It may have run out of memory. Run the command again; what was stored is safe.",
            ) from None
        if error:
            raise error
        if not items:
            return
        yield from items


def _work(produce: Callable[[], Iterable[object]], pipe: Connection, scratch: str) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # The command gets it too, and ends the copy.
    tempfile.tempdir = scratch
    threading.Thread(target=_end_with_the_command, args=(scratch,), daemon=True).start()
    if sys.stdin:  # multiprocessing has closed it, but a log or a login prompt may need it.
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
    try:
        for item in produce():
            pipe.send(([item], None))
    except Exception as error:
        error.add_note(traceback.format_exc())
        pipe.send(([], error))
    else:
        pipe.send(([], None))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _end_with_the_command(scratch: str) -> None:
    if command := multiprocessing.parent_process():
        command.join()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)
