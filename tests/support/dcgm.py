"""Made-up readings, in the form in which dcgm-exporter prints them."""

DEV, PROF = "DCGM_FI_DEV_", "DCGM_FI_PROF_"
HEALTHY = {
    "GPU_TEMP": 41,
    "CLOCKS_EVENT_REASONS": 0x1,
    "ECC_SBE_VOL_TOTAL": 0,
    "ECC_DBE_VOL_TOTAL": 0,
    "CORRECTABLE_REMAPPED_ROWS": 0,
    "ROW_REMAP_PENDING": 0,
    "ROW_REMAP_FAILURE": 0,
    "NVLINK_REPLAY_ERROR_COUNT_TOTAL": 0,
    "PCIE_REPLAY_COUNTER": 0,
    "FB_USED": 0,
}
_COUNTERS = ("_TOTAL", "_ROWS", "_COUNTER")


def uuid_of(node, index):
    return f"GPU-{node}-{index}"


def card(node, index, *, xid=0, count=0, host="Hostname", labels=None, **values):
    """One card's samples, as (metric, labels, value). None switches a metric off.

    `xid` is the gauge, and `count` is how often that XID fell within the exporter's window.
    """
    labels = {
        "gpu": index,
        "UUID": uuid_of(node, index),
        "pci_bus_id": f"00000000:{index + 1:02X}:00.0",
        "modelName": "NVIDIA H100 80GB HBM3",
        host: node,
        **(labels or {}),
    }
    samples = [
        ((PROF if name.endswith(("_ACTIVE", "_BYTES")) else DEV) + name, labels, value)
        for name, value in (HEALTHY | values).items()
    ]
    samples.append((DEV + "XID_ERRORS", labels | {"err_code": xid}, xid))
    samples.append(("DCGM_EXP_XID_ERRORS_COUNT", labels | ({"xid": xid} if count else {}), count))
    return [sample for sample in samples if sample[2] is not None]


def node_cards(node, changed=None, **values):
    """Eight cards. `changed` gives some of them, by index, values of their own."""
    changed = changed or {}
    return [s for index in range(8) for s in card(node, index, **values | changed.get(index, {}))]


def page(*groups):
    lines, typed = [], set()
    for metric, labels, value in sorted((s for group in groups for s in group), key=lambda s: s[0]):
        if metric not in typed:
            typed.add(metric)
            lines.append(f"# TYPE {metric} {'counter' if metric.endswith(_COUNTERS) else 'gauge'}")
        lines.append(f"{_series(metric, labels)} {value}")
    return "\n".join(lines) + "\n"


def history(scrapes):
    """For `prometheus_server`, from (time, samples) pairs."""
    rows = [
        (_series(metric, labels), at.timestamp(), value)
        for at, samples in scrapes
        for metric, labels, value in samples
    ]
    return "\n".join(f"{series} {value} {at}" for series, at, value in sorted(rows))


def _series(metric, labels):
    pairs = ",".join(f'{name}="{value}"' for name, value in labels.items())
    return f"{metric}{{{pairs}}}"
