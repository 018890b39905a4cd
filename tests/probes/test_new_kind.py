"""A kind of probe that the product has never seen goes from plan to gate. GPUs are simulated."""

from dataclasses import replace

import pytest

from canary.probes.kinds import KINDS
from tests.support.cell import Cell

pytestmark = pytest.mark.slow

# For each shape, a shipped kind to vary, and the part of node n2 to slow down.
LIKE = {"nvlink": "", "rail": "mlx5_1", "fabric": "mlx5_1"}


def with_larger_messages(like):
    def measurement(pool, rail, timeout_s):
        usual = like.measurement(pool, rail, timeout_s)
        return replace(usual, argv=(*usual.argv, "-b", "2G", "-e", "2G"))

    return replace(like, name="large", title="large transfer", measurement=measurement)


@pytest.mark.parametrize("like", LIKE)
@pytest.mark.slow
def test_a_new_kind_is_planned_stored_blamed_and_gated(like, monkeypatch, make_site, db_url, cli):
    cell = Cell.of(make_site, db_url).opened()
    monkeypatch.setitem(KINDS, "large", with_larger_messages(KINDS[like]))
    assert {(r.code, r.probe) for r in cell.decide().reasons} == {("untested", "large")}

    assert {run.probe for run in cell.fill().runs} == {"large"}
    assert {reason.code for reason in cell.decide().reasons} == {"no_baseline"}
    cell.approve()
    assert cell.decide().decision == "open"

    cell.hardware.speeds["n2", LIKE[like]] = 0.5
    cell.probe(probes=["large"])
    closing = [reason for reason in cell.decide().reasons if reason.closes]
    assert {(r.code, r.node) for r in closing} == {("open_finding", "n2")}

    cell.hardware.speeds.clear()
    cell.probe(probes=["large"])
    assert cell.decide().decision == "open"
    assert cli("runs", "list", "--probe", "large", "--json", db=db_url).json["runs"]


@pytest.mark.parametrize("command", [("run", "--dry-run"), ("runs", "list")])
def test_an_unknown_probe_is_refused_with_the_known_ones(cli, tmp_path, command):
    (tmp_path / "canary.yaml").write_text(Cell.CONFIG)
    answer = cli(*command, "--probe", "rails", "--config", tmp_path / "canary.yaml")
    assert (answer.code, "nvlink, rail, fabric" in answer.err) == (2, True)


def test_a_night_cannot_name_an_unknown_probe(cli, tmp_path):
    (tmp_path / "canary.yaml").write_text("nightly: {probes: [rails]}")
    answer = cli("manifests", "--config", tmp_path / "canary.yaml")
    assert (answer.code, "nightly.probes: 'rails'" in answer.err) == (2, True)
