"""The shipped counter list and alert rules. promtool runs the rules."""

import csv
import re
from pathlib import Path

import pytest
import yaml

from canary.config.silicon import Silicon
from canary.resources import shipped
from canary.telemetry import gpu_health, gpu_use
from canary.telemetry.dcgm import OLD_NAMES
from tests.support.prometheus import promtool

pytestmark = pytest.mark.servers

FOLDER = shipped("manifests") / "monitoring" / "dcgm"
RULES = (FOLDER / "rules.yaml").read_text()


def test_the_alerts_fire_and_stay_silent_as_their_cases_say(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(yaml.safe_load(RULES)["spec"]))
    (tmp_path / "cases.yaml").write_text(Path(__file__).with_suffix(".yaml").read_text())
    assert "SUCCESS" in promtool("test", "rules", "cases.yaml", cwd=tmp_path)


def test_the_alert_and_the_scheduler_agree_on_which_xids_are_the_hardwares():
    lists = re.findall(r'=~"([\d|]+)"', RULES)
    assert [tuple(map(int, each.split("|"))) for each in lists] == [Silicon().hardware_xids] * 3


def test_the_counter_list_switches_on_exactly_what_is_read():
    lines = (FOLDER / "counters.csv").read_text().splitlines()
    rows = list(csv.reader(line for line in lines if line and not line.startswith("#")))
    read = {*gpu_health.METRICS, *gpu_use.METRICS, *re.findall(r"DCGM_\w+", RULES)}
    read |= {"DCGM_FI_DEV_PCIE_LINK_WIDTH", "DCGM_FI_DEV_PCIE_MAX_LINK_WIDTH"}  # for `links`
    refused_by_some = {*gpu_health.CLOCK_EVENTS, *OLD_NAMES, "DCGM_FI_DEV_NVLINK_COUNT_RX_ERRORS"}
    refused_by_some.add("DCGM_EXP_GPU_HEALTH_STATUS")
    assert {len(row) for row in rows} == {3}  # the exporter refuses to start on any other
    assert {row[0] for row in rows} == read - refused_by_some
