"""Whether a node may return to service, on evidence from after it was asked."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from shlex import quote

from canary.config.site import Config
from canary.findings.rules.measurements import partners_in
from canary.findings.rules.port_histories import PortHistories
from canary.findings.rules.waiving import describe, waiver_of
from canary.gates.rules.cell import (
    finding_objection,
    fold_blindness,
    gap_objection,
    notes_on,
    obstacle_objection,
)
from canary.gates.rules.evidence import Evidence
from canary.gates.survey import survey
from canary.gpu_health import xids
from canary.model.decisions import Decision, Gate, Objection
from canary.model.findings import VOIDS_EVIDENCE, Event, EventKind, Finding, Kind, Origin
from canary.model.jobs import Request
from canary.model.nodes import UNFIT, Node
from canary.model.reasons import REASONS, Weight
from canary.model.runs import RAIL, Run, Target, Verdict
from canary.model.scope import BLAMING, RECOVERED
from canary.model.sight import SILICON
from canary.probes.kinds import KINDS, targets_of
from canary.proof.rules import follows
from canary.site import Site
from canary.store import events, findings


def targets_for_return(config: Config, node: Node) -> tuple[Target, ...]:
    pool = config.pool(node.pool)
    return targets_of(pool, node.name, [k.name for k in KINDS.values() if k.gates_return(pool)])


def lacking_proof(found: Iterable[Evidence]) -> list[Objection]:
    return fold_blindness(
        [
            gap_objection(each, f"Run `canary gate node {quote(each.target.node)}`.")
            for each in found
            if each.gap
        ]
    )


def changes(before: Node, after: Node | None) -> list[str]:
    """How the node now differs from the one that the gate was asked about."""
    if after is None:
        return ["it has left its pool"]
    differences = {
        "it was replaced": after.uid != before.uid,
        "it rebooted": bool(before.boot_id) and after.boot_id != before.boot_id,
        "its driver changed": bool(before.driver) and after.driver != before.driver,
        "it lost a GPU": after.gpus < before.gpus,
        "it was cordoned": after.cordoned and not before.cordoned,
    }
    return [words for words, differs in differences.items() if differs]


def changed_objection(name: str, what: Sequence[str]) -> Objection:
    return Objection(
        "node_changed",
        f"{name} changed while it was tested: {' and '.join(what)}.",
        f"Run `canary gate node {quote(name)}` again.",
        node=name,
    )


def decide_node(
    site: Site,
    before: Node,
    after: Node | None,
    request: Request,
    runs: Sequence[Run],
    metrics_files: Sequence[Path] = (),
) -> Decision:
    """`request` has ended, and `runs` are those made for it."""
    name = before.name
    # First, since it records the XIDs that fell during the probes.
    silicon = xids.examine(site, after or before, metrics_files)
    seen = survey(site, before.cell, {name})
    with site.store.read() as connection:
        happened = events.since_request(connection, request, VOIDS_EVIDENCE)
    reasons, notes = [], []
    for finding in seen.findings:
        if name not in finding.nodes or finding.kind not in BLAMING:
            continue
        if waiver := waiver_of(finding, seen.waivers):
            notes.append(describe(waiver))
        elif not _answered_by_the_gate(finding, seen.port_histories, request):
            # With no failure since the request, all that is missing is the passes that close it.
            reasons.append(
                replace(finding_objection(finding), closes=request.verdict is Verdict.FAIL)
            )
    if request.verdict is not Verdict.PASS:
        named = {reason.rail for reason in reasons if reason.closes} - {None}
        why = _why_not_passed(request, after or before, runs)
        reasons += [reason for reason in why if reason.rail not in named]
    elif after and after.obstacle in UNFIT:
        reasons.append(obstacle_objection(after))
    what = [*changes(before, after), *(f"there was a {event.kind} event" for event in happened)]
    if what:
        reasons.append(changed_objection(name, list(dict.fromkeys(what))))
    examiner = seen.examiner
    if metrics_files:  # The saved pages stand in for the exporter.
        others = [watch for watch in examiner.rule.watches if watch.name != SILICON]
        examiner = replace(examiner, rule=replace(examiner.rule, watches=others))
    found = [examiner.evidence(target, after or before, request) for target in request.targets]
    reasons = reasons or lacking_proof(found)
    notes += notes_on(examiner.rule, found)

    remedy = "Reset the GPU or reboot the node, then run the gate again."
    reasons += [Objection("silicon_fault", fault, remedy, True, name) for fault in silicon.faults]
    if silicon.blind:
        remedy = "Restore dcgm-exporter's metrics, or give a saved page with --metrics."
        reasons.append(Objection("silicon_unread", silicon.note, remedy, node=name))
    elif silicon.note:
        notes.append(silicon.note)
    return Decision(
        Gate.NODE,
        name,
        site.clock.now(),
        tuple(sorted(reasons, key=lambda reason: not reason.closes)),
        tuple(sorted(run.id for run in runs)),
        tuple(notes),
        tuple(sorted({run.judgement.baseline_id for run in runs if run.judgement.baseline_id})),
    )


def return_to_service(site: Site, node: Node, decision: Decision, request: Request) -> None:
    """Note that the gate opened, and close the findings that only it can answer."""
    seen, now = survey(site, node.cell, {node.name}), site.clock.now()
    event = Event(EventKind.RETURN_TO_SERVICE, now, node.name, data={"decision": decision.id})
    with site.store.write() as connection:
        events.add(connection, event)
        for finding in seen.findings:
            if finding.nodes == (node.name,) and _answered_by_the_gate(
                finding, seen.port_histories, request
            ):
                findings.close(connection, finding.id, now, RECOVERED)


def _answered_by_the_gate(
    finding: Finding, port_histories: PortHistories, request: Request
) -> bool:
    """True if this gate's own test closes it. A flapping port must pass with several partners."""
    if finding.origin is not Origin.FLAP or finding.kind is not Kind.PORT:
        return finding.origin in (Origin.JOIN, Origin.SILICON)
    record = port_histories.record(Target(request.node, RAIL, finding.rail))
    if record is None:
        return False
    passes = [
        m
        for m in record.passes
        if not m.ingested and follows(m.run, request.after_job, request.created_at)
    ]
    needed = min(record.series.passes_to_close, record.peers)
    return len(partners_in(passes, request.node)) >= needed


def _why_not_passed(request: Request, node: Node, runs: Sequence[Run]) -> Iterator[Objection]:
    failed = request.verdict is Verdict.FAIL
    codes = [code for code in request.reasons if REASONS[code].weight is not Weight.NOTE]
    for code in codes or ["deadline"]:
        if code == node.obstacle:
            yield obstacle_objection(node)
            continue
        reason = REASONS[code]
        last = {(run.probe, run.rail): run for run in runs if node.name in run.nodes}
        shown = [run for run in last.values() if code in run.judgement.reasons]
        if not shown:
            yield Objection(
                code, f"{node.name}: {reason.meaning}", reason.remedy, failed, node.name
            )
        for run in shown:
            where = f"rail {run.rail}" if run.rail else run.probe
            figure = ""
            if reason.weight is Weight.SLOW:
                judgement = run.judgement
                limit = judgement.floor if code == "below_floor" else judgement.baseline_limit
                figure = f" It gave {judgement.busbw:.1f} GB/s, and the limit is {limit:.1f}."
            message = f"{node.name}, {where}, run {run.id}: {reason.meaning}{figure}"
            yield Objection(
                code, message, reason.remedy, failed, node.name, run.probe, run.rail or None
            )
