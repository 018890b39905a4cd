"""Synthetic logs in each generation of the nccl-tests table. No GPU measured any of them."""

from dataclasses import dataclass
from statistics import fmean

GIB = 1 << 30
DIVIDED = ("all_gather", "reduce_scatter", "alltoall", "hypercube")
_OP = {"all_reduce": "sum", "reduce_scatter": "sum", "reduce": "sum", "sendrecv": "sum"}


@dataclass(frozen=True)
class Log:
    busbw: float = 478.0  # on the plateau
    hosts: tuple = ("node01",)
    gpus: int = 8
    gpu: str = "NVIDIA H100 80GB HBM3"
    collective: str = "all_reduce"
    sizes: tuple = (GIB, 2 * GIB, 4 * GIB, 8 * GIB)
    generation: int = 4
    latency_us: float = 0.0
    checked: bool = True
    wrong: int = 0  # in the first row
    named: bool = True
    per_iteration: bool = False
    timestamps: bool = False

    @property
    def ranks(self):
        return len(self.hosts) * self.gpus

    def text(self):
        return "\n".join([*self.preamble(), *self.header(), *self.rows(), *self.footer(), ""])

    def preamble(self):
        lines = [f"# Collective test starting: {self.collective}_perf"] * self._names_itself()
        lines += [
            f"{'# ' * (self.generation > 1)}nThread 1 nGpus 1 minBytes {self.sizes[0]} maxBytes "
            f"{self.sizes[-1]} step: 2(factor) warmup iters: 5 iters: 20 validation: 1",
            "# Using devices",
        ]
        process = {1: "", 2: "Pid 77 "}.get(self.generation, "Group  0 Pid 77 ")
        for rank in range(self.ranks):
            host, device = self.hosts[rank // self.gpus], rank % self.gpus
            lines.append(f"#  Rank {rank:2} {process}on {host} device {device} [0x05] {self.gpu}")
        return lines

    def header(self):
        check = {1: "res", 2: "error"}.get(self.generation, "#wrong")
        half = f"time algbw busbw {check}" + " i_min i_max i_p99 i_cv%" * self.per_iteration
        op, root = self._op_and_root()
        names = ["bytes N type" if self.generation == 1 else "size count type"]
        names += ["op" if self.generation == 1 else "redop"] * (op is not None)
        names += ["root"] * (root is not None) + [half, half] + ["timestamp"] * self.timestamps
        units = ["#  (B)  (elements)  (us)  (GB/s)  (GB/s)  (us)  (GB/s)  (GB/s)"]
        lines = ["#", "#       out-of-place       in-place", "#   " + "  ".join(names)]
        return lines + units * (self.generation > 1)

    def pieces(self):
        """Of each row, as it is written: the leading columns, then each half."""
        op, root = self._op_and_root()
        for index, size in enumerate(self.sizes):
            count = size // 4 // self._parts()
            lead = f"{self.size_of(size):12}  {count:12}  {'float':>8}"
            lead += "".join(f"  {cell:>6}" for cell in (op, root) if cell is not None)
            halves = [self._half(size, index, in_place) for in_place in (False, True)]
            yield lead, halves[0], halves[1] + "  2026-03-04 10:11:12" * self.timestamps

    def rows(self):
        return ["".join(pieces) for pieces in self.pieces()]

    def footer(self):
        average = fmean(self.figures(size)[2] for size in self.sizes)
        mark = "#" if self.generation > 1 else ""
        return [
            f"{mark} Out of bounds values : {'1 FAILED' if self.wrong else '0 OK'}",
            f"{mark} Avg bus bandwidth    : {average:g} ",
            *[f"# Collective test concluded: {self.collective}_perf"] * self._names_itself(),
        ]

    def size_of(self, asked):
        return asked // 4 // self._parts() * 4 * self._parts()

    def figures(self, asked):
        share = (self.ranks - 1) / self.ranks
        factor = {"all_reduce": 2 * share}.get(self.collective, share if self._parts() > 1 else 1)
        moved = self.size_of(asked) * factor / 1000
        time_us = self.latency_us + moved / self.busbw
        busbw = moved / time_us
        return time_us, busbw if self.collective == "hypercube" else busbw / factor, busbw

    def _names_itself(self):
        return self.named and self.generation == 4

    def _parts(self):
        return self.ranks if self.collective in DIVIDED else 1

    def _op_and_root(self):
        rooted = self.collective in ("broadcast", "reduce")
        if self.generation > 2:
            op = "" if self.collective == "hypercube" else _OP.get(self.collective, "none")
            return op, 0 if rooted else -1
        op = {**_OP, "sendrecv": None, "alltoall": ""}.get(self.collective)
        return op, 0 if rooted else None

    def _half(self, size, index, in_place):
        time_us, algbw, busbw = self.figures(size)
        if self.generation == 4:
            cells = [_squeezed(time_us, 7), _squeezed(algbw, 6), _squeezed(busbw, 6)]
        else:
            decimals = 2 if time_us < 100 else 1 if time_us < 10_000 else 0
            time = f"{time_us / 1000:.3f}" if self.generation == 1 else f"{time_us:.{decimals}f}"
            cells = [time, f"{algbw:.2f}", f"{busbw:.2f}"]
        never_checked = in_place and self.collective in ("alltoall", "sendrecv")
        if not self.checked or (never_checked and self.generation > 2):
            cells.append("N/A")
        else:
            wrong = self.wrong if index == 0 and not in_place else 0
            cells.append(f"{wrong:g}" if self.generation > 2 else "2e-07")
        cells += [cells[0]] * 3 * self.per_iteration + ["0.31"] * self.per_iteration
        return "".join(f"  {cell:>6}" for cell in cells)


def _squeezed(value, width):
    forms = [f"{value:.{decimals}f}" for decimals in (2, 1, 0)] + [f"{value:.{width - 6}e}"]
    return next(form for form in forms if len(form) <= width)
