"""What a GPU's readings mean, in words, and when they explain a slow run."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from shlex import quote

from canary.model.findings import Finding, Kind, Origin
from canary.model.scope import BLAMING
from canary.model.silicon import IDLE_IMEX, WATCH_FAILED, Gpu

# Idling, a power cap and set clocks are how a healthy card runs, so their bits are left out.
_THROTTLES = {
    0x08: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
_COUNTED = {
    "ecc_single_bit": "single-bit ECC errors",
    "remapped_rows": "remapped rows",
    "nvlink_errors": "NVLink errors",
    "pcie_replays": "PCIe replays",
}
_REPAIRS = {
    "remap_failed": "Run field diagnostics and request an RMA",
    "clock_events": "Check the GPU's cooling and power",
}
# Their NVLinks are down unless a bridge joins them.
_PCIE_CARD = re.compile(r"PCIE|NVL\b|RTX|\bA[34]0\b", re.IGNORECASE)
SIGNALS = ("last_xid", "clock_events", "temperature", "ecc_double_bit", "remap_pending",
           "remap_failed", *_COUNTED)  # fmt: skip
# Without any one of these, a card cannot be called healthy.
DECISIVE = frozenset(
    {"last_xid", "clock_events", "ecc_double_bit", "remap_pending", "remap_failed"}
)


def name_of(gpu: Gpu) -> str:
    return f"{gpu.uuid} on {gpu.node}"


def throttling(gpu: Gpu) -> str:
    """Why the card was held back, or nothing."""
    reasons = [words for bit, words in _THROTTLES.items() if (gpu.clock_events or 0) & bit]
    heat = f" at {gpu.temperature} °C" if reasons and gpu.temperature is not None else ""
    return ", ".join(reasons) + heat


def faults_of(gpu: Gpu) -> list[str]:
    """What is wrong with the card now. XIDs are not here, since the gauge does not date them."""
    return list(_faults(gpu).values())


def _faults(gpu: Gpu) -> dict[str, str]:
    """By the reading that shows each, the gravest first."""
    faults = {}
    if gpu.remap_failed:
        faults["remap_failed"] = "row remapping has failed (run field diagnostics for an RMA)"
    if gpu.remap_pending:
        faults["remap_pending"] = "a row remapping waits for a reset"
    if count := gpu.ecc_double_bit:
        faults["ecc_double_bit"] = f"double-bit ECC errors since the last reset: {count}"
    if failed := _failed_watches(gpu):
        faults["health_watches"] = f"DCGM's health check fails ({', '.join(failed)})"
    if why := throttling(gpu):
        faults["clock_events"] = f"throttled ({why})"
    return faults


def _failed_watches(gpu: Gpu) -> list[str]:
    """Without the two that healthy nodes raise (NVIDIA/NVSentinel#1471 and #1481)."""
    harmless = [IDLE_IMEX] + ["DCGM_FR_NVLINK_DOWN"] * bool(_PCIE_CARD.search(gpu.model))
    return [
        watch
        for watch, status in (gpu.health_watches or {}).items()
        if status >= WATCH_FAILED and watch.split()[-1] not in harmless
    ]


def describe_fault(gpu: Gpu, cell: str, now: datetime) -> Finding:
    """The finding of a faulty card. Its cause is the reading that must show the repair."""
    faults = _faults(gpu)
    reading = next(iter(faults))
    repair = _REPAIRS.get(reading, "Reset the GPU or reboot")
    return Finding(
        Kind.NODE,
        Origin.SILICON,
        reading,
        cell,
        (gpu.node,),
        "",
        f"{name_of(gpu)}: {'; '.join(faults.values())}.",
        f"{repair}, then run `canary gate node {quote(gpu.node)}`.",
        now,
        gpu.uuid,
    )


def not_measured(gpu: Gpu) -> list[str]:
    return [signal for signal in SIGNALS if getattr(gpu, signal) is None]


def remarks_on(gpu: Gpu) -> list[str]:
    """What is worth a look, and no fault by itself."""
    remarks = [f"last XID {gpu.last_xid}"] if gpu.last_xid else []
    for field, words in _COUNTED.items():
        if total := getattr(gpu, field):
            rise = f" (+{gpu.growth[field]})" if field in gpu.growth else ""
            remarks.append(f"{words}: {total}{rise}")
    failed = _failed_watches(gpu)
    return remarks + [f"DCGM notes {w}" for w in gpu.health_watches or () if w not in failed]


def likely_cause(gpu: Gpu) -> str:
    return f"{name_of(gpu)} was throttled ({throttling(gpu)})"


def blame_throttling(finding: Finding, throttled_by_run: Sequence[Sequence[Gpu]]) -> Finding:
    """Name the GPUs in place of the fabric, if they were throttled in most of the runs."""
    ours = [[gpu for gpu in gpus if gpu.node in finding.nodes] for gpus in throttled_by_run]
    if 2 * sum(map(bool, ours)) <= len(ours):
        return finding
    newest = {gpu.uuid: gpu for gpus in ours for gpu in gpus}
    commonest = Counter(gpu.uuid for gpus in ours for gpu in gpus).most_common(3)
    retest = (
        f"canary gate node {quote(finding.nodes[0])}" if finding.kind in BLAMING else "canary run"
    )
    return replace(
        finding,
        likely_causes=tuple(likely_cause(newest[uuid]) for uuid, _ in commonest),
        next_step=f"Check the GPU's cooling and power before any cable, then run `{retest}`.",
    )
