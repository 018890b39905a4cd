"""`canary health` and `canary capacity` on saved /metrics pages, with no cluster."""

import os
from datetime import timedelta

import pytest

from canary.config.site import Config
from canary.gpu_health.xids import examine
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.jobs import Assignment
from canary.model.nodes import Node
from canary.model.runs import RAIL, SIMULATED_MARK
from canary.probes.jobs import build_job
from tests.support.dcgm import card, node_cards, page, uuid_of
from tests.support.objects import SITE

pytestmark = pytest.mark.slow


@pytest.fixture
def save(tmp_path, clock):
    def write(*cards, name="n1.prom"):
        clock.sleep(30)
        path = tmp_path / name
        path.write_text(page(*cards))
        os.utime(path, (clock.now().timestamp(),) * 2)
        return path

    return write


@pytest.fixture
def health(cli, clock, save):
    return lambda *cards: cli("health", "--metrics", save(*cards), "--json", clock=clock)


def test_without_dcgm_health_is_unknown_and_says_why(cli):
    answer = cli("health")
    assert answer.code == 3
    assert "DCGM's evidence is absent" in answer.err


@pytest.mark.parametrize("host", ["Hostname", "hostname"])
def test_healthy_cards_pass_under_either_host_label(health, host):
    answer = health(node_cards("n1", host=host))
    assert answer.code == 0
    assert [(g["node"], g["not_measured"]) for g in answer.json["gpus"]] == [("n1", [])] * 8


def test_a_metric_that_is_switched_off_or_blank_is_not_measured_rather_than_healthy(health):
    answer = health(card("n1", 0, ECC_DBE_VOL_TOTAL=None, CLOCKS_EVENT_REASONS=2**63 - 16))
    assert answer.code == 3
    assert answer.json["gpus"][0]["not_measured"] == ["clock_events", "ecc_double_bit"]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ({"ECC_DBE_VOL_TOTAL": 1}, 1),
        ({"ROW_REMAP_FAILURE": 1}, 1),
        ({"ROW_REMAP_PENDING": 1}, 1),
        ({"CLOCKS_EVENT_REASONS": 0x40}, 1),
        ({"CLOCKS_EVENT_REASONS": None, "CLOCK_THROTTLE_REASONS": 0x80}, 1),
        ({"CLOCKS_EVENT_REASONS": 0x17}, 0),
        ({"ECC_SBE_VOL_TOTAL": 3, "PCIE_REPLAY_COUNTER": 2}, 0),
        *(({"xid": xid, "count": 1}, 0) for xid in (13, 31, 43, 45, 63, 94, 999)),
        *(({"xid": xid}, 1) for xid in (48, 74, 79, 119)),
    ],
)
@pytest.mark.slow
def test_only_the_hardwares_own_faults_fail(health, values, code):
    assert health(card("n1", 0, **values)).code == code


def test_a_mig_card_counts_once(health):
    slices = [{"GPU_I_ID": n, "GPU_I_PROFILE": "1g.10gb"} for n in range(7)]
    answer = health(*(card("n1", 0, labels=s, xid=48, PCIE_REPLAY_COUNTER=5) for s in slices))
    assert [gpu["pcie_replays"] for gpu in answer.json["gpus"]] == [5]
    assert len(answer.json["findings"]) == 1


def test_a_fault_stays_with_its_uuid_when_the_indexes_shift(health):
    health(card("n1", 0), card("n1", 1, xid=79))
    answer = health(card("n1", 0, labels={"gpu": 1}), card("n1", 1, labels={"gpu": 0}))
    verdicts = {gpu["uuid"]: gpu["verdict"] for gpu in answer.json["gpus"]}
    assert verdicts == {uuid_of("n1", 0): "pass", uuid_of("n1", 1): "fail"}


@pytest.mark.parametrize(
    "line",
    [
        'DCGM_FI_DEV_GPU_TEMP{UUID="a"} warm',
        'DCGM_FI_DEV_GPU_TEMP{gpu="0",UU',
        "<html>",
        "# TYPE x",
    ],
)
def test_a_malformed_page_names_its_line_and_stores_nothing(cli, save, line):
    path = save(card("n1", 0, xid=79))
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines, line]))
    answer = cli("health", "--metrics", path)
    assert answer.code == 2
    assert f"n1.prom, line {len(lines) + 1}:" in answer.err
    assert cli("status", "--json").json["findings"] == []


def test_a_page_of_another_exporter_or_no_page_is_refused(cli, tmp_path):
    (tmp_path / "other").write_text("node_load1 0.5\n")
    for name, words in (("other", "holds no DCGM metric"), ("gone", "gone: No such file")):
        answer = cli("health", "--metrics", tmp_path / name)
        assert (answer.code, words in answer.err) == (2, True)


def test_an_xid_holds_the_gate_until_a_reboot_or_for_a_while(make_site, db_url, clock, save):
    site, node = make_site(db_url), Node("n1", "h100", "c1", boot_id="first")
    before = save(card("n1", 0), name="before.prom")
    assert "XID 79" in examine(site, node, [save(card("n1", 0, xid=79))]).faults[0]
    assert not examine(site, Node("n1", "h100", "c1", boot_id="second")).faults

    clock.sleep(timedelta(minutes=10).total_seconds())
    assert examine(site, node, [save(card("n1", 0, xid=79))])[:2] == ((), False)
    assert examine(site, node, [before]).blind


def test_the_gate_is_blind_while_the_accused_card_is_out_of_sight(make_site, sqlite_url, save):
    site, node = make_site(sqlite_url), Node("n1", "h100", "c1", gpus=2)
    examine(site, node, [save(card("n1", 0, xid=79), card("n1", 1))])
    assert examine(site, node, [save(card("n1", 1))]).blind
    assert examine(site, node, [save(card("n1", 0, xid=None, count=None), card("n1", 1))]).blind
    assert not examine(site, node, [save(card("n1", 1), card("n1", 2))]).blind


def test_a_card_whose_pending_remaps_are_not_measured_is_not_healthy(health):
    assert health(card("n1", 0, ROW_REMAP_PENDING=None)).code == 3


def test_the_same_count_long_after_is_another_xid(make_site, sqlite_url, clock, save):
    site, node = make_site(sqlite_url), Node("n1", "h100", "c1")
    counted = card("n1", 0, xid=79, count=1, labels={"window_size_in_ms": 300_000})
    examine(site, node, [save(counted)])
    clock.sleep(timedelta(days=1).total_seconds())
    assert examine(site, node, [save(counted)]).faults


@pytest.mark.parametrize(
    ("minutes_before", "labels", "shown", "named"),
    [(0, {}, 1, 1), (0, {"pci_bus_id": ""}, 8, 0), (30, {}, 0, 0)],
)
def test_a_page_explains_only_a_run_of_its_time_that_is_known_to_have_used_the_card(
    cli, save, clock, tmp_path, minutes_before, labels, shown, named
):
    config = Config.model_validate(SITE)
    assignment = Assignment(RAIL, ("n1", "n2"), ("c",))
    job = build_job(config, assignment, config.pools[0], "c1", "probe-1", clock.now())
    output = SimulatedHardware(network_speed=0.5).output(job, job.measurements[0])
    (tmp_path / "rail.log").write_text(output.log.replace(SIMULATED_MARK, ""))
    at = (clock.now() - timedelta(minutes=minutes_before)).isoformat()
    ingest = ("ingest", tmp_path / "rail.log", "--fabric", "ib400", "--at", at, "--json")
    (run,) = cli(*ingest, clock=clock).json["runs"]
    assert "DCGM's evidence is absent" in cli("runs", "show", run["id"]).out

    hot = node_cards("n1", {2: {"CLOCKS_EVENT_REASONS": 0x20}}, labels=labels)
    cli("health", "--metrics", save(hot), clock=clock)

    silicon = cli("runs", "show", run["id"], "--json").json["runs"][0]["silicon"]
    assert (len(silicon["gpus"]), len(silicon["likely_causes"])) == (shown, named)
    assert "n2" in silicon["nodes_not_measured"]


def test_a_decode_pool_at_15_percent_sm_and_95_percent_hbm_is_full(cli, save, clock):
    decode = {"GPU_UTIL": 100, "SM_ACTIVE": 0.15, "PIPE_TENSOR_ACTIVE": 0.1, "DRAM_ACTIVE": 0.95}
    answer = cli("capacity", "--metrics", save(node_cards("n1", **decode)), "--json", clock=clock)
    (pool,) = answer.json["pools"]
    assert (pool["state"], pool["binds"], pool["headroom_at_most"]) == ("full", "hbm", 0.05)
    assert pool["roofline"]["tflops"] == pytest.approx(98.9)
    assert pool["roofline"]["flops_per_byte"] == pytest.approx(98.9e3 / (0.95 * 3350), abs=0.01)


def test_a_missing_input_is_unknown_and_never_free(cli, save, clock):
    path = save(node_cards("n1", GPU_UTIL=0, DRAM_ACTIVE=0.1))
    answer = cli("capacity", "--metrics", path, "--fits", 1, "--json", clock=clock)
    (pool,) = answer.json["pools"]
    assert (pool["state"], pool["headroom"]) == ("unknown", None)
    assert pool["unknown"] == ["compute", "fabric", "kv_cache"]
    assert (answer.code, answer.json["fits"]["answer"]) == (3, "unknown")
    assert answer.json["gates"][0]["decision"] == "unknown"


def test_mig_instances_weigh_by_their_slices(cli, save, clock):
    big = card("n1", 0, labels={"GPU_I_ID": 1, "GPU_I_PROFILE": "4g.40gb"}, SM_ACTIVE=0.7)
    small = card("n1", 0, labels={"GPU_I_ID": 2, "GPU_I_PROFILE": "3g.40gb"}, SM_ACTIVE=0)
    (pool,) = cli("capacity", "--metrics", save(big, small), "--json", clock=clock).json["pools"]
    assert (pool["allocation"]["gpus"], pool["limits"]["compute"]["used"]) == (1, 0.4)
