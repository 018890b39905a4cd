"""From a probe's real command, through simulated hardware and the parser, to a verdict."""

import re
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from canary.catalog.catalog import load_catalog
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.baselines import Baseline, BaselineState, SizePoint
from canary.model.jobs import Assignment
from canary.model.nodes import NodeState
from canary.model.reasons import REASONS, Weight
from canary.model.runs import FABRIC, NVLINK, RAIL, Source
from canary.nccl.parse import parse_text
from canary.probes.jobs import build_job
from canary.verdicts.record import sole_run
from canary.verdicts.rules.identify import Context
from canary.verdicts.rules.judge import judge
from tests.support.simulated import h100_config

NOW = datetime(2026, 3, 2, tzinfo=UTC)
NODES = {NVLINK: ("n1",), RAIL: ("n1", "n2"), FABRIC: ("n1", "n2", "n3", "n4")}


def measure(
    probe=RAIL,
    *,
    env=None,
    argv=None,
    edit=lambda text: text,
    problem=None,
    baseline=None,
    outside=None,
    pool=None,
    **hardware,
):
    """`env` and `argv` change what runs, but not what the probe means to prove."""
    config = h100_config(**(pool or {}))
    assignment = Assignment(probe, NODES[probe], ("b",) if probe == RAIL else ())
    job = build_job(config, assignment, config.pools[0], "cell", "job", NOW)
    (meant,) = job.measurements
    variables = {k: v for k, v in {**meant.env, **(env or {})}.items() if v is not None}
    ran = replace(meant, env=variables, argv=argv or meant.argv)
    output = SimulatedHardware(noise=0, port_spread=0, **hardware).output(job, ran)
    if outside is None:
        context = Context(
            NOW,
            Source.SIMULATED,
            rail=meant.rail,
            states=tuple(map(NodeState, job.nodes)),
            sku=config.pools[0].sku,
            fabric=config.pools[0].fabric,
            probe=probe,
            measurement=meant,
            problem=problem or output.problem,
        )
    else:
        context = Context(NOW, Source.INGEST, **outside)
    parsed = sole_run(parse_text(edit(output.log)))
    detail = judge(parsed, context, load_catalog(), {})
    if baseline is None:
        return detail
    curve = (SizePoint(1024, 0.1, 0.0, 5.0),)
    approved = Baseline(
        7, detail.run.key, 1, BaselineState.APPROVED, baseline, 0.005, 0.025, curve, 8, NOW
    )
    return judge(parsed, context, load_catalog(), {approved.key: approved})


def outcome(detail):
    return detail.run.verdict, detail.run.judgement.reasons[0]


def without(*fragments):
    return lambda text: "\n".join(
        line for line in text.split("\n") if not any(fragment in line for fragment in fragments)
    )


@pytest.mark.parametrize(
    ("probe", "topology"),
    [(NVLINK, "1x8-nvlink"), (RAIL, "2x1-ib400"), (FABRIC, "4x8-ib400")],
)
def test_a_healthy_probe_proves_its_path_and_passes_on_the_floor(probe, topology):
    run = measure(probe).run
    assert (run.verdict, run.judgement.reasons) == ("pass", ("no_baseline",))
    assert run.judgement.proven
    assert run.key.topology == topology
    assert run.judgement.floor < run.judgement.busbw
    assert run.nccl_version.startswith("2.27.3")


@pytest.mark.parametrize("probe", [RAIL, FABRIC])
def test_a_half_rate_port_is_below_the_floor(probe):
    assert outcome(measure(probe, speeds={("n2", "mlx5_1"): 0.5})) == ("fail", "below_floor")


def test_a_slow_port_of_another_rail_does_not_touch_this_one():
    assert measure(speeds={("n2", "mlx5_10"): 0.5}).run.verdict == "pass"


def test_the_baseline_catches_a_loss_that_the_floor_lets_through():
    slow = measure(baseline=48.5, speeds={("n1", "mlx5_1"): 0.965}).run.judgement
    assert (slow.verdict, slow.reasons, slow.baseline_id) == ("fail", ("below_baseline",), 7)
    within = measure(baseline=48.5, speeds={("n1", "mlx5_1"): 0.98}).run.judgement
    assert (within.verdict, within.reasons) == ("pass", ())


def test_a_low_baseline_does_not_excuse_a_run_from_the_floor():
    detail = measure(baseline=24.0, speeds={("n1", "mlx5_1"): 0.5})
    assert outcome(detail) == ("fail", "below_floor")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"env": {"NCCL_IB_HCA": "mlx5_1"}}, "wrong_hca"),
        ({"env": {"NCCL_IB_HCA": "=mlx5_9", "NCCL_NET": None}}, "wrong_transport"),
        ({"env": {"NCCL_IB_HCA": "=mlx5_9"}}, "hca_missing"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "5"}}, "gpu_direct_off"),
        ({"env": {"NCCL_DEBUG": "WARN"}}, "path_unproven"),
        ({"edit": without("Channel")}, "path_unproven"),
        ({"edit": without("n2:41:52")}, "path_unproven"),
        ({"edit": without("Rank  1")}, "path_unproven"),
        ({"edit": lambda text: text.replace("MNNVL 0", "MNNVL 1")}, "wrong_transport"),
        ({"edit": lambda text: text.replace("nNodes 2", "nNodes 1")}, "too_few_ranks"),
        ({"edit": without("Avg bus")}, "incomplete"),
        ({"edit": lambda text: ""}, "incomplete"),
        ({"edit": lambda text: text + text}, "incomplete"),
        ({"edit": without("33554432       8388608")}, "doubtful_table"),
        ({"argv": ("all_reduce_perf", "-b", "1M", "-e", "256M")}, "sizes_too_small"),
        ({"argv": ("all_reduce_perf", "--no-such", "option")}, "invalid_usage"),
        ({"port_busbw": 97.0}, "above_ceiling"),
        ({"gpu": "NVIDIA H200"}, "wrong_gpu"),
        ({"faults": {("n1", "mlx5_1"): "hang"}}, "hang"),
        ({"faults": {("n1", "mlx5_1"): "down"}}, "hca_missing"),
        ({"pool": {"sku": "next-year"}}, "no_reference"),
    ],
)
def test_a_run_that_does_not_prove_itself_is_unknown(change, reason):
    detail = measure(**change)
    assert detail.run.verdict == "unknown"
    assert reason in detail.run.judgement.reasons


@pytest.mark.parametrize("probe", [RAIL, FABRIC])
@pytest.mark.parametrize(
    ("plain", "variant"),
    [
        (":1/IB", "_dma:1/IB"),
        (":1/IB", ":1/RoCE"),
        ("NET/IB/0/GDRDMA", "NET/IB/0(3)/GDRDMA(PCI)/Shared"),
        ("NET/IB/0/GDRDMA", "NET/IB/0/GDRDMA comm 0x55d1 nRanks 02"),
    ],
    ids=["data direct", "RoCE", "relayed", "RCCL"],
)
def test_other_ways_to_print_the_same_path_prove_it(probe, plain, variant):
    def edit(text):
        assert plain in text
        return text.replace(plain, variant)

    assert measure(probe, edit=edit).run.verdict == "pass"


def test_data_direct_does_not_excuse_another_hca():
    detail = measure(edit=lambda text: text.replace("mlx5_1:1/IB", "mlx5_10_dma:1/IB"))
    assert outcome(detail) == ("unknown", "wrong_hca")


def test_a_networks_name_may_be_configured_in_any_case():
    assert measure(pool={"network": "ibext_v8"}, env={"NCCL_NET": "IBext_v8"}).run.verdict == "pass"


@pytest.mark.parametrize("stump", ["NE", "NET/IB/0/GD"])
def test_a_line_that_another_rank_cut_short_neither_accuses_nor_proves(stump):
    cut = f"n1:41:52 [0] NCCL INFO Channel 01/0 : 0[0] -> 8[0] via {stump}"
    cut += "n1:42:53 [1] NCCL INFO Connected all rings\n"

    def with_cut_line(text):
        return text.replace("n2:41:52", f"{cut}n2:41:52", 1)

    assert measure(FABRIC, edit=with_cut_line).run.verdict == "pass"
    alone = measure(FABRIC, edit=lambda text: with_cut_line(without(" 0[0] -> ")(text)))
    assert outcome(alone) == ("unknown", "path_unproven")


def test_the_nvlink_probe_prints_its_channels_even_if_nvls_does_all_the_work():
    detail = measure(NVLINK, pool={"env": {"NCCL_ALGO": "NVLS", "NCCL_RUNTIME_CONNECT": "1"}})
    assert detail.command["env"]["NCCL_RUNTIME_CONNECT"] == "0"


@pytest.mark.parametrize("figure", ["nan", "-nan", "inf"])
def test_a_figure_that_is_no_number_is_no_pass(figure):
    def edit(text):
        row = next(line for line in text.split("\n") if line.split()[:1] == [str(1 << 30)])
        spoilt = text.replace(row, row.replace(row.split()[7], figure))
        return re.sub(r"(Avg bus bandwidth +: )\S+", rf"\g<1>{figure}", spoilt)

    assert measure(edit=edit).run.verdict == "unknown"


def test_one_rank_says_ok_but_is_no_pass():
    detail = measure(NVLINK, argv=("all_reduce_perf", "-b", "1G", "-e", "1G", "-g", "1"))
    assert outcome(detail) == ("unknown", "single_rank")


def test_a_port_that_nccl_skips_in_silence_is_noticed_in_a_group():
    detail = measure(FABRIC, faults={("n3", "mlx5_4"): "down"})
    assert outcome(detail) == ("unknown", "hca_missing")
    assert any("n3" in note and "mlx5_4" in note for note in detail.notes)


def test_wrong_values_fail_at_full_speed_and_in_a_cut_log():
    corrupt = {("n1", "mlx5_1"): "corrupt"}
    assert outcome(measure(faults=corrupt)) == ("fail", "wrong_values")
    cut = measure(faults=corrupt, edit=without("Avg bus", "Out of bounds"), problem="preempted")
    assert outcome(cut) == ("fail", "wrong_values")


def test_a_fabric_error_fails_even_if_the_run_then_hangs():
    detail = measure(faults={("n1", "mlx5_1"): "retries"}, problem="hang")
    assert outcome(detail) == ("fail", "ib_completion_error")


@pytest.mark.parametrize("problem", [c for c, r in REASONS.items() if r.weight is Weight.OURS])
def test_our_own_trouble_is_neither_a_pass_nor_the_hardwares_fault(problem):
    for hardware in ({}, {"faults": {("n1", "mlx5_1"): "retries"}}, {"port_busbw": 10.0}):
        assert outcome(measure(problem=problem, **hardware)) == ("unknown", problem)


def test_an_outside_log_without_info_lines_is_judged_on_its_table_and_marked():
    run = measure(env={"NCCL_DEBUG": None}, outside={"fabric": "ib400", "rail": "b"}).run
    assert (run.verdict, run.judgement.proven) == ("pass", False)
    assert "unproven" in run.judgement.reasons
    assert (run.probe, run.rail, run.nodes, run.key.algorithm) == (
        "rail",
        "b",
        ("n1", "n2"),
        "auto",
    )


def test_an_outside_log_that_shows_sockets_is_not_held_against_the_fabric():
    detail = measure(env={"NCCL_IB_HCA": "=none", "NCCL_NET": None}, outside={"fabric": "ib400"})
    assert outcome(detail) == ("unknown", "wrong_transport")


def test_an_unknown_sku_passes_on_a_baseline():
    assert measure(pool={"sku": "next-year"}, baseline=48.5).run.verdict == "pass"


def test_slow_small_messages_are_a_note_and_no_verdict():
    detail = measure(baseline=48.5)
    assert detail.run.verdict == "pass"
    assert any(note.startswith("Latency at 1K") for note in detail.notes)


def test_a_pools_variables_cannot_change_what_a_probe_measures():
    env = {"NCCL_IB_HCA": "mlx5", "NCCL_ALGO": "Tree", "NCCL_DEBUG": "WARN", "NCCL_IB_TC": "41"}
    detail = measure(pool={"env": env})
    assert detail.run.verdict == "pass"
    assert detail.command["env"]["NCCL_IB_TC"] == "41"
    assert detail.command["env"]["NCCL_IB_HCA"] == "=mlx5_1:1"
    assert detail.command["env"]["NCCL_ALGO"] == "Ring"


def test_efa_is_proven_by_its_own_network_and_judged_on_the_nics_beside_the_gpu():
    detail = measure(pool={"fabric": "efa100", "nics": 32})
    assert "NCCL_IB_HCA" not in detail.command["env"]
    assert detail.command["env"]["NCCL_NET"] == "AWS Libfabric"
    assert detail.run.verdict == "pass"
    assert detail.run.judgement.floor == pytest.approx(0.8 * 50, abs=0.1)
