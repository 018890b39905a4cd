"""Prunes the store: when a person asks, and by itself once a day."""

from datetime import datetime, timedelta

from canary import service_log
from canary.drift import gate as drift_gate
from canary.site import Site
from canary.store import drift, pruning, settings
from canary.store.needed import Horizon

_PRUNED_AT = "pruned_at"
_DAY = timedelta(days=1)


def prune(
    site: Site, runs_before: datetime, logs_before: datetime, *, dry_run: bool = False
) -> dict[str, int]:
    """The counts of what was removed and kept. However little is to stay, no gate opens by it."""
    config = site.config
    with site.store.read() as connection:
        cells = drift.cells_with_runs(connection)
        windows = {cell: drift_gate.window_of(site, connection, cell) for cell in cells}
    drifting = {
        cell: window.since
        for cell, window in windows.items()
        if window and window.since < runs_before and drift_gate.open_drifts(site, cell)
    }
    still_counts = max(config.gates.fresh_for, config.silicon.xid_live_for)
    events_before = min(runs_before, site.clock.now() - still_counts)
    # Runs are read from the start of a day.
    window = config.findings.window + _DAY
    horizon = Horizon(runs_before, logs_before, events_before, window, drifting)
    return pruning.prune(site.store, horizon, dry_run=dry_run)


def prune_if_due(site: Site) -> None:
    """Counts back from its last turn, so that one jump of the clock cannot take all of history."""
    now, retention = site.clock.now(), site.config.retention
    with site.store.read() as connection:
        stored = settings.get(connection, _PRUNED_AT)
    last = datetime.fromisoformat(stored) if stored else None
    if last and abs(now - last) < _DAY:
        return
    if last:
        start = min(last, now)
        service_log.info("pruned", **prune(site, start - retention.runs, start - retention.logs))
    with site.store.write() as connection:
        settings.put(connection, _PRUNED_AT, now.isoformat())
