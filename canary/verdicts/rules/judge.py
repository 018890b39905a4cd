"""Judges one run. It passes only when nothing is in doubt and a limit was there to be met."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean

from canary.catalog.catalog import Catalog
from canary.config.base import format_size
from canary.model.baselines import Baseline
from canary.model.nodes import NodeState
from canary.model.reasons import REASONS, Weight
from canary.model.runs import (
    RAIL,
    UNKNOWN,
    Judgement,
    Run,
    RunDetail,
    SeriesKey,
    Topology,
    Verdict,
)
from canary.model.table import ParsedRun, Row
from canary.verdicts.rules.identify import Context, judged_rows, probe_of, series_key
from canary.verdicts.rules.path import PathProblem, objections

_CEILING_SLACK = 1.02  # for rounding, and for timing a few iterations on the host's clock
_CLIFF_FROM_BYTES = 1 << 20
_CLIFF_RATIO = 0.7
_SLOW_LATENCY_RATIO = 2.0
_MOST_DETAILS = 4


def judge(
    parsed: ParsedRun, context: Context, catalog: Catalog, baselines: Mapping[SeriesKey, Baseline]
) -> RunDetail:
    key = series_key(parsed, context, catalog)
    topology, measurement = Topology.parse(key.topology), context.measurement
    judged = judged_rows(parsed.rows)
    busbw = round(fmean(h.busbw for row in judged for h in row.halves), 2) if judged else None
    sizes = [row.size_bytes for row in judged]
    reference = catalog.reference(key, sizes, measurement.nics if measurement else None)
    baseline = baselines.get(key)

    against_path = objections(parsed, topology, measurement)
    # A log from elsewhere may lack the INFO lines, but what they do show counts.
    binding = [o for o in against_path if measurement or o.code != "path_unproven"]
    problems = list(_problems(parsed, context, key, catalog, binding))
    if not problems and busbw is None:
        problems.append(PathProblem("sizes_too_small"))
    if busbw and reference.ceiling and busbw > reference.ceiling * _CEILING_SLACK:
        limit = f"The ceiling of {key.sku} {key.topology} is {reference.ceiling:.1f} GB/s."
        problems.append(PathProblem("above_ceiling", limit))
    if not problems and reference.floor is None and baseline is None:
        problems.append(PathProblem("no_reference", _why_no_reference(key, catalog)))

    failures = _errors(parsed, context)
    if not problems and busbw is not None:
        if reference.floor is not None and busbw < reference.floor:
            failures.append("below_floor")
        if baseline is not None and busbw < baseline.limit:
            failures.append("below_baseline")
    verdict = Verdict.FAIL if failures else Verdict.UNKNOWN if problems else Verdict.PASS
    reasons = [*failures, *(problem.code for problem in problems)]
    if judged and not problems:
        reasons += _remarks(judged, verdict, baseline, proven=not against_path)

    probe = context.probe or probe_of(topology, context.rail)
    run = Run(
        id=0,
        at=context.at,
        source=context.source,
        probe=probe,
        rail=context.rail if measurement or probe == RAIL else "",
        cell=context.cell,
        states=context.states or tuple(NodeState(h, driver=context.driver) for h in parsed.hosts),
        key=key,
        judgement=Judgement(
            verdict,
            tuple(dict.fromkeys(reasons)),
            busbw,
            reference.floor,
            baseline.busbw if baseline else None,
            baseline.id if baseline else None,
            baseline.limit if baseline else None,
            proven=not against_path,
        ),
        nccl_version=parsed.nccl_version or "",
        image=context.image,
        job_id=context.job_id,
        wiring=measurement.wiring if measurement else None,
    )
    details = [parsed.failure_line, *(problem.detail for problem in problems)]
    notes = [*filter(None, details)][:_MOST_DETAILS] + list(_shape_notes(parsed.rows, baseline))
    command = measurement.to_json() if measurement else {}
    return RunDetail(run, parsed.rows, tuple(notes), command, problem=context.problem)


def _errors(parsed: ParsedRun, context: Context) -> list[str]:
    errors = ["wrong_values"] if parsed.wrong else []
    # When we lose a pod, its peers report a network error. That is no fault of the fabric.
    is_fallout = context.problem and REASONS[context.problem].weight is Weight.OURS
    if parsed.failure and REASONS[parsed.failure].weight is Weight.ERROR and not is_fallout:
        errors.append(parsed.failure)
    return errors


def _problems(
    parsed: ParsedRun,
    context: Context,
    key: SeriesKey,
    catalog: Catalog,
    against_path: Sequence[PathProblem],
) -> Iterator[PathProblem]:
    """Why the figure cannot be trusted, the root cause first."""
    problem, failure = context.problem, parsed.failure
    failure_weight = REASONS[failure].weight if failure else None
    # A log that names its cause explains a hang or an exit code; a lost pod explains the log.
    explained = failure and failure != "connection_closed" and problem == "hang"
    if problem and not explained:
        yield PathProblem(problem)
    if problem and REASONS[problem].weight is Weight.OURS:
        return
    if failure and failure_weight is not Weight.ERROR:
        yield PathProblem(failure)
    if (parsed.ranks or parsed.inferred_ranks) == 1:
        yield PathProblem("single_rank")
        return
    if not parsed.complete:
        yield PathProblem("incomplete")
        if parsed.hosts and not (parsed.rows or failure or context.measurement):
            yield PathProblem("hang", "The output stops before the first row, with no error.")
        # A run that died early has not printed its proof, and that says nothing more.
        yield from (o for o in against_path if o.code != "path_unproven")
        return
    yield from against_path
    if parsed.hosts and len(parsed.hosts) < len(context.states):
        named = f"{len(context.states)} nodes are named, but the log has {len(parsed.hosts)}."
        yield PathProblem("too_few_ranks", named)
    if parsed.groups > 1:
        yield PathProblem("split_groups")
    if parsed.footer_matches_rows is False:
        yield PathProblem("doubtful_table", "The rows do not average to the footer's figure.")
    for row in parsed.doubtful_rows:
        yield PathProblem("doubtful_table", row)
    in_log = catalog.sku_of(parsed.gpu or "")
    if context.measurement and in_log and in_log != key.sku and _lists_devices(catalog, key.sku):
        yield PathProblem("wrong_gpu", f"The log has {parsed.gpu}, which is {in_log}.")


def _lists_devices(catalog: Catalog, sku: str) -> bool:
    return sku in catalog.skus and bool(catalog.skus[sku].devices)


def _why_no_reference(key: SeriesKey, catalog: Catalog) -> str:
    if key.sku == UNKNOWN:
        return "The log does not name its GPU; give it with --sku."
    if key.sku not in catalog.skus:
        return f"The SKU {key.sku} is not in the catalog, which has {', '.join(catalog.skus)}."
    if key.collective == UNKNOWN:
        return "The log does not show its collective; give it with --collective."
    if "?" in key.topology:
        return "The log does not show its nodes and ranks; name the nodes with --nodes."
    if key.topology.endswith(UNKNOWN):
        return "The log does not show its fabric; give it with --fabric."
    return f"The catalog has no figure for {key.collective} on {key.sku} {key.topology}."


def _remarks(
    judged: Sequence[Row], verdict: Verdict, baseline: Baseline | None, *, proven: bool
) -> Iterator[str]:
    if verdict is Verdict.PASS and baseline is None:
        yield "no_baseline"
    if not proven:
        yield "unproven"
    if all(half.wrong is None for row in judged for half in row.halves):
        yield "values_unchecked"


def _shape_notes(rows: Sequence[Row], baseline: Baseline | None) -> Iterator[str]:
    """Small and middle sizes are too noisy for a verdict, but worth a word."""
    best = [(row.size_bytes, max(h.busbw for h in row.halves)) for row in rows if row.halves]
    for (size, busbw), (next_size, next_busbw) in pairwise(best):
        if next_size > size >= _CLIFF_FROM_BYTES and next_busbw < busbw * _CLIFF_RATIO - 0.1:
            yield (
                f"busbw falls from {busbw:.1f} GB/s at {format_size(size)} "
                f"to {next_busbw:.1f} at {format_size(next_size)}."
            )
            break
    smallest = next((row for row in rows if row.size_bytes and row.halves), None)
    if smallest is None or baseline is None or smallest.size_bytes >= _CLIFF_FROM_BYTES:
        return
    time_us = min(half.time_us for half in smallest.halves)
    for point in baseline.curve:
        if (
            point.size_bytes == smallest.size_bytes
            and time_us > point.time_us * _SLOW_LATENCY_RATIO
        ):
            yield (
                f"Latency at {format_size(point.size_bytes)} is {time_us:.0f} us; "
                f"the baseline has {point.time_us:.0f} us."
            )
