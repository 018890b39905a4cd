"""What the numbers of a table show of its collective and its rank count."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from canary.nccl.rows import ELEMENT_BYTES, Layout, Printed

# Longer names first, since `reduce` is part of two others.
COLLECTIVES = (
    "reduce_scatter", "all_reduce", "all_gather", "alltoallv", "alltoall", "broadcast",
    "hypercube", "sendrecv", "scatter", "gather", "reduce",
)  # fmt: skip
_BY_LETTERS = {name.replace("_", ""): name for name in COLLECTIVES}
_DIVIDED = {"reduce_scatter", "all_gather", "alltoall", "hypercube", "scatter", "gather"}


class Factor(NamedTuple):
    """The range of busbw/algbw that rounding allows."""

    low: float
    high: float

    def allows(self, value: float) -> bool:
        return self.low <= value <= self.high


def collective_named(name: str) -> str | None:
    """The collective in a binary's name, or in a spelling such as `AllReduce`."""
    letters = re.sub("[^a-z]", "", name.rpartition("/")[2].lower())
    return next((known for key, known in _BY_LETTERS.items() if key in letters), None)


def rounding(cell: str) -> float:
    """Half a unit in the last printed place."""
    digits, _, exponent = cell.partition("e")
    return 0.5 * 10.0 ** (min(int(exponent or 0), 30) - len(digits.partition(".")[2]))


def bus_factor(printed: Sequence[Printed]) -> Factor | None:
    """busbw/algbw of the three fastest rows, which are the most exact and outvote a bad one."""
    fastest = sorted(printed, key=lambda each: (each.row[3] or each.row.halves[0]).algbw)[-3:]
    factors = []
    for each in fastest:
        half = each.row.halves[0]
        if half.algbw >= 0.05:
            algbw, busbw = rounding(each.cells[1]) * 1.01, rounding(each.cells[2]) * 1.01
            high = (half.busbw + busbw) / max(half.algbw - algbw, 1e-9)
            factors.append(Factor((half.busbw - busbw) / (half.algbw + algbw), high))
    if not factors:
        return None
    middle = sorted(factors, key=sum)[len(factors) // 2]
    agreeing = [each for each in factors if each.low <= middle.high and middle.low <= each.high]
    low, high = max(each.low for each in agreeing), min(each.high for each in agreeing)
    return Factor(low, high) if low <= high else middle


def parts_of_buffer(printed: Sequence[Printed]) -> int | None:
    """The size divided by the count: the ranks if the collective splits its buffer, else 1."""
    top = max(printed, key=lambda each: each.row.size_bytes)
    part = top.elements * ELEMENT_BYTES.get(top.row.dtype, 0)
    return top.row.size_bytes // part if part and top.row.size_bytes % part == 0 else None


def infer(
    printed: Sequence[Printed], layout: Layout, factor: Factor | None, ranks: int | None
) -> tuple[str | None, int | None]:
    """The collective and the rank count, each only where no other would print these rows."""
    parts = parts_of_buffer(printed)
    if not parts:
        return None, None
    if factor and factor.high < 0.4 and not any(h.busbw for p in printed for h in p.row.halves):
        return None, 1
    top = printed[-1]
    reduces = top.row.redop not in ("", "none")
    rooted = top.root is not None and top.root >= 0
    checked = [half.wrong is not None for half in top.row.halves]
    if parts > 1:
        return _dividing_collective(reduces, rooted, checked, layout, factor), parts
    if factor is None:
        return None, None
    if factor.low > 1 and reduces and not rooted:
        return "all_reduce", _all_reduce_ranks(printed, layout, factor)
    if not factor.allows(1) or factor.high > 1.3:
        return None, None
    if rooted:
        return "reduce" if reduces else "broadcast", None
    if not reduces or checked == [True, False] or (layout.has_root and (ranks or 0) > 2):
        return "sendrecv", None
    # Unchecked, two ranks of all_reduce print just what sendrecv does.
    if checked == [True, True] or not layout.has_root:
        return "all_reduce", 2
    return None, None


def fits(collective: str, ranks: int | None, factor: Factor | None, parts: int | None) -> bool:
    """Whether that collective, on that many ranks, can have printed such a table."""
    if ranks == 1 or collective == "alltoallv":
        return True
    if collective in _DIVIDED:
        ranks = ranks or parts
        if not factor or not ranks:
            return True
        return factor.allows((ranks - 1) / ranks) or (factor.allows(1) and parts != 1)
    if parts and parts > 1:
        return False
    if factor is None:
        return True
    if collective != "all_reduce":
        return factor.allows(1)
    return factor.allows(2 * (ranks - 1) / ranks) if ranks else factor.high >= 1 and factor.low < 2


def ruled_out(ranks: int | None, factor: Factor | None, parts: int | None) -> frozenset[str]:
    return frozenset(name for name in COLLECTIVES if not fits(name, ranks, factor, parts))


def _dividing_collective(
    reduces: bool, rooted: bool, checked: list[bool], layout: Layout, factor: Factor | None
) -> str | None:
    if rooted:
        return None  # gather and scatter look alike
    if reduces:
        return "reduce_scatter"
    if not layout.has_root:
        return "alltoall" if layout.has_redop else "all_gather"
    if checked == [True, False]:
        return "alltoall"
    if checked == [True, True] and factor:
        return "hypercube" if factor.allows(1) else "all_gather"
    return None


def _all_reduce_ranks(printed: Sequence[Printed], layout: Layout, factor: Factor) -> int | None:
    if factor.high >= 1.999:
        return None
    counts = range(math.ceil(2 / (2 - factor.low)), math.floor(2 / (2 - factor.high)) + 1)
    if len(counts) == 1:
        return counts[0]
    if layout.cputime or layout.milliseconds:
        return None
    # A slow run's time has more digits than its algbw.
    possible = [count for count in counts if all(_prints(each, count) for each in printed[-5:])]
    return possible[0] if len(possible) == 1 else None


def _prints(printed: Printed, ranks: int) -> bool:
    half, moved = printed.row.halves[0], printed.row.size_bytes / 1000 * 2 * (ranks - 1) / ranks
    time_off, busbw_off = rounding(printed.cells[0]), rounding(printed.cells[2])
    least = (half.time_us - time_off) * (half.busbw - busbw_off)
    return least <= moved <= (half.time_us + time_off) * (half.busbw + busbw_off)
