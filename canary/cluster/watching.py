"""Follows one collection of the API: a list, then a watch, for as long as the process lives."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from canary.cluster.api import Api, Json
from canary.cluster.errors import ApiError

_Slim = TypeVar("_Slim")

# The server ends each stream after this, which is the only proof that it has not stalled.
STREAM_S = 20
FIRST_LIST = "the first list has not ended"
_CATCH_UP_S = 1
_GRACE_S = 10
_LONGEST_PAUSE_S = 10.0
_LOOK_FOR_API_S = 300
_PAGE = 250
# The version is too old; or too new, since etcd was restored; or the API has gone.
_LIST_AGAIN = (404, 410, 504)


class ListWatch(Generic[_Slim]):
    """Keeps what `slim` makes of each object, and nothing of those for which it gives None.

    `changed(name, before, after)` is called with `lock` held. `path` gives None while the cluster
    lacks that API.
    """

    def __init__(
        self,
        api: Api,
        path: Callable[[], str | None],
        query: Mapping[str, Any],
        slim: Callable[[Json], _Slim | None],
        changed: Callable[[str, _Slim | None, _Slim | None], None],
        lock: threading.Lock,
        stream_s: int = STREAM_S,
    ) -> None:
        self._api, self._find_path, self._query = api, path, query
        self._slim, self._changed, self._lock = slim, changed, lock
        self._stream_s = stream_s
        self._kept: dict[str, _Slim] = {}
        self._path: str | None = None
        self._version: str | None = None
        self._good_until = 0.0
        self._problem = FIRST_LIST

    @property
    def problem(self) -> str:
        """Why what it holds may be out of date. Empty if it is current."""
        if time.monotonic() < self._good_until:
            return ""
        return self._problem or "its watch has gone silent"

    def run(self, stopping: threading.Event, recovered: Callable[[], None]) -> None:
        failures = 0
        while not stopping.is_set():
            was_behind = bool(self.problem)
            try:
                pause = self._list() if self._version is None else self._follow(stopping)
                failures = 0
            except Exception as error:  # The thread must outlive anything; readers are told.
                self._good_until, self._problem = 0.0, str(error) or type(error).__name__
                if isinstance(error, ApiError) and error.status in _LIST_AGAIN:
                    self._version = None
                pause = min(0.1 * 2 ** min(failures, 10), _LONGEST_PAUSE_S)
                failures += 1
            if was_behind and not self.problem:
                recovered()
            stopping.wait(pause)

    def _list(self) -> float:
        self._path = self._find_path()
        listed: dict[str, _Slim] = {}
        version = None
        for page in self._api.pages(self._path, limit=_PAGE, **self._query) if self._path else ():
            version = page["metadata"]["resourceVersion"]
            items = page["items"] or ()
            listed |= {_name(raw): slim for raw in items if (slim := self._slim(raw)) is not None}
        with self._lock:
            for name in self._kept.keys() | listed.keys():
                self._put(name, listed.get(name))
        self._version = version
        pause = 0 if self._path else _LOOK_FOR_API_S
        self._confirm(time.monotonic() + pause)
        return pause

    def _follow(self, stopping: threading.Event) -> float:
        assert self._path and self._version
        # After trouble a short stream comes first, so that its end soon shows us to be current.
        seconds = _CATCH_UP_S if self.problem else self._stream_s
        began = time.monotonic()
        for event in self._api.watch(self._path, self._version, seconds=seconds, **self._query):
            raw = event["object"]
            if event["type"] != "BOOKMARK":
                slim = None if event["type"] == "DELETED" else self._slim(raw)
                with self._lock:
                    self._put(_name(raw), slim)
            self._version = raw["metadata"]["resourceVersion"]
            if stopping.is_set():
                return 0
        # One that is cut short proves nothing: a proxy or a server that is shutting down does that.
        if time.monotonic() - began < 0.9 * seconds:
            self._good_until = min(self._good_until, time.monotonic() + _GRACE_S / 2)
            return 0.2 if time.monotonic() - began > _CATCH_UP_S else _CATCH_UP_S
        # Not the time now: this process may have been frozen, and have read old news.
        self._confirm(began + seconds)
        return 0

    def _confirm(self, as_of: float) -> None:
        self._good_until, self._problem = as_of + self._stream_s + _GRACE_S, ""

    def _put(self, name: str, slim: _Slim | None) -> None:
        before = self._kept.get(name)
        if slim == before:
            return
        if slim is None:
            del self._kept[name]
        else:
            self._kept[name] = slim
        self._changed(name, before, slim)


def _name(raw: Json) -> str:
    metadata = raw["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
