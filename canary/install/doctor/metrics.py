"""Checks that Prometheus has the series in use, since a missing one looks like no fault."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from canary.config.site import Config
from canary.install.doctor.checks import Check
from canary.install.source import find, read_folder
from canary.model.nodes import Node
from canary.telemetry.dcgm import OLD_NAMES, PRESENT, XID, XID_COUNT, Scraped, Window
from canary.telemetry.flaps import read_links, why_unseen
from canary.telemetry.gpu_health import CLOCK_COUNT, CLOCK_EVENTS, METRICS
from canary.telemetry.prometheus import PrometheusClient
from canary.wording import some_of

_DCGM_REMEDY = (
    "Load manifests/monitoring/dcgm/counters.csv into dcgm-exporter, and check that Prometheus "
    "scrapes it."
)


def check_metrics(config: Config, nodes: Sequence[Node], now: datetime) -> Iterator[Check]:
    if config.prometheus is None:
        detail = "None is configured, so link flaps and GPU health go unseen."
        yield Check("prometheus", "skipped", detail, "Set `prometheus.url` to see them.")
        return
    with PrometheusClient(config.prometheus) as client:
        client.query("vector(1)")
        yield Check("prometheus", "pass", f"{client.url} answers queries.")
        yield from _link_counters(client, config, nodes, now)
        yield _dcgm(client, now)


def _link_counters(
    client: PrometheusClient, config: Config, nodes: Sequence[Node], now: datetime
) -> Iterator[Check]:
    # A node that is down has no exporter either.
    ready = [node for node in nodes if node.obstacle != "not_ready"]
    reading = read_links(client, config, ready, now, timedelta(minutes=1))
    for pool in config.pools:
        members = [node for node in ready if node.pool == pool.name]
        if not (pool.has_network and members):
            continue
        if pool.finds_rails and not any(node.devices for node in members):
            detail = "No probe has found the rails' HCAs yet. Check again after `canary run`."
            yield Check("flap_metrics", "skipped", detail, pool=pool.name)
        elif unseen := [node.name for node in reading.unseen if node.pool == pool.name]:
            detail = f"Link flaps would go unseen on {some_of(unseen)}."
            if reading.warnings:
                remedy = f"Prometheus warned: {reading.warnings[0]}. Check again."
                yield Check("flap_metrics", "unknown", detail, remedy, pool.name)
            else:
                yield Check("flap_metrics", "fail", detail, why_unseen(pool), pool.name)
        else:
            detail = f"All {len(members)} ready nodes have their link counters."
            yield Check("flap_metrics", "pass", detail, pool=pool.name)


def _dcgm(client: PrometheusClient, now: datetime) -> Check:
    """Fails if DCGM lacks a metric, whose alert could never fire. Skipped with no DCGM."""
    dcgm, window = Scraped(client), Window(now - PRESENT, now)
    found = {metric for metric in METRICS if dcgm.cards(window, [metric])}
    if not found:
        detail = "Prometheus has nothing from dcgm-exporter, so GPU health goes unseen."
        return Check("dcgm_metrics", "skipped", detail, _DCGM_REMEDY)
    if lacking := _lacking(found):
        names = "; ".join(f"{name}, for {', '.join(alerts)}" for name, alerts in lacking.items())
        return Check("dcgm_metrics", "fail", f"dcgm-exporter lacks {names}.", _DCGM_REMEDY)
    return Check("dcgm_metrics", "pass", "Every metric that an alert rule uses exists.")


def _lacking(present: set[str]) -> dict[str, list[str]]:
    """Each metric that a shipped alert uses and that is not present, with those alerts."""
    if XID_COUNT in present:  # the gauge may have no series until the first XID
        present.add(XID)
    if present.intersection(CLOCK_EVENTS):  # an older exporter's gauge serves as well
        present.add(CLOCK_COUNT)
    present |= {*CLOCK_EVENTS, *OLD_NAMES}
    groups = find(read_folder("monitoring/dcgm"), "PrometheusRule")["spec"]["groups"]
    lacking: dict[str, list[str]] = {}
    for rule in (rule for group in groups for rule in group["rules"]):
        for metric in sorted(set(re.findall(r"DCGM_\w+", rule["expr"])) - present):
            lacking.setdefault(metric, []).append(rule["alert"])
    return lacking
