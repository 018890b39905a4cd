"""A progress bar for long work, on a terminal alone."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_BAR_FROM_ITEMS = 20
_STEPS = 200


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[int], None]]:
    """Gives the function to call with the number of items done so far."""
    if total < _BAR_FROM_ITEMS or not sys.stderr.isatty():
        yield lambda _done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # It has no thread of its own to draw it, since a process with threads cannot be forked.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task, drawn = bar.add_task("Reading", total=total), 0

        def show(done: int) -> None:
            nonlocal drawn
            if done - drawn >= total / _STEPS:
                drawn = done
                bar.update(task, completed=done, refresh=True)

        yield show
