"""How the templates write figures, dates and names."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import datetime
from os.path import commonprefix

from canary.model.decisions import Objection
from canary.model.runs import Run
from canary.operations.nodes import PortHistory
from canary.operations.tickets import Ticket
from canary.report.rules import Standing, Tile

# The upper ends of the heat map's shades, against the baseline. One run's noise stays in one.
_SHADES = (-0.10, -0.05, -0.025, -0.015, 0.015, 0.025)
_LONGEST_NAME = 18
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 20
_STANDINGS = {
    Standing.BLAMED: "a finding blames it",
    Standing.DOUBTED: "failed, or named in a shared finding",
    Standing.STALE: "its pass no longer counts",
    Standing.UNPROVEN: "unproven: we did not launch it, or it does not show its path",
    Standing.INCONCLUSIVE: "measured, with no verdict",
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


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (round(number) != 1)}"


def moment(when: datetime | str) -> str:
    at = datetime.fromisoformat(when) if isinstance(when, str) else when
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


def sparkline(port: PortHistory) -> str:
    """Its last runs. A full bar is at the baseline, and each step down is another 3% under it."""
    figures = [run.judgement.busbw or 0 for run in port.runs[-_MOST_BARS:]]
    full = port.baseline.busbw if port.baseline else max(figures, default=1)
    return "".join(_BARS[-1 - min(7, max(0, int((1 - each / full) / 0.03)))] for each in figures)


def against_limits(run: Run) -> str:
    judgement = run.judgement
    if not judgement.busbw:
        return f"no figure ({', '.join(judgement.reasons)})."
    said = [f"{judgement.busbw:.1f} GB/s"]
    if judgement.baseline:
        change = judgement.busbw / judgement.baseline - 1
        said.append(f"{change:+.1%} against the baseline of {judgement.baseline:.1f}")
    elif judgement.floor:
        said.append(f"against a floor of {judgement.floor:.1f}")
    return f"{', '.join(said)}."


def first_sign(ticket: Ticket) -> datetime:
    return min([ticket.finding.opened_at, *(each.run.at for each in ticket.failing)])


def steps(ticket: Ticket) -> list[str]:
    """What to try: the finding's advice, one step at a time."""
    advice = re.split(r"(?<=\.) (?=[A-Z])|, then ", ticket.finding.next_step)
    ordered = [f"{step[:1].upper()}{step[1:].rstrip('.')}." for step in advice if step]
    ordered[:0] = (cause.remedy for cause in ticket.causes if cause.remedy not in ordered)
    if ticket.came_back:
        ordered.insert(-1, "The last repair did not hold, so replace the part this time.")
    if ticket.failing or ticket.measurement:
        ordered.insert(0, "Confirm the fault with the mpirun command, while the nodes are idle.")
    return ordered
