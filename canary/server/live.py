"""The review's pages as routes for `canary serve`. They take no input that changes anything."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from threading import Lock
from urllib.parse import quote

from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from canary.capacity.inputs import Inputs, gather, unanswered
from canary.errors import CanaryError, UnavailableError, UsageError
from canary.model.nodes import Fleet
from canary.operations import tickets
from canary.report import assets
from canary.report import review as report
from canary.report.kept_cells import KeptCells
from canary.report.pages import Page, Pages, node_page, run_page
from canary.report.ticket import archive
from canary.server.background import Worker
from canary.site import Site
from canary.version import __version__

_HEADERS = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}
_UNCACHED = _HEADERS | {"Cache-Control": "no-store"}
_SCRIPTS = {"charts.js": assets.chart_library, "pages.js": assets.script}
_LONGEST_WAIT_S = 30
_PATIENCE_S = 0.4  # Then a page shows what it has, and loads itself again.
_RECENT = timedelta(minutes=1)


@dataclass(frozen=True, slots=True)
class _Paths:
    """Links between pages. They are relative, so that they work under a proxy's prefix."""

    root: str

    def page(self, name: str) -> str:
        return self.root + name

    def to(self, kind: str, name: str | int) -> str:
        return f"{self.root}{kind}s/{quote(str(name), safe='')}"


_Body = Callable[[Pages, _Paths, Request], Page]


def routes(site: Site, fleet: Fleet | None) -> list[BaseRoute]:
    live = _LivePages(site, fleet)
    return [
        live.page("/", live.overview),
        live.page("/cells/{name:path}", live.cell),
        live.page("/nodes/{name:path}", live.node),
        live.page("/findings/{id:int}", live.finding),
        live.page("/runs/{id:int}", live.run),
        live.page("/baselines", lambda pages, links, _: pages.baselines(links)),
        live.page("/capacity", live.capacity),
        Route("/tickets/{id:int}", _answering(live.ticket)),
        Route("/assets/{name}", _answering(live.script)),
    ]


class _LivePages:
    def __init__(self, site: Site, fleet: Fleet | None) -> None:
        self._site, self._fleet = site, fleet
        self._turn, self._bundling = Lock(), Lock()
        self._cells, self._cell_worker = KeptCells(site), Worker()
        self._use: tuple[datetime, Inputs] | None = None
        self._use_worker = Worker()

    def page(self, path: str, body_of: _Body) -> Route:
        links = _Paths("../" if path.count("/") > 1 else "./")

        def respond(request: Request) -> Response:
            with self._one_at_a_time():
                pages = Pages(self._site, self._fleet)
                document = pages.document(
                    {"page": body_of(pages, links, request)},
                    links,
                    script_sources="'self'",
                    inline_scripts=[],
                    linked_scripts=[f"{links.root}assets/{n}?{__version__}" for n in _SCRIPTS],
                    style=Markup(assets.style()),
                )
            return Response(document.encode(errors="replace"), 200, _UNCACHED, "text/html")

        return Route(path, _answering(respond))

    def overview(self, pages: Pages, links: _Paths, _: Request) -> Page:
        # Beside a busy thread each query waits for the interpreter, so the checking is done first.
        holding = set() if self._cell_worker.is_busy else self._cells.holding(pages)
        if len(holding) < len(pages.cell_names) and self._cell_worker.attempt(
            lambda: self._cells.refresh(pages), _PATIENCE_S
        ):
            holding = set(pages.cell_names)
        known = self._cells.known(pages, holding)
        # During a sweep no cell holds for long, and the page must not load itself for ever.
        old = self._site.clock.now() - _RECENT
        awaited = len(known) < len(pages.cell_names)
        unfinished = awaited or any(cell.outdated and cell.at < old for cell in known.values())
        return pages.overview(links, known)._replace(unfinished=unfinished)

    def cell(self, pages: Pages, links: _Paths, request: Request) -> Page:
        if (name := request.path_params["name"]) not in pages.cell_names:
            raise UsageError("There is no such cell")
        return pages.cell_page(self._cells.current(pages, name), links)

    def node(self, pages: Pages, links: _Paths, request: Request) -> Page:
        return node_page(pages.history(request.path_params["name"]), links)

    def finding(self, pages: Pages, links: _Paths, request: Request) -> Page:
        return pages.finding_page(request.path_params["id"], links)

    def run(self, _: Pages, links: _Paths, request: Request) -> Page:
        if not (record := report.run_record(self._site, request.path_params["id"])):
            raise UsageError("There is no such run")
        return run_page(record, links)

    def capacity(self, pages: Pages, _: _Paths, __: Request) -> Page:
        site, nodes = self._site, pages.inventory.nodes

        def recent() -> Inputs | None:
            use = self._use
            return use[1] if use and abs(site.clock.now() - use[0]) < _RECENT else None

        def read() -> None:
            if not recent():
                inputs = gather(site, nodes, None, ())
                self._use = site.clock.now(), inputs

        self._use_worker.attempt(read, _PATIENCE_S)
        inputs = recent()
        return pages.capacity(inputs or unanswered(nodes))._replace(unfinished=not inputs)

    def ticket(self, request: Request) -> Response:
        """Not in turn, since Prometheus may keep it for seconds."""
        nodes = report.take_inventory(self._fleet).nodes
        found = tickets.ticket(self._site, request.path_params["id"], nodes)
        content = archive(found, tickets.attachments(self._site, found, nodes))
        name = {"Content-Disposition": f'attachment; filename="ticket-{found.finding.id}.zip"'}
        return Response(content, 200, _UNCACHED | name, "application/zip")

    def script(self, request: Request) -> Response:
        if not (text_of := _SCRIPTS.get(request.path_params["name"])):
            raise UsageError("There is no such file")
        with self._bundling:
            text = text_of()
        return Response(text, 200, _HEADERS | {"Cache-Control": "max-age=86400"}, "text/javascript")

    @contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        """So that readers cannot take the scheduler's memory."""
        if not self._turn.acquire(timeout=_LONGEST_WAIT_S):
            raise UnavailableError("Too many pages are being asked for", "Try again.")
        try:
            yield
        finally:
            self._turn.release()


def _answering(respond: Callable[[Request], Response]) -> Callable[[Request], Response]:
    def guarded(request: Request) -> Response:
        try:
            return respond(request)
        except CanaryError as error:
            status = 404 if isinstance(error, UsageError) else 503
            return PlainTextResponse(str(error), status, _HEADERS)

    return guarded
