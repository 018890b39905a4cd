"""A progress bar for long work, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_BAR_FROM_ITEMS = 20


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """The function to call with the number of items done, and their total."""
    if not sys.stderr.isatty():
        yield lambda _done, _total: None
        return
    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task("Reading", visible=False)
        yield lambda done, total: bar.update(
            task, completed=done, total=total, visible=total >= _BAR_FROM_ITEMS
        )
