"""Works out the slow parts of pages on threads of their own, so that no page waits long."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Lock, Thread


class Worker:
    """One piece of work at a time. Whoever asks while it runs waits for that same piece."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._running: Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        running = self._running
        return running is not None and not running.done()

    def attempt(self, work: Callable[[], None], patience_s: float) -> bool:
        """True if `work` was begun now and ended in time. Raises what the awaited piece raised."""
        deadline = time.monotonic() + patience_s
        while True:
            with self._lock:
                is_ours = self._running is None
                running = self._running = self._running or _begin(work)
            if wait([running], max(0, deadline - time.monotonic())).not_done:
                return False
            with self._lock:
                self._running = None if self._running is running else self._running
            running.result()
            if is_ours:
                return True


def _begin(work: Callable[[], None]) -> Future[None]:
    outcome = Future[None]()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    # A daemon, so that a source which never answers does not hold up the scheduler's exit.
    Thread(target=run, name="pages", daemon=True).start()
    return outcome
