"""Inputs made after public reports, and public logs. Their right results are model-labelled."""

import json
import re

import pytest

import canary

pytestmark = pytest.mark.slow

# Slow, broken or cut for real, by their sources' word.
SICK = re.compile(
    "unhealthy|bad-|/socket.log|slow|fallback|remote-error|hangs|failed|launcher-|invalid-|"
    "fragment-|rounded-sizes"
)


def values_in(node):
    if isinstance(node, dict | list):
        children = {**node, "file": ""}.values() if isinstance(node, dict) else node
        return [value for child in children for value in values_in(child)]
    return [str(node).replace("_", " ")]


def test_every_case_gets_its_right_result(shared, cli, tmp_path):
    listed = json.loads((shared / "cases" / "cases.json").read_text())
    cases, answers = [*listed["cases"], *listed["controls"]], {}
    for case in cases:
        path = shared / "cases" / case["file"]
        command, *arguments = (path if word == "FILE" else word for word in case["args"])
        # A GPU's finding outlives its page, while a run leaves the next one's verdict alone.
        db = f"sqlite:///{tmp_path / (case['file'] if command == 'health' else 'runs')}.db"
        answers[case["file"]] = stored = cli(command, *arguments, "--json", db=db)
        if command == "ingest":
            alone = cli("explain", *arguments, "--json")
            assert alone.code == stored.code
            assert alone.json["runs"][0]["causes"] == stored.json["runs"][0]["causes"]

    def names(pattern, file):
        return any(re.search(pattern, each, re.I) for each in values_in(answers[file].json))

    for case in cases:
        file, right = case["file"], case["right"]
        assert {0: "pass", 1: "fail", 3: "unknown"}[answers[file].code] in right["verdict"], file
        if "names" in right:
            assert names(right["names"], file), file
            assert "control" not in case or not names(right["names"], case["control"]), file
        for run in answers[file].json.get("runs", ()):
            assert right.get("not_reason") not in run["reasons"], file
            codes = " ".join(cause["code"] for cause in run["causes"]).replace("_", " ")
            assert not re.search(right.get("not_cause", "$."), codes), file
            assert right != {"verdict": ["pass"]} or not codes, file
    assert len(cases) >= 28


def test_no_healthy_public_log_has_a_cause(shared):
    paths = [path for path in (shared / "corpus").rglob("*.log") if not SICK.search(str(path))]
    texts = {path.name: path.read_text(errors="replace") for path in paths}
    explained = [(name, each) for name, text in texts.items() for each in canary.explain_log(text)]
    assert [(name, each.causes) for name, each in explained if each.causes] == []
    assert len(explained) > 300
