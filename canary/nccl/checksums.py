"""Finds damaged rows by checking that a table's times, bandwidths and footer agree."""

from collections.abc import Sequence

from canary.model.table import Half
from canary.nccl.inference import Factor, rounding
from canary.nccl.rows import Layout, Printed

_SLACK = 0.001  # beyond rounding; far under any tolerance by which a run is judged
_HUNDREDTH = 0.00501


def footer_matches(printed: Sequence[Printed], average: float | None) -> bool:
    """True if the footer is the mean of the busbw cells. A lost or edited row breaks that."""
    cells = [half.busbw for each in printed for half in each.row[3:] if half]
    if not cells or average is None:
        return False
    # From 1,000 up, recent versions drop a decimal to keep the column's width.
    allowed = (_HUNDREDTH if max(cells) < 1000 else 10 * _HUNDREDTH) + average * 1e-5
    return abs(sum(cells) / len(cells) - average) <= allowed


def row_doubts(
    printed: Sequence[Printed], layout: Layout, factor: Factor | None, parts: int | None
) -> list[str]:
    # In hypercube, and in all_gather and reduce_scatter until 2020, algbw holds the bus factor.
    scale = 1.0
    if factor and factor.allows(1) and parts and parts > 1 and not layout.cputime:
        top = max(printed, key=lambda each: each.row.size_bytes)
        if not _time_agrees(top.row.size_bytes, top.row.halves[0], top.cells, 0, layout):
            scale = (parts - 1) / parts
    doubts = []
    for each in printed:
        size = each.row.size_bytes
        for half, start in zip(filter(None, each.row[3:]), layout.starts, strict=False):
            if not (layout.cputime or _time_agrees(size * scale, half, each.cells, start, layout)):
                doubts.append(
                    f"The row of {size} bytes has algbw {half.algbw:g}, which does not follow "
                    f"from its time of {half.time_us:g} us."
                )
                break
            if factor and not _bus_agrees(half, factor, each.cells, start):
                doubts.append(
                    f"The row of {size} bytes has busbw {half.busbw:g}, which does not follow "
                    f"from its algbw of {half.algbw:g} as in the other rows."
                )
                break
    return doubts


def _time_agrees(size: float, half: Half, cells: list[str], start: int, layout: Layout) -> bool:
    time, algbw = half.time_us, half.algbw
    if abs(size / 1000 - algbw * time) <= (_HUNDREDTH + algbw * _SLACK) * time:
        return True
    time_off = rounding(cells[start]) * (1000 if layout.milliseconds else 1)
    algbw_off = rounding(cells[start + 1]) + algbw * _SLACK
    least = max(time - time_off, 0) * (algbw - algbw_off)
    return least <= size / 1000 <= (time + time_off) * (algbw + algbw_off)


def _bus_agrees(half: Half, factor: Factor, cells: list[str], start: int) -> bool:
    low, high = half.algbw * factor.low, half.algbw * factor.high
    off = 3 * _HUNDREDTH + half.busbw * _SLACK
    if low - off <= half.busbw <= high + off:
        return True
    off += 2 * rounding(cells[start + 1]) + rounding(cells[start + 2])
    return low - off <= half.busbw <= high + off
