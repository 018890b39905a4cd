"""Turns a change of a log ratio into a drift in GB/s and dates."""

from datetime import timedelta
from math import expm1, log

from canary.drift.rules.nights import Nights
from canary.drift.rules.shape import Change
from canary.model.drift import Drift, DriftState, Extent

_FURTHEST_FORECAST_DAYS = 3650


def describe(nights: Nights, change: Change, extent: Extent, before: float, now: float) -> Drift:
    """The change as a Drift. `before` and `now` are raw levels, with no effect subtracted."""
    limit, crossing = nights.limit, None
    if limit and change.daily and change.daily < 0 and not change.recovered:
        days = (log(limit / nights.reference) - now) / change.daily
        if days < _FURTHEST_FORECAST_DAYS:
            newest = nights.start_of(nights.count - 1)
            elapsed = nights.days[-1] - nights.days[change.first]
            crossing = newest + timedelta(days=round(max(days, -float(elapsed))))
    return Drift(
        kind=change.kind,
        extent=extent,
        cell=nights.history.cell,
        key=nights.history.key,
        since=nights.start_of(change.first),
        dated=change.dated,
        change=expm1(change.size),
        busbw_before=nights.busbw(before),
        busbw_now=nights.busbw(now),
        baseline=nights.baseline,
        limit=limit,
        state=DriftState.RECOVERED if change.recovered else DriftState.OPEN,
        daily_change=change.daily,
        crosses_limit_at=crossing,
    )
