"""The reviewers' views, and the triggers that keep a baseline from being changed.

A later migration that alters a table under a view must drop the view and make it again.
"""

from alembic import op

revision = "0002"
down_revision = "0001"

_FIXED = (
    "id, series_id, version, busbw, spread, tolerance, curve, node_count, created_at, origin, notes"
)
_FORBIDDEN = {
    "baselines_are_immutable": f"UPDATE OF {_FIXED} ON baselines",
    "baselines_are_kept": "DELETE ON baselines",
    "baseline_changes_are_immutable": "UPDATE ON baseline_changes",
    "baseline_changes_are_kept": "DELETE ON baseline_changes",
}
_REFUSAL = "a baseline and its history cannot be changed; approve another version"
_KEY = "s.sku, s.topology, s.collective, s.dtype, s.algorithm, s.sizes"
_CELLS = (
    ("size_bytes", "bigint"),
    *(
        (f"{half}_{name}", "double precision")
        for half in ("out_of_place", "in_place")
        for name in ("time_us", "algbw", "busbw", "wrong")
    ),
)


def upgrade() -> None:
    sqlite = op.get_bind().dialect.name == "sqlite"
    for name, query in _views(sqlite).items():
        op.execute(f"CREATE VIEW {name} AS {query}")
    if sqlite:
        action = f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
    else:
        op.execute(
            "CREATE FUNCTION refuse_baseline_change() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION '{_REFUSAL}'; END $$"
        )
        action = "EXECUTE FUNCTION refuse_baseline_change()"
    for name, event in _FORBIDDEN.items():
        op.execute(f"CREATE TRIGGER {name} BEFORE {event} FOR EACH ROW {action}")


def _views(sqlite: bool) -> dict[str, str]:
    def elements(array: str) -> str:
        if sqlite:
            return f"json_each({array}) AS e"
        return f"json_array_elements({array}) WITH ORDINALITY AS e(value, key)"

    def item(index: int, kind: str) -> str:
        if sqlite:
            return f"json_extract(e.value, '$[{index}]')"
        return f"CAST(e.value ->> {index} AS {kind})"

    def joined(array: str) -> str:
        if sqlite:
            return f"(SELECT group_concat(value, ',') FROM json_each({array}))"
        return f"(SELECT string_agg(value, ',') FROM json_array_elements_text({array}))"

    join = "group_concat" if sqlite else "string_agg"
    position = "e.key" if sqlite else "(e.key - 1)"
    # Type and op are stored only where they change, so a row has those of the last that names them.
    named = "json_array_length(e.value) > 9"
    inherited = "OVER (PARTITION BY run_id, at, sku, topology, collective, verdict, sweep)"
    return {
        "review_runs": f"""
            SELECT r.id AS run_id, r.at, r.source, r.cell, r.probe, r.rail,
                (SELECT {join}(name, ',') FROM (
                    SELECT n.name FROM run_nodes m JOIN node_states n ON n.id = m.state_id
                    WHERE m.run_id = r.id ORDER BY m.position) AS members) AS nodes,
                {_KEY}, r.verdict, r.reasons, r.busbw, r.floor, r.baseline, r.baseline_limit,
                r.baseline_id, r.proven, u.nccl_version, u.image, l.name AS log_name
            FROM runs r JOIN series s ON s.id = r.series_id JOIN setups u ON u.id = r.setup_id
            LEFT JOIN logs l ON l.id = r.log_id""",
        "review_run_nodes": """
            SELECT r.id AS run_id, r.at, n.name AS node, r.cell, n.leaf, r.probe, r.rail, s.sku,
                s.topology, s.collective, r.verdict, r.reasons, r.busbw, r.floor, r.baseline,
                n.driver, n.kernel, n.uid, n.boot_id
            FROM run_nodes m JOIN runs r ON r.id = m.run_id JOIN series s ON s.id = r.series_id
            JOIN node_states n ON n.id = m.state_id""",
        "review_sizes": f"""
            SELECT run_id, at, sku, topology, collective, verdict, position,
                max(dtype) {inherited} AS dtype, max(redop) {inherited} AS redop,
                {", ".join(name for name, _ in _CELLS)}
            FROM (
                SELECT r.id AS run_id, r.at, s.sku, s.topology, s.collective, r.verdict,
                    {position} AS position, {item(9, "text")} AS dtype, {item(10, "text")} AS redop,
                    sum(CASE WHEN {named} THEN 1 ELSE 0 END) OVER (
                        PARTITION BY r.id, r.at, s.sku, s.topology, s.collective, r.verdict
                        ORDER BY e.key) AS sweep,
                    {", ".join(f"{item(i, kind)} AS {n}" for i, (n, kind) in enumerate(_CELLS))}
                FROM runs r JOIN series s ON s.id = r.series_id CROSS JOIN {elements("r.sizes")}
            ) AS cells""",
        "review_past_verdicts": """
            SELECT run_id, replaced_at, verdict, reasons, busbw, floor, baseline, baseline_limit,
                baseline_id
            FROM past_verdicts""",
        "review_baselines": f"""
            SELECT b.id AS baseline_id, b.created_at, b.state, {_KEY}, b.version, b.busbw, b.spread,
                b.tolerance, b.busbw * (1 - b.tolerance) AS baseline_limit, b.node_count, b.origin,
                b.approved_at, b.approved_by, b.approved_reason
            FROM baselines b JOIN series s ON s.id = b.series_id""",
        "review_baseline_sizes": f"""
            SELECT b.id AS baseline_id, b.created_at, {item(0, "bigint")} AS size_bytes,
                {item(1, "double precision")} AS busbw, {item(2, "double precision")} AS spread,
                {item(3, "double precision")} AS time_us
            FROM baselines b CROSS JOIN {elements("b.curve")}""",
        "review_baseline_changes": """
            SELECT baseline_id, at, state, changed_by, reason FROM baseline_changes""",
        "review_decisions": """
            SELECT d.id AS decision_id, d.at, d.gate, d.subject, d.decision,
                CAST(d.reasons AS text) AS reasons,
                (SELECT count(*) FROM decision_runs e WHERE e.decision_id = d.id) AS evidence_runs
            FROM decisions d""",
        "review_decision_runs": """
            SELECT d.id AS decision_id, d.at, e.run_id
            FROM decisions d JOIN decision_runs e ON e.decision_id = d.id""",
        "review_findings": f"""
            SELECT f.id AS finding_id, f.opened_at, f.closed_at, f.kind, f.origin, f.cause, f.cell,
                f.rail, {joined("f.nodes")} AS nodes, f.summary, f.next_step, f.closed_why,
                {joined("f.evidence")} AS evidence
            FROM findings f""",
    }
