"""Prints figures the way nccl-tests 2.17 does, and messages the way each version of NCCL does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from canary.model.table import Half, Row

USAGE = "USAGE: all_reduce_perf\n\t[-t,--nthreads <num threads>]\n\t[-g,--ngpus <gpus per thread>]"
HEADER = (
    "#",
    f"#{'out-of-place':>74}{'in-place':>31}",
    "#       size         count      type   redop    root"
    + "     time   algbw   busbw  #wrong" * 2,
    f"#        (B)    (elements){'':26}" + f"     (us)  (GB/s)  (GB/s){'':8}" * 2,
)
_FLOAT_BYTES = 4
_REMOTE_ERROR = "remote process exited or there was a network error"
# What nccl-tests says of each fault that ends a run.
FAILURES: Mapping[str, str] = {
    "retries": _REMOTE_ERROR,
    "refused": _REMOTE_ERROR,
    "unreachable": "unhandled system error",
}
_STATUSES = {"retries": (12, "RETRY_EXC_ERR"), "refused": (4, "LOC_PROT_ERR")}


@dataclass(frozen=True, slots=True)
class Options:
    """The command line, with the program's own defaults."""

    min_bytes: int = 32 << 20
    max_bytes: int = 32 << 20
    factor: int = 2
    gpus: int = 1
    warmup: int = 1
    iterations: int = 20
    check: int = 1

    @property
    def sizes(self) -> list[int]:
        sizes = [self.min_bytes]
        while sizes[-1] * self.factor <= self.max_bytes:
            sizes.append(sizes[-1] * self.factor)
        return sizes


def preamble(options: Options, hosts: Sequence[str], visible: Sequence[int], gpu: str) -> list[str]:
    """`visible` are the GPUs in use on each host, by their place on the bus."""
    return [
        "# Collective test starting: all_reduce_perf",
        f"# nThread 1 nGpus {options.gpus} minBytes {options.min_bytes} maxBytes "
        f"{options.max_bytes} step: {options.factor}(factor) warmup iters: {options.warmup} "
        f"iters: {options.iterations} agg iters: 1 validation: {options.check} graph: 0",
        "#",
        "# Using devices",
        *(
            f"#  Rank {index * len(visible) + device:2} Group  0 Pid     41 on {host:>10} "
            f"device {device:2} [0000:{slot + 1:02x}:00] {gpu}"
            for index, host in enumerate(hosts)
            for device, slot in enumerate(visible)
        ),
    ]


def release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.partition("+")[0].split("."))


def debug(lines: Sequence[str], level: str, env: Mapping[str, str]) -> Sequence[str]:
    """The lines of this level that NCCL's settings let through to the terminal."""
    asked = env.get("NCCL_DEBUG", "").upper()
    return lines if asked in (level, "INFO", "TRACE") and not env.get("NCCL_DEBUG_FILE") else ()


def settings(env: Mapping[str, str]) -> list[str]:
    """NCCL reports its variables under the subsystem ENV, which is on by default."""
    if not {"ENV", "ALL"} & set(env.get("NCCL_DEBUG_SUBSYS", "ENV").upper().split(",")):
        return []
    ours = (name for name in env if name.startswith("NCCL_") and "DEBUG" not in name)
    return [f"{name} set by environment to {env[name]}" for name in ours]


def warnings(fault: str, host: str, hca: str, version: str) -> list[str]:
    """What this version of NCCL warns of when the HCA has the fault."""
    number, messages = release(version), []
    if fault in _STATUSES:
        status, name = _STATUSES[fault]
        recent = number >= (2, 29, 7)
        shown = f"IBV_WC_{name}({status})" if recent else status
        messages = ["NET/IB: Got CQE with error (devIndex=0, wr_id=0, qp_num=1)"] * recent
        messages.append(
            f"NET/IB: Got completion from peer 192.0.2.1<4100> with status={shown} opcode=0 len=0 "
            "vendor err 129 (Recv)"
        )
    elif fault == "flap":
        event = "non-fatal async event" if number >= (2, 28, 7) else "async error event"
        messages = [f"NET/IB : {hca}:1 Got {event}: port {state}" for state in ("error", "active")]
    elif fault == "unreachable":
        error = "110" if number >= (2, 24) else "error"
        messages = [f"Call to ibv_modify_qp failed with {error} Connection timed out"]
    return [f"{host}:41:58 [0] transport/net_ib.cc:1 NCCL WARN {message}" for message in messages]


def table(rows: Sequence[Row]) -> list[str]:
    halves = [half for row in rows for half in row.halves]
    wrong = sum(bool(half.wrong) for half in halves)
    return [
        *(
            f"{row.size_bytes:12}  {row.size_bytes // _FLOAT_BYTES:12}     float     sum      -1"
            + "".join(map(_half, row.halves))
            for row in rows
        ),
        f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}",
        f"# Avg bus bandwidth    : {fmean(half.busbw for half in halves):g} ",
        "#",
        "# Collective test concluded: all_reduce_perf",
    ]


def _half(half: Half) -> str:
    wrong = "N/A" if half.wrong is None else half.wrong
    return f"  {half.time_us:7.2f}  {half.algbw:6.2f}  {half.busbw:6.2f}  {wrong:>6}"
