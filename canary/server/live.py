"""The review's pages as routes for `canary serve`. They take no input that changes anything."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from urllib.parse import quote

from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from canary.errors import CanaryError
from canary.model.nodes import Fleet
from canary.report import assets
from canary.report import review as report
from canary.report.pages import Pages, run_page
from canary.site import Site
from canary.version import __version__

_HEADERS = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}
_SCRIPTS = {"charts.js": assets.chart_library, "pages.js": assets.script}
_LONGEST_WAIT_S = 30


@dataclass(frozen=True, slots=True)
class _Paths:
    """Links between pages. They are relative, so that they work under a proxy's prefix."""

    root: str

    def page(self, name: str) -> str:
        return self.root + name

    def cell(self, name: str) -> str:
        return f"{self.root}cells/{quote(name, safe='')}"

    def run(self, run_id: int) -> str:
        return f"{self.root}runs/{run_id}"


_Body = Callable[[Pages, _Paths, Request], Markup | None]


def routes(site: Site, fleet: Fleet | None) -> list[BaseRoute]:
    trends: dict[str, report.Trends] = {}
    # One page at a time, so that readers cannot take the scheduler's memory.
    turn = Lock()

    def page(path: str, body_of: _Body) -> Route:
        links = _Paths("../" if path.count("/") > 1 else "./")

        def respond(request: Request) -> Response:
            if not turn.acquire(timeout=_LONGEST_WAIT_S):
                return _plain("Too many pages are being asked for. Try again.", 503)
            try:
                pages = Pages(site, fleet, trends)
                body = body_of(pages, links, request)
                if body is None:
                    return _plain("There is no such cell or run.", 404)
                document = pages.document(
                    {"page": body},
                    links,
                    script_sources="'self'",
                    inline_scripts=[],
                    linked_scripts=[
                        f"{links.root}assets/{name}?{__version__}" for name in _SCRIPTS
                    ],
                    style=Markup(assets.style()),
                )
            except CanaryError as error:
                return _plain(str(error), 503)
            finally:
                turn.release()
            headers = _HEADERS | {"Cache-Control": "no-store"}
            return Response(document.encode(errors="replace"), 200, headers, "text/html")

        return Route(path, respond)

    def cell(pages: Pages, links: _Paths, request: Request) -> Markup | None:
        name = request.path_params["name"]
        return pages.cell_page(name, links) if name in pages.cell_names else None

    def run(_pages: Pages, links: _Paths, request: Request) -> Markup | None:
        record = report.run_record(site, request.path_params["id"])
        return run_page(record, links) if record else None

    def script(request: Request) -> Response:
        if not (text_of := _SCRIPTS.get(request.path_params["name"])):
            return _plain("There is no such file.", 404)
        try:
            with turn:
                text = text_of()
        except CanaryError as error:
            return _plain(str(error), 503)
        return Response(text, 200, _HEADERS | {"Cache-Control": "max-age=86400"}, "text/javascript")

    return [
        page("/", lambda pages, links, _: pages.overview(links)),
        page("/cells/{name:path}", cell),
        page("/runs/{id:int}", run),
        page("/baselines", lambda pages, links, _: pages.baselines(links)),
        page("/capacity", lambda pages, _links, _: pages.capacity()),
        Route("/assets/{name}", script),
    ]


def _plain(text: str, status: int) -> Response:
    return PlainTextResponse(text, status, _HEADERS)
