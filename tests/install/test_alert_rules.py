"""The scheduler's alert rules, under Prometheus's own tool."""

import shutil
from pathlib import Path

import pytest
import yaml

from canary.install.source import read_folder
from tests.support.prometheus import promtool

pytestmark = pytest.mark.servers

CASES = Path(__file__).with_name("alert_cases.yaml")
(RULES,) = read_folder("monitoring/alerts")


def test_alerts_fire_when_they_should_and_not_otherwise(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES["spec"]))
    assert "SUCCESS" in str(promtool("test", "rules", shutil.copy(CASES, tmp_path)))


def test_every_alert_has_an_action_and_a_case_in_which_it_fires():
    rules = [rule for group in RULES["spec"]["groups"] for rule in group["rules"]]
    checks = [
        c for case in yaml.safe_load(CASES.read_text())["tests"] for c in case["alert_rule_test"]
    ]
    assert {rule["alert"] for rule in rules if rule["annotations"]["action"]} == {
        check["alertname"] for check in checks if check.get("exp_alerts")
    }
    assert all(rule["annotations"]["action"] for rule in rules)
