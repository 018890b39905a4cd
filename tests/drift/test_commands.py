"""`canary drift` on logs that were ingested, and on simulated sweeps."""

import csv
import io
import random
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.histories import Sweeps, approve, save
from tests.support.tables import Log

pytestmark = pytest.mark.slow

STEP = datetime(2026, 2, 10, tzinfo=UTC)


def ingest_a_step(cli, folder, clock, days):
    """Eight nodes of no cell, at any time of day, with days missing."""
    chance, lines = random.Random(str(days)), ["file,at,driver"]
    for day in (day for day in days if day % 5 != 3):
        for node in range(8):
            at = STEP + timedelta(days=day, seconds=chance.randrange(86_400))
            busbw = 478 * chance.gauss(0.98 if day >= 0 else 1, 0.005)
            (folder / f"{day}-{node}.log").write_text(Log(busbw, (f"node{node}",)).text())
            lines.append(f"{day}-{node}.log,{at.isoformat()},{575 if day >= 0 else 570}")
    (folder / "index.csv").write_text("\n".join(lines))
    assert cli("ingest", "--index", folder / "index.csv", clock=clock).code in (0, 1)


@pytest.fixture
def fleet(make_site, sqlite_url, cli, clock):
    """One cell has lost 2%, and a port of the other decays."""
    site = make_site(sqlite_url, simulated=True)
    stepped = Sweeps(1, 8, 2, 50, faulty=0)
    stepped.speed[40:] *= 0.98
    decaying = Sweeps(2, 8, 2, 50, faulty=0, cell="=cell", prefix="m")
    decaying.speed[:, 3, 1] = [1 - 0.0015 * night for night in range(50)]
    histories = [*stepped.histories(), *decaying.histories()]
    approve(site, histories[0])
    for history in histories:
        save(site, history)
    return lambda *arguments: cli("drift", *arguments, clock=clock)


def test_an_ingested_step_is_dated_and_set_beside_its_driver(cli, tmp_path, clock):
    ingest_a_step(cli, tmp_path, clock, range(-20, 0))
    assert "No drift found" in cli("drift", clock=clock).out
    assert "No baseline is approved" in cli("drift", clock=clock).out
    (proposal,) = cli("baseline", "propose", "--json", clock=clock).json["baselines"]
    cli("baseline", "approve", proposal["id"], "--by", "ops", "--reason", "healthy", clock=clock)
    ingest_a_step(cli, tmp_path, clock, range(8))
    answer = cli("drift", "--since", "90d", "--json", clock=clock)
    (finding,) = answer.json["findings"]
    assert answer.code == 0 and finding["since"].startswith("2026-02-10T")
    assert finding["change_pct"] == pytest.approx(-2, abs=0.3)
    assert (finding["kind"], finding["sku"], finding["topology"]) == (
        "step",
        "h100-sxm",
        "1x8-nvlink",
    )
    assert (finding["node"], finding["rail"], finding["cell"]) == (None, None, None)
    assert finding["software"] == {"driver": ["570", "575"]}
    # With no cell there is no gate, and the drift can still be accepted.
    assert not finding["closes_gate"] and "--cell" not in finding["next_step"]
    assert cli("drift", "ack", "--by", "ops", "--reason", "known", clock=clock).code == 0
    assert cli("drift", "--json", clock=clock).json["findings"][0]["state"] == "acknowledged"


def test_filters_choose_findings_and_rows(fleet):
    def found(*filters):
        return [
            (f["cell"], f["node"], f["rail"]) for f in fleet("--json", *filters).json["findings"]
        ]

    cell, port = ("cell-7", None, None), ("=cell", "m003", "b")
    assert found() == found("--rail", "b") == [cell, port]
    assert found("--cell", "cell-7") == found("--node", "n001") == found("--rail", "a") == [cell]
    assert (found("--node", "m003"), found("--node", "m002"), found("--sku", "b200")) == (
        [port],
        [],
        [],
    )
    (row,) = fleet("--json", "--node", "m003", "--rail", "b").json["series"]
    assert (row["runs"], row["nodes"], row["coverage_pct"]) == (50, 1, 100)
    assert row["change_pct"] == pytest.approx(-7, abs=1.5)


@pytest.mark.parametrize(
    ("by", "rows"), [("cell", 2), ("sku", 1), ("topology", 1), ("rail", 4), ("node", 16)]
)
def test_the_table_has_a_row_for_each(fleet, by, rows):
    series = fleet("--by", by, "--json").json["series"]
    assert len(series) == rows
    assert sum(row["runs"] for row in series) == 800 * (2 if by == "node" else 1)
    shown = fleet("--by", by).out
    assert "[closes the gate] All of cell-7 lost" in shown
    assert sum(line[-1:] in tuple("▁▂▃▄▅▆▇█") for line in shown.splitlines()) == rows


def test_csv_has_a_line_for_each_night_and_no_formula(fleet):
    lines = list(csv.DictReader(io.StringIO(fleet("--csv").out)))
    assert len(lines) == 100 and {line["cell"] for line in lines} == {"cell-7", "'=cell"}
    assert float(lines[-1]["change_pct"]) == pytest.approx(-2, abs=1)


def test_an_acknowledgement_is_recorded_and_shown(fleet):
    assert fleet("ack", "--by", "ops", "--reason", "new \x1b[2J driver").code == 0
    finding = fleet("--cell", "cell-7", "--json").json["findings"][0]
    assert (finding["state"], finding["closes_gate"]) == ("acknowledged", False)
    assert finding["acknowledgement"]["by"] == "ops"
    assert "new \\x1b[2J driver" in fleet().out
    assert fleet("ack", "--by", "ops", "--reason", "again").code == 2


def test_mistakes_are_named(fleet):
    for arguments, said in (
        (("--cell", "cell-9"), "cell-7"),
        (("--node", "nobody"), "No run is of the node"),
        (("--since", "soon"), "soon"),
        (("--csv", "--json"), "one of them"),
        (("ack", "--by", "ops"), "--reason"),
    ):
        answer = fleet(*arguments)
        assert answer.code == 2 and said in answer.err
    assert "The newest run is of 2025-12-20" in fleet("--since", "1d").out


def test_an_empty_store_says_so(cli):
    answer = cli("drift", "--json")
    assert (answer.code, answer.json["findings"]) == (0, [])
    assert "no runs" in answer.json["notes"][0]
