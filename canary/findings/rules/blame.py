"""When failures are too many to be chance, and when a port is proven to be their cause."""

import math
from collections.abc import Sequence
from datetime import timedelta
from statistics import median

from canary.findings.rules.measurements import Measurement, Result, partners_in
from canary.findings.rules.port_histories import JUST_BEFORE, PortHistories, Record, Series
from canary.model.baselines import MIN_TOLERANCE
from canary.probes.kinds import KINDS

# A healthy port may look this bad about once in 300,000 nights.
FALSE_ALARM = 3e-6
# The share of healthy runs that are slow by chance, and how many runs that belief is worth.
USUAL_CHANCE = 0.02
_PRIOR_RUNS = 500
# A fault repeats its figure, and congestion seldom does.
_CHANCE_OF_AGREEING = 0.05
_SLIPPED = 0.995  # of the baseline; the passes of a cell that has lost nothing lie above it
_HALF_RATE = 0.7  # of the baseline or floor; half the line rate is under it for both
# Results this close in time are taken to describe the same state of the fabric.
SAME_STATE_WINDOW = timedelta(hours=12)
# Nobody can order a retest for logs made elsewhere, so their partners' passes may be older.
_INGESTED_WINDOW = timedelta(hours=36)


class Chance:
    """How often this cell's runs fail by chance, which is when all their ends pass later."""

    def __init__(self, port_histories: PortHistories) -> None:
        self._all_series = port_histories.all_series.values()
        self._runs = dict.fromkeys(KINDS, 0)
        self._flukes: dict[str, list[Measurement]] = {probe: [] for probe in KINDS}
        for series in port_histories.all_series.values():
            self._runs[series.probe] += len(series.successes) + len(series.failures)
            self._flukes[series.probe] += [
                m
                for m in series.failures
                if not any(m in end.unexplained_failures for end in series.ends(m))
            ]

    def apart_from(self, node: str, probe: str) -> float:
        flukes = sum(node not in m.nodes for m in self._flukes[probe])
        rate = (flukes + USUAL_CHANCE * _PRIOR_RUNS) / (self._runs[probe] + _PRIOR_RUNS)
        return max(rate, USUAL_CHANCE)

    def slipped_with_the_cell(self, failures: Sequence[Measurement]) -> bool:
        """True if a small loss of the whole cell explains the failures. That is drift."""
        slight = [m for m in failures if m.run.judgement.reasons[:1] == ("below_baseline",)]
        if 2 * len(slight) <= len(failures) or any(m.corrupt for m in failures):
            return False
        newest = failures[-1]
        passes = [
            m.ratio or 0
            for series in self._all_series
            if series.probe == newest.run.probe
            for m in series.successes
            if m.at >= newest.at - SAME_STATE_WINDOW and m.run.judgement.baseline
        ]
        if not passes or (level := median(passes)) > _SLIPPED:
            return False
        return sum((m.ratio or 0) > level - MIN_TOLERANCE for m in slight) * 2 > len(failures)


def beyond_chance(failures: Sequence[Measurement], chance: float) -> bool:
    """True if congestion alone is too unlikely to explain these failures."""
    odds = chance ** len(failures)
    return odds * (_CHANCE_OF_AGREEING if _agree(failures) else 1) <= FALSE_ALARM


def _agree(failures: Sequence[Measurement]) -> bool:
    ratios = [m.ratio or 0 for m in failures if m.result is Result.SLOW]
    if not ratios:
        return True
    return len(ratios) == len(failures) and max(ratios) - min(ratios) <= MIN_TOLERANCE


def answers(success: Measurement, failure: Measurement) -> bool:
    """True if the success tested what had failed: an unjudged run says nothing of speed."""
    return success.result is Result.PASS or (
        success.result is Result.WORKS and failure.result is not Result.SLOW
    )


def was_healthy(partner: Record, failure: Measurement) -> bool:
    """True if the partner passed soon after the failure, or was known good going into it."""
    window = _INGESTED_WINDOW if failure.ingested else SAME_STATE_WINDOW
    lent = failure not in partner.results
    cleared_since = failure not in partner.unexplained_failures or partner.good
    earliest = failure.at - window if lent or failure.ingested else failure.at
    return (
        lent or cleared_since or (failure.ingested and len(partner.unexplained_failures) == 1)
    ) and any(
        earliest <= m.at <= failure.at + window and answers(m, failure) for m in partner.results
    )


def controlled(series: Series, failure: Measurement) -> bool:
    """True if others have passed since, so that the rail as a whole was not at fault."""
    earliest = failure.at - _INGESTED_WINDOW if failure.ingested else failure.at
    # Of three nodes, two cannot run while the third is tested; their run just before must do.
    if len(series.records) == 3 and any(failure in end.ignored for end in series.ends(failure)):
        earliest -= JUST_BEFORE
    for measurement in reversed(series.successes):
        if measurement.at < earliest:
            break
        if answers(measurement, failure):
            return True
    return False


def confirmed(record: Record, chance: Chance) -> bool:
    """True if its failures are beyond chance, and two good partners show them to be its own."""
    failures, series = record.unexplained_failures, record.series
    if chance.slipped_with_the_cell(failures):
        return False
    if series.alone:
        if any(m.corrupt for m in record.failures) and not record.cleared:
            return True
        # A hang on every node is more likely our image than their hardware.
        if not series.successes and all(m.result is Result.SUSPECT for m in failures):
            return False
        return len(failures) > 1 and beyond_chance(
            failures, chance.apart_from(record.node, series.probe)
        )
    if len(failures) < 2 or not controlled(series, failures[0]):
        return False
    pairs = {frozenset(m.nodes) for m in failures if _with_good_partners(record, m)}
    if len(pairs) < 2:
        return False
    # Three nodes can offer no third partner.
    if record.results == failures and all(map(_is_severe, failures)) and record.peers == 2:
        return True
    # Once it has passed, a new failure may have a new cause, such as its partner's leaf.
    own = [
        m
        for m in failures
        if _with_good_partners(record, m) or not passed_between(record, [failures[0], m])
    ]
    return beyond_chance(own, chance.apart_from(record.node, series.probe))


def _with_good_partners(record: Record, failure: Measurement) -> bool:
    return all(end is record or was_healthy(end, failure) for end in record.series.ends(failure))


def _is_severe(measurement: Measurement) -> bool:
    return measurement.result is not Result.SLOW or (measurement.ratio or 0) < _HALF_RATE


def intermittent(record: Record, chance: Chance, *, relapse: bool) -> bool:
    """True if it fails clearly more often than the cell does, and not with one partner alone."""
    failures = [m for m in record.failures if _with_good_partners(record, m)]
    if len(failures) < 3 or record.cleared:
        return False
    if chance.slipped_with_the_cell(failures):
        return False
    alone = record.series.alone
    if not alone and len({frozenset(m.nodes) for m in failures}) < 2:
        return False
    # Failures in one unbroken stretch are a case for `confirmed`, which asks for good partners.
    if not passed_between(record, failures):
        return False
    rate = chance.apart_from(record.node, record.series.probe)
    return relapse or _binomial_tail(len(failures), len(record.results), rate) <= FALSE_ALARM


def passed_between(record: Record, failures: Sequence[Measurement]) -> bool:
    span = record.results[record.results.index(failures[0]) : record.results.index(failures[-1])]
    return any(not m.failed for m in span)


def _binomial_tail(k: int, n: int, p: float) -> float:
    log_n = math.lgamma(n + 1)
    return sum(
        math.exp(
            log_n
            - math.lgamma(i + 1)
            - math.lgamma(n - i + 1)
            + i * math.log(p)
            + (n - i) * math.log1p(-p)
        )
        for i in range(k, n + 1)
    )


def route_failures(route: Sequence[Measurement], passes_to_close: int) -> list[Measurement]:
    """The failures of a group of nodes that the same group has not passed since."""
    failures: list[Measurement] = []
    passes = 0
    for measurement in route:
        passes = 0 if measurement.failed else passes + 1
        if measurement.failed:
            failures.append(measurement)
        else:
            failures = [
                failure
                for failure in failures
                if (failure.corrupt and passes < passes_to_close)
                or not _repeats(measurement, failure)
            ]
    return failures


def _repeats(success: Measurement, failure: Measurement) -> bool:
    same = success.run.probe == failure.run.probe and (
        success.run.key.collective == failure.run.key.collective
    )
    return answers(success, failure) and (same or not success.ingested)


def ends_work_elsewhere(port_histories: PortHistories, failures: Sequence[Measurement]) -> bool:
    """True if each end has done clearly better with another partner, so the route is at fault."""
    first = failures[0]
    group = set(first.nodes)
    earliest = first.at - _INGESTED_WINDOW if first.ingested else first.at
    slow = [m.ratio or 0 for m in failures if m.result is Result.SLOW]
    better = min(slow) + MIN_TOLERANCE if slow else 0
    return all(
        any(
            m.at >= earliest
            and answers(m, first)
            and (first.corrupt or partners_in([m], node) - group)
            and (not slow or (m.ratio or 0) >= better)
            for m in end.results
        )
        for node in first.nodes
        for end in [port_histories.all_series[first.run.probe, first.run.rail].records[node]]
    )


def bad_route(
    port_histories: PortHistories, failures: Sequence[Measurement], chance: Chance
) -> bool:
    """True if the route is at fault. Wrong values, or two errors or hangs, are never chance."""
    first = failures[0]
    repeated = (
        any(m.corrupt for m in failures)
        or sum(m.result is not Result.SLOW for m in failures) > 1
        or (
            len(failures) > 2
            and beyond_chance(failures, chance.apart_from(first.nodes[0], first.run.probe))
        )
    )
    return repeated and ends_work_elsewhere(port_histories, failures)
