"""GPU faults that are no XID, DCGM's health watches, and the names of dcgm-exporter 4.9."""

import os
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from canary.config.site import Config
from canary.gpu_health.dcgm import open_dcgm
from canary.gpu_health.xids import examine
from canary.model.nodes import Node
from canary.signals.dcgm import DcgmSource
from canary.store import findings
from canary.telemetry.dcgm import MEMORY_USED, OLD_NAMES, Window
from tests.support.dcgm import card, history, node_cards, page, uuid_of
from tests.support.objects import SITE
from tests.support.prometheus import prometheus_server

NOW = datetime(2026, 3, 2, 2, tzinfo=UTC)  # the `clock` fixture's


def as_of_4_9(samples, event="gpu_idle"):
    new_names = {old: new for new, old in OLD_NAMES.items()}
    kept = [(new_names.get(m, m), labels, v) for m, labels, v in samples if "CLOCKS" not in m]
    return [*kept, ("DCGM_EXP_CLOCK_EVENTS_COUNT", samples[0][1] | {"clock_event": event}, 3)]


def watch(samples, code, status=20, name="NVLINK"):
    labels = samples[0][1] | {"health_watch": name, "health_error_code": f"DCGM_FR_{code}"}
    return [*samples, ("DCGM_EXP_GPU_HEALTH_STATUS", labels, status)]


@pytest.fixture
def save(tmp_path, clock):
    def write(samples):
        clock.sleep(30)
        path = tmp_path / f"{clock.now().timestamp():.0f}.prom"
        path.write_text(page(samples))
        os.utime(path, (clock.now().timestamp(),) * 2)
        return path

    return write


BRIDGELESS = card("n1", 0, labels={"modelName": "NVIDIA A100 80GB PCIe"})


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (as_of_4_9(card("n1", 0), "power_cap"), None),
        (as_of_4_9(card("n1", 0), "hw_thermal"), "clock_events"),
        (as_of_4_9(card("n1", 0, ROW_REMAP_FAILURE=1)), "remap_failed"),
        (as_of_4_9(card("n1", 0, xid=158)), "xid"),
        (card("n1", 0, xid=154, ECC_DBE_VOL_TOTAL=1), "xid"),
        (card("n1", 0, xid=145), None),
        (watch(card("n1", 0), "FALLEN_OFF_BUS", name="ALL"), "health_watches"),
        (watch(card("n1", 0), "NVLINK_DOWN"), "health_watches"),
        (watch(BRIDGELESS, "NVLINK_DOWN"), None),
        (watch(card("n1", 0), "IMEX_UNHEALTHY"), None),
        (watch(card("n1", 0), "PCI_REPLAY_RATE", 10, "PCIE"), None),
    ],
)
def test_whatever_fails_health_is_a_finding(cli, clock, save, samples, cause):
    answer = cli("health", "--metrics", save(samples), "--json", clock=clock)
    assert answer.code == bool(cause)
    assert [finding["cause"] for finding in answer.json["findings"]] == [cause] * bool(cause)


def test_blackwells_nvlink_errors_are_measured(cli, clock, save):
    samples = card("n1", 0, NVLINK_REPLAY_ERROR_COUNT_TOTAL=None, NVLINK_COUNT_RX_ERRORS=7)
    [gpu] = cli("health", "--metrics", save(samples), "--json", clock=clock).json["gpus"]
    assert gpu["nvlink_errors"] == 7


def test_only_a_later_page_with_the_reading_at_fault_shows_a_repair(make_site, sqlite_url, save):
    site, node = make_site(sqlite_url), Node("n1", "h100", "c1", gpus=8)
    earlier = save(node_cards("n1"))
    assert examine(site, node, [save(node_cards("n1", {3: {"ECC_DBE_VOL_TOTAL": 2}}))]).faults
    assert examine(site, node, [earlier]).blind
    assert examine(site, node, [save(node_cards("n1", ECC_DBE_VOL_TOTAL=None))]).blind
    assert examine(site, node, [save(node_cards("n1"))])[:2] == ((), False)


FLEET = {
    "sound": (watch(card("sound", 0), "IMEX_UNHEALTHY"), None),
    "ecc": (card("ecc", 0, ECC_DBE_VOL_TOTAL=1), "ecc_double_bit"),
    "hot": (card("hot", 0, CLOCKS_EVENT_REASONS=0x40), "clock_events"),
    "link": (watch(card("link", 0), "NVLINK_DOWN"), "health_watches"),
    "new": (as_of_4_9(card("new", 0, FB_USED=3 << 30)), None),
    "new-hot": (as_of_4_9(card("new-hot", 0), "sw_thermal"), "clock_events"),
    "new-rows": (as_of_4_9(card("new-rows", 0, ROW_REMAP_FAILURE=1)), "remap_failed"),
    "new-xid": (as_of_4_9(card("new-xid", 0, xid=79)), "xid"),
}


@pytest.fixture(scope="module")
def prometheus():
    samples = [sample for each, _ in FLEET.values() for sample in each]
    scrapes = [(NOW - timedelta(seconds=ago), samples) for ago in (70, 40, 10)]
    with prometheus_server(history=history(scrapes)) as running:
        yield running


@pytest.mark.servers
@pytest.mark.parametrize("managed", [False, True], ids=["Prometheus", "no pattern on __name__"])
def test_the_scheduler_records_faults_of_old_and_new_exporters(
    make_site, sqlite_url, prometheus, monkeypatch, managed
):
    post = httpx.Client.post

    def as_google_does(client, url, data, **more):
        if managed and "__name__=~" in data["query"]:
            return httpx.Response(
                400, json={"status": "error", "errorType": "bad_data", "error": ""}
            )
        return post(client, url, data=data, **more)

    monkeypatch.setattr(httpx.Client, "post", as_google_does)
    config = Config.model_validate(SITE | {"prometheus": {"url": prometheus.url}})
    site = make_site(sqlite_url, config)
    sight = DcgmSource(site).read([Node(name, "h100", "c1", gpus=1) for name in FLEET])
    assert sight.why == ""
    with site.store.read() as connection:
        found = {f.nodes[0]: f.cause for f in findings.open_findings(connection, "c1")}
    assert found == {name: cause for name, (_, cause) in FLEET.items() if cause}
    with open_dcgm(site) as dcgm:
        window, uuids = Window(NOW - timedelta(minutes=1), NOW), [uuid_of("new", 0)]
        used = dcgm.samples([MEMORY_USED], uuids, window) + dcgm.sampled(MEMORY_USED, uuids, window)
    assert [series.points[-1].value for series in used] == [3072, 3072]
