"""Runs as JSON, CSV and tables, the same for every command that reports them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from canary.cli.output import print_csv, print_table, say
from canary.model.reasons import REASONS, Weight
from canary.model.runs import Judgement, Run, Verdict
from canary.model.table import Row

_MOST_NODES_SHOWN = 4
_MOST_RUNS_LISTED = 200
_CSV_COLUMNS = (
    *("id", "at", "source", "cell", "nodes", "probe", "rail", "sku", "topology", "collective"),
    *("dtype", "algorithm", "sizes", "busbw", "floor", "baseline", "verdict", "reasons", "proven"),
)


def judgement_json(judgement: Judgement) -> dict[str, Any]:
    limit = judgement.baseline_limit
    return {
        "verdict": judgement.verdict,
        "reasons": list(judgement.reasons),
        "busbw": judgement.busbw,
        "floor": judgement.floor,
        "baseline": judgement.baseline,
        "baseline_id": judgement.baseline_id,
        "baseline_limit": limit and round(limit, 2),
        "proven": judgement.proven,
    }


def run_json(run: Run) -> dict[str, Any]:
    return {
        "id": run.id,
        "at": run.at,
        "source": run.source,
        "cell": run.cell or None,
        "nodes": list(run.nodes),
        "probe": run.probe,
        "rail": run.rail or None,
        **run.key._asdict(),
        **judgement_json(run.judgement),
    }


def row_json(row: Row) -> dict[str, Any]:
    halves = {"out_of_place": row.out_of_place, "in_place": row.in_place}
    return {
        "size_bytes": row.size_bytes,
        "dtype": row.dtype,
        "redop": row.redop or None,
        **{name: half and half._asdict() for name, half in halves.items()},
    }


def node_list(nodes: Sequence[str]) -> str:
    if len(nodes) <= _MOST_NODES_SHOWN:
        return ",".join(nodes)
    return (
        f"{','.join(nodes[: _MOST_NODES_SHOWN - 1])} and {len(nodes) - _MOST_NODES_SHOWN + 1} more"
    )


def print_runs(runs: Sequence[Run], *, times: bool = False) -> None:
    """Columns in which every run agrees with a plain all_reduce are left out."""
    columns: dict[str, list[object]] = {
        "ID": [run.id for run in runs],
        "AT": [run.at for run in runs] if times else [],
        "NODES": [node_list(run.nodes) for run in runs],
        "COLLECTIVE": [run.key.collective for run in runs],
        "TOPOLOGY": [run.key.topology for run in runs],
        "RAIL": [run.rail for run in runs],
        "BUSBW": [run.judgement.busbw for run in runs],
        "FLOOR": [run.judgement.floor for run in runs],
        "BASELINE": [run.judgement.baseline for run in runs],
        "VERDICT": [run.verdict for run in runs],
        "REASON": [",".join(run.judgement.reasons) for run in runs],
    }
    if set(columns["COLLECTIVE"]) <= {"all_reduce"}:
        del columns["COLLECTIVE"]
    shown = {header: cells for header, cells in columns.items() if cells}
    print_table(list(shown), zip(*shown.values(), strict=True))


def print_judged(judged: Sequence[Run]) -> None:
    if len(judged) <= _MOST_RUNS_LISTED:
        listed, cut = judged, ""
    else:
        failures_first = sorted(judged, key=lambda run: run.verdict is not Verdict.FAIL)
        listed = [r for r in failures_first if r.verdict is not Verdict.PASS][:_MOST_RUNS_LISTED]
        cut = f"{len(judged) - len(listed)} more runs are not listed; see `canary runs list`."
    if listed:
        print_runs(listed)
    if cut:
        say(cut)


def tally(judged: Sequence[Run]) -> str:
    counts = Counter(run.verdict for run in judged)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict) + "."


def print_runs_csv(runs: Iterable[Run]) -> None:
    def cells(values: Mapping[str, Any]) -> list[object]:
        return [" ".join(v) if isinstance(v := values[name], list) else v for name in _CSV_COLUMNS]

    print_csv(_CSV_COLUMNS, (cells(run_json(run)) for run in runs))


def explain(codes: Iterable[str]) -> None:
    """Say once what each reason code means and what to do about it."""
    distinct = [code for code in dict.fromkeys(codes) if code in REASONS]
    if distinct:
        say()
    for code in sorted(distinct, key=lambda code: REASONS[code].weight is Weight.NOTE):
        say(f"{code}: {REASONS[code].meaning} {REASONS[code].remedy}")
