"""`canary run --local`, with stand-ins for nvidia-smi and all_reduce_perf on PATH."""

import os
import sys
import tempfile

import pytest

pytestmark = pytest.mark.slow

STAND_IN = """\
import os, sys, time
from types import SimpleNamespace
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.jobs import PlannedMeasurement

speed = float(os.environ["STAND_IN_SPEED"])
if not speed:
    time.sleep(60)
asked = PlannedMeasurement("nvlink", tuple(sys.argv), os.environ, 1, 0, 0)
hardware = SimulatedHardware(speeds={("here", ""): speed})
print(hardware.output(SimpleNamespace(nodes=("here",)), asked).log)
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def equip(gpus=8, speed=1.0, tenants="", mig="Disabled"):
        cards = f"NVIDIA H100 80GB HBM3, 570.86.15, {mig}\\n" * gpus
        programs = {
            "nvidia-smi": f"#!/bin/sh\ncase $1 in --query-gpu*) printf '{cards}';;"
            f" *) printf '{tenants}';; esac",
            "all_reduce_perf": f"#!{sys.executable}\n{STAND_IN}",
        }
        for name, text in programs.items():
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("STAND_IN_SPEED", str(speed))

    return equip


def test_a_healthy_machine_passes_and_its_run_can_be_looked_up(cli, machine):
    machine()
    answer = cli("run", "--local", "--json")
    (run,) = answer.json["runs"]
    assert (answer.code, run["topology"], run["sku"]) == (0, "1x8-nvlink", "h100-sxm")
    assert run["nodes"] == [os.uname().nodename.partition(".")[0]]
    assert cli("runs", "list", "--json").json["runs"][0]["id"] == run["id"]
    shown = cli("runs", "show", run["id"]).out
    assert "570.86.15" in shown
    assert "90% of 479.7 GB/s" in shown
    assert "Avg bus bandwidth" in cli("runs", "log", run["id"]).out


def test_a_slow_machine_fails_after_retests(cli, machine):
    machine(speed=0.6)
    answer = cli("run", "--local", "--json")
    assert answer.code == 1
    assert len(answer.json["runs"]) > 1


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"gpus": 1}, "single_rank"),
        ({"tenants": "4242"}, "busy"),
        ({"mig": "Enabled"}, "shared_gpus"),
    ],
)
def test_what_cannot_be_measured_is_unknown(cli, machine, state, reason):
    machine(**state)
    answer = cli("run", "--local", "--json")
    assert (answer.code, answer.json["nodes"][0]["reasons"]) == (3, [reason])


def test_a_hung_program_is_stopped(cli, machine, tmp_path):
    machine(speed=0)
    (tmp_path / "canary.yaml").write_text("timeouts: {measure: 1s}")
    answer = cli("run", "--local", "--json", "--config", tmp_path / "canary.yaml")
    assert answer.code != 0
    assert answer.json["runs"][0]["reasons"][0] == "hang"


def test_a_machine_without_a_gpu_says_so(cli, machine):
    answer = cli("run", "--local")
    assert answer.code == 3
    assert "nvidia-smi is not on PATH" in answer.err


def test_an_nvidia_smi_that_cannot_be_run_is_named(cli, machine, tmp_path):
    machine()
    (tmp_path / "nvidia-smi").chmod(0o644)
    answer = cli("run", "--local")
    assert answer.code == 3
    assert "nvidia-smi cannot be run" in answer.err
