"""A run as JSON, the same in every answer."""

from typing import Any

from canary.model.runs import Judgement, Run
from canary.model.table import Row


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
        "causes": [cause._asdict() for cause in judgement.causes],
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
