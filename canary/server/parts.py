"""Keeps one part's failure from stopping the others, and remembers it for /readyz and /metrics."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from canary import service_log
from canary.errors import CanaryError
from canary.nccl.secrets import scrub


class Parts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._problems: dict[str, str] = {}

    def problems(self) -> dict[str, str]:
        """Each part that has run, with its last error: empty if it works."""
        with self._lock:
            return dict(self._problems)

    def works(self, part: str) -> bool:
        return self._problems.get(part) == ""

    @contextmanager
    def attempt(self, part: str) -> Iterator[None]:
        """Run the block and record its error in place of raising it. Only a change is logged."""
        problem, bug = "", None
        try:
            yield
        except CanaryError as error:
            problem = scrub(str(error))
        except Exception as error:
            problem, bug = f"{type(error).__name__}: {scrub(str(error)):.500}", error
        with self._lock:
            before, self._problems[part] = self._problems.get(part, ""), problem
        if problem and problem != before:
            service_log.warning("part_failed", bug, part=part, error=problem)
        elif before and not problem:
            service_log.info("part_recovered", part=part)
