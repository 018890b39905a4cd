"""Keeps each cell's stored drift current, so that its alert is timely and its gate quick."""

from threading import Event

from canary.dispatch.job_flow import StepResult
from canary.drift.gate import open_drifts
from canary.model.runs import Source
from canary.site import Site
from canary.store import drift, jobs, newest, nights


class DriftWatcher:
    def __init__(self, site: Site, source: Source) -> None:
        self._site, self._source = site, source
        self._last_run = 0
        self._shared_inputs: list[object] | None = None
        self._changed: set[str] = set()

    def catch_up(self, stopping: Event) -> None:
        """Updates the drift of each changed cell, except one whose probes are still running."""
        with self._site.store.read() as connection:
            if nights.running(connection):
                return
            shared, last_run = drift.shared_inputs(connection), newest.revision(connection).last_run
            if shared != self._shared_inputs or last_run < self._last_run:
                self._changed.update(drift.cells_with_runs(connection))
            else:
                self._changed.update(drift.cells_measured_after(connection, self._last_run))
            self._shared_inputs, self._last_run = shared, last_run
            busy = {queued.job.cell for queued in jobs.active(connection, self._source)}
        steps = StepResult()
        for cell in sorted(self._changed - busy):
            if stopping.is_set():
                break
            with steps.isolated():
                open_drifts(self._site, cell)
                self._changed.remove(cell)
        if steps.errors:
            raise steps.errors[0]
