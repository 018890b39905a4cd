"""The review as one file that needs no network."""

import base64
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path

from markupsafe import Markup

from canary.errors import UsageError
from canary.model.nodes import Fleet
from canary.report import assets
from canary.report import review as report
from canary.report.pages import Pages, run_page
from canary.report.rules import Standing
from canary.site import Site

# A fleet has ten thousand newest runs. The file holds the most useful of them that fit in this.
_BYTES_OF_RUNS = 1_200_000
_MOST_RUNS = 400
_LONGEST_LOG = 24_000
_RUNS_OF_A_FINDING = 3


@dataclass(slots=True)
class _Anchors:
    cell_names: list[str]
    run_ids: set[int] = field(default_factory=set)

    def page(self, name: str) -> str:
        return f"#{name or 'overview'}"

    def cell(self, name: str) -> str:
        if name not in self.cell_names:
            return self.page("")
        is_plain = re.fullmatch(r"[A-Za-z0-9_.-]+", name)
        return f"#cell-{name}" if is_plain else f"#cell{self.cell_names.index(name)}"

    def run(self, run_id: int) -> str | None:
        return f"#run-{run_id}" if run_id in self.run_ids else None


def write_report(site: Site, path: Path, fleet: Fleet | None = None) -> int:
    """The size of the report written, in bytes. An earlier one at `path` survives a failure."""
    if path.is_dir() or not path.parent.is_dir():
        problem = "is a folder" if path.is_dir() else "is in a folder that does not exist"
        raise UsageError(f"{path} {problem}", "Name a file, such as review.html.")
    if site.store.is_sqlite and path.resolve() == Path(site.store.location).resolve():
        raise UsageError(f"{path} is the store itself", "Name another file, such as review.html.")
    content = _document(site, fleet).encode(errors="replace")
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        return path.write_bytes(content)
    target = path.resolve()
    draft = target.with_name(f".{target.name}.part")
    try:
        draft.write_bytes(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return len(content)


def _document(site: Site, fleet: Fleet | None) -> str:
    pages = Pages(site, fleet)
    links = _Anchors(pages.cell_names)
    runs = dict(_run_pages(site, pages, links))
    links.run_ids.update(runs)
    bodies = {
        links.page(""): pages.overview(links),
        **{links.cell(name): pages.cell_page(name, links) for name in pages.cell_names},
        links.page("baselines"): pages.baselines(links),
        links.page("capacity"): pages.capacity(),
        **{f"#run-{run_id}": body for run_id, body in runs.items()},
    }
    scripts = [assets.chart_library(), assets.script()]
    hashes = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in scripts)
    return pages.document(
        {anchor.removeprefix("#"): body for anchor, body in bodies.items()},
        links,
        script_sources=" ".join(f"'sha256-{digest}'" for digest in hashes),
        inline_scripts=[Markup(text) for text in scripts],
        linked_scripts=[],
        style=Markup(assets.style()),
    )


def _run_pages(site: Site, pages: Pages, links: _Anchors) -> Iterator[tuple[int, Markup]]:
    by_cell = [_runs_by_priority(site, pages, name) for name in pages.cell_names]
    in_turn = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*by_cell))))
    room = _BYTES_OF_RUNS
    for run_id in list(in_turn)[:_MOST_RUNS]:
        if record := report.run_record(site, run_id):
            body = run_page(record._replace(log=_shortened(record.log, run_id)), links)
            room -= len(body.encode(errors="replace"))
            if room < 0:
                return
            yield run_id, body


def _runs_by_priority(site: Site, pages: Pages, cell: str) -> list[int]:
    """Run ids, most useful first: failures, the findings' evidence, then from the slowest up."""
    tiles = sorted(pages.cell(cell).heat_map.tiles, key=lambda tile: tile.change or 0)
    wrong = [tile for tile in tiles if tile.standing in (Standing.BLAMED, Standing.DOUBTED)]
    evidence = [
        run_id
        for finding, _ in report.open_findings(site, cell)
        for run_id in finding.evidence[-_RUNS_OF_A_FINDING:]
    ]
    first, last = ([tile.run.id for tile in some if tile.run] for some in (wrong, tiles))
    return [*first, *evidence, *last]


def _shortened(log: str | None, run_id: int) -> str | None:
    if log is None or len(log) <= _LONGEST_LOG:
        return log
    gap = f"\n\n[Shortened here. `canary runs log {run_id}` prints all of it.]\n\n"
    return log[: _LONGEST_LOG // 2] + gap + log[-_LONGEST_LOG // 2 :]
