"""Judges runs with what only the store knows: the baselines, their runs, and a node's peers."""

from dataclasses import replace

from canary.model.runs import RunDetail, Verdict
from canary.model.table import ParsedRun
from canary.nccl.parse import parse_text
from canary.site import Site
from canary.store import baselines, logs, runs
from canary.store.runs import RunFilter
from canary.verdicts.rules.causes import cause
from canary.verdicts.rules.changes import Setup, differences, setup_of
from canary.verdicts.rules.identify import Context
from canary.verdicts.rules.judge import judge

_RUNS_COMPARED = 12
_PEERS_RUNS = 200
_NVLS = "NCCL_NVLS_ENABLE"


class Judge:
    """For one batch of runs: it reads the baselines once."""

    def __init__(self, site: Site) -> None:
        self._site, self.pools = site, site.config.pools
        self._setups: dict[int, list[Setup]] = {}
        with site.store.read() as connection:
            self._baselines = baselines.in_force(connection)

    def __call__(self, parsed: ParsedRun, context: Context) -> RunDetail:
        detail = judge(parsed, context, self._site.catalog, self._baselines)
        run, judgement = detail.run, detail.run.judgement
        meant = context.measurement
        ran_as_ring = meant and meant.algorithm != run.key.algorithm and _NVLS not in meant.env
        if ran_as_ring and run.verdict is Verdict.PASS and (peer := self._peer_with_nvls(detail)):
            context = replace(context, peer_with_nvls=peer)
            return judge(parsed, context, self._site.catalog, self._baselines)
        if judgement.baseline_id and "below_baseline" in judgement.reasons:
            now = setup_of(run, parsed, detail.command.get("env", {}))
            if changed := differences(now, self._setups_of(judgement.baseline_id)):
                causes = (*judgement.causes, cause("changed", "\n".join(changed)))
                run = run._replace(judgement=replace(judgement, causes=causes))
        return replace(detail, run=run)

    def _peer_with_nvls(self, detail: RunDetail) -> str:
        """Another node of the cell that lately passed the same probe with NVLS, or nothing."""
        run = detail.run
        since = run.at - self._site.config.gates.fresh_for
        alike = RunFilter(run.cell, sku=run.key.sku, probe=run.probe, since=since)
        with self._site.store.read() as connection:
            newest = {other.nodes: other for other in runs.search(connection, alike, _PEERS_RUNS)}
        with_nvls = run.key._replace(algorithm="auto")
        peers = (
            other.nodes[0]
            for other in newest.values()
            if (other.key, other.verdict) == (with_nvls, Verdict.PASS)
            and other.nodes not in ((), run.nodes)
        )
        return next(peers, "")

    def _setups_of(self, baseline_id: int) -> list[Setup]:
        """Of some of the baseline's runs, spread over all. Pruning keeps their logs."""
        if baseline_id not in self._setups:
            self._setups[baseline_id] = found = []
            with self._site.store.read() as connection:
                ids = baselines.evidence(connection, baseline_id)
                for each in runs.details(connection, ids[:: len(ids) // _RUNS_COMPARED + 1]):
                    in_log = parse_text(logs.text_of(connection, each.log_id) or "")
                    parsed = next(iter(in_log[each.log_position :]), ParsedRun())
                    found.append(setup_of(each.run, parsed, each.command.get("env", {})))
        return self._setups[baseline_id]
