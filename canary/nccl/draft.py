"""Collects the parts of one run, from text or JSON, and turns them into a ParsedRun."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from canary.model.table import ParsedRun
from canary.nccl.checksums import footer_matches, row_doubts
from canary.nccl.inference import bus_factor, fits, infer, parts_of_buffer, ruled_out
from canary.nccl.info import Info, forced_algorithm
from canary.nccl.rows import RowReader
from canary.nccl.signatures import SIGNATURES, Signs, quoted

_MOST_DOUBTS = 20


class Device(NamedTuple):
    host: str | None
    group: str | None
    gpu: str


class Draft:
    def __init__(self) -> None:
        self.table = RowReader()
        self.info = Info()
        self.signs = Signs()
        self.devices: dict[int, Device] = {}  # by rank
        self.ranks_per_process = 1
        self.collective: str | None = None
        self.started = False
        self.started_at: datetime | None = None
        self.complete = False
        self.average: float | None = None
        self.bounds_stated = False
        self.wrong_line: str | None = None
        self.doubts: list[str] = []

    def finish(self) -> ParsedRun | None:
        """The run, or None if the log shows neither a run nor a failed attempt at one."""
        table = self.table
        table.abandon()
        paths = self.info.paths()
        self.signs.absorb(self.info.signs)
        # "No device found" is harmless on a host that went on to use another network.
        stranded = (path.lines.get("no_device") for path in paths.values() if not path.networks)
        sign = self.signs.failure(self.complete, next(filter(None, stranded), None))
        if not (self.started or (sign and sign.code != "killed")):
            return None
        groups = Counter(device.group for device in self.devices.values())
        ranks = self._listed_ranks()
        inferred_collective = inferred_ranks = None
        impossible: frozenset[str] = frozenset()
        doubts = list(self.doubts)
        if self.complete or len(table.unreadable) > 1:  # a run that dies may leave one partial row
            doubts += [f"The row of {size} bytes cannot be read." for size in table.unreadable]
        if table.printed and table.layout:
            factor, parts = bus_factor(table.printed), parts_of_buffer(table.printed)
            together = ranks and groups[self.devices[0].group]
            inferred_collective, inferred_ranks = infer(
                table.printed, table.layout, factor, together
            )
            if inferred_ranks and ranks and inferred_ranks > ranks:
                ranks = together = None  # Rank lines were left out at the end of the list
            doubts += row_doubts(table.printed, table.layout, factor, parts)
            if self.complete and table.layout.deviations and not self.bounds_stated:
                doubts.append("The line `Out of bounds values`, which judges the errors, is gone.")
            collective = self.collective or inferred_collective
            if not collective:
                impossible = ruled_out(together or inferred_ranks, factor, parts)
            elif not fits(collective, together or inferred_ranks, factor, parts) or (
                # On two ranks, other collectives have its figures, but not its other columns.
                collective == "all_reduce" and inferred_collective not in (None, collective)
            ):
                of_ranks = f" on {together} ranks" if together else ""
                doubts.append(f"The table is not what {collective} prints{of_ranks}.")
        hosts = [self.devices[rank].host for rank in range(ranks or 0)]
        gpus = Counter(device.gpu for device in self.devices.values() if device.gpu)
        failure = SIGNATURES[sign.code].reason if sign else None
        wrong = table.wrong or self.wrong_line is not None or failure == "wrong_values"
        return ParsedRun(
            rows=tuple(each.row for each in table.printed),
            collective=self.collective,
            inferred_collective=inferred_collective,
            ruled_out=impossible,
            ranks=ranks,
            inferred_ranks=inferred_ranks,
            hosts=tuple(dict.fromkeys(filter(None, hosts))),
            gpu=max(gpus, key=gpus.__getitem__, default=None),
            groups=max(len(groups), 1),
            started=self.started,
            complete=self.complete,
            wrong=wrong,
            avg_busbw=self.average,
            failure="wrong_values" if wrong else failure,
            failure_line=quoted(self.wrong_line or " ".join(sign.lines if sign else ())) or None,
            footer_matches_rows=(
                footer_matches(table.printed, self.average) if self.complete else None
            ),
            doubtful_rows=tuple(doubts[:_MOST_DOUBTS]),
            nccl_version=self.info.nccl_version,
            algorithm=forced_algorithm(self.info.variables.get("NCCL_ALGO", "")),
            paths=paths,
            started_at=self.started_at,
            failure_sign=sign,
            signs=self.signs.others(ended_well=self.complete and not sign),
            variables=self.info.variables,
            versions=self.info.versions,
        )

    def _listed_ranks(self) -> int | None:
        count = len(self.devices)
        whole = count and max(self.devices) == count - 1 and count % self.ranks_per_process == 0
        return count if whole else None
