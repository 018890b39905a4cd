"""How the templates write figures, dates and names."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import datetime
from os.path import commonprefix

from canary.model.decisions import Objection
from canary.report.rules import Standing, Tile

# The upper ends of the heat map's shades, against the baseline. One run's noise stays in one.
_SHADES = (-0.10, -0.05, -0.025, -0.015, 0.015, 0.025)
_LONGEST_NAME = 18
_STANDINGS = {
    Standing.BLAMED: "a finding blames it",
    Standing.DOUBTED: "failed, or named in a shared finding",
    Standing.STALE: "its pass no longer counts",
    Standing.UNPROVEN: "its pass is no proof: we did not launch it, or it does not show its path",
    Standing.UNTESTED: "untested",
}


def percent(fraction: float | None) -> str:
    if fraction is None:
        return "-"
    return "0.0%" if abs(fraction) < 0.0005 else f"{fraction:+.1%}".replace("-", "\N{MINUS SIGN}")


def figure(value: object) -> object:
    if isinstance(value, datetime):
        return moment(value)
    return "-" if value is None else f"{value:,.1f}" if isinstance(value, float) else value


def day(at: datetime) -> str:
    return f"{at.day} {at:%b %Y}"


def moment(at: datetime) -> str:
    return f"{day(at)}, {at:%H:%M} UTC"


def cell_name(cell: str) -> str:
    return cell or "No cell"


def code_spans(text: str) -> Iterable[tuple[str, bool]]:
    """The parts of a sentence, and whether each stood between backticks."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return [(text, False)]
    return ((part, place % 2 == 1) for place, part in enumerate(parts))


def by_code(reasons: Sequence[Objection]) -> list[list[Objection]]:
    groups: dict[str, list[Objection]] = {}
    for reason in reasons:
        groups.setdefault(reason.code, []).append(reason)
    return list(groups.values())


def shared_start(names: Sequence[str]) -> int:
    """How much of long names can be left out, since all of them begin with it."""
    longest = max(map(len, names), default=0)
    common = len(commonprefix(list(names)))  # noqa: RUF071 - these are names, not paths
    return max(0, min(common, longest - _LONGEST_NAME + 1)) if longest > _LONGEST_NAME else 0


def tile_class(tile: Tile) -> str:
    shade = "unrated" if tile.change is None else f"s{bisect_left(_SHADES, tile.change)}"
    if tile.standing is Standing.PASSED:
        return shade
    return tile.standing.value if tile.run is None else f"{shade} {tile.standing.value}"


def tile_title(tile: Tile) -> str:
    words = [_STANDINGS[tile.standing]] if tile.standing in _STANDINGS else []
    if run := tile.run:
        words.append("no baseline" if tile.change is None else percent(tile.change))
        busbw = run.judgement.busbw
        words.append(f"{busbw:.1f} GB/s" if busbw else ", ".join(run.judgement.reasons))
        words.append(f"run {run.id}, {run.at.day} {run.at:%b}")
    return ", ".join(words)
