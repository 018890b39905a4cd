"""The public logs in ../shared/corpus. The expected values there are model-labelled."""

import json
import re
from statistics import fmean

import pytest

pytestmark = pytest.mark.slow

APPROVAL = ("--by", "fabric-team", "--reason", "acceptance")


@pytest.fixture
def corpus(shared):
    return shared / "corpus"


def in_expected_terms(run):
    top = max(reversed(run["rows"]), key=lambda row: row["size_bytes"], default=None)
    return run | {
        "hosts": len(run["hosts"]) or None,
        "rows": len(run["rows"]),
        "max_size_bytes": top and top["size_bytes"],
        "busbw_oop_at_max": top and top["out_of_place"]["busbw"],
        "busbw_ip_at_max": top and top["in_place"]["busbw"],
    }


def scaled(text, ratio):
    """The first table of a real log, with its times, bandwidths and footer made to agree."""
    lines, cells = [], []
    for line in text[: text.index("# Collective test concluded")].split("\n"):
        if re.match(r"\s*\d+ +\d+ +double", line):
            fields = line.split()
            for start in (5, 9):
                time, algbw, busbw = map(float, fields[start : start + 3])
                figures = (time / ratio, algbw * ratio, busbw * ratio)
                fields[start : start + 3] = (f"{figure:.2f}" for figure in figures)
                cells.append(busbw * ratio)
            line = "  ".join(fields)
        lines.append(f"# Avg bus bandwidth : {fmean(cells):g}" if "Avg bus" in line else line)
    return "\n".join(lines)


def test_every_expected_value_comes_out(cli, corpus):
    entries = json.loads((corpus / "expected.json").read_text())
    assert entries
    for entry in entries:
        runs = cli("parse", corpus / "logs" / entry["file"], "--json").json["runs"]
        assert len(runs) == len(entry["runs"]), entry["file"]
        for run, expected in zip(map(in_expected_terms, runs), entry["runs"], strict=True):
            known = {key: value for key, value in expected.items() if key in run}
            assert {key: run[key] for key in known} == known, entry["file"]
            assert run["doubtful_rows"] == [], entry["file"]
            collective = expected["collective"] or expected.get("collective_hint")
            assert run["inferred_collective"] in (None, collective), entry["file"]


@pytest.mark.parametrize(
    ("file", "sku", "fabric"),
    [
        ("logs/a100-1n-errorcol-all_reduce.log", "a100-sxm", "nvlink"),
        ("logs/a100-2n-ib-hdr-errorcol-crlf.log", "a100-sxm", "ib200"),
        ("logs/a100-2n-ib-gcm.log", "a100-sxm", "ib200"),
        ("logs/h100-1n-5-collectives-v2.17.8.log", "h100-sxm", "nvlink"),
        ("logs/h100-1n-json-v3.json", "h100-sxm", "nvlink"),
        ("logs/h100-2n-ib-hashes-stripped-name-in-footer.log", "h100-sxm", "ib400"),
        ("logs/h100-2n-roce-oci.log", "h100-sxm", "roce200"),
        ("logs/h100-2n-roce-oci.log", "h100-sxm", "roce400"),
        ("series/h100-10-nodes-together/n10_g1.log", "h100-sxm", "ib400"),
        ("logs/b200-2n-ib-hashes-stripped.log", "b200", "ib400"),
        ("logs/mi300x-1n-rccl-collapsed-whitespace.log", "mi300x", "nvlink"),
    ],
)
def test_a_healthy_all_reduce_clears_its_floor(cli, corpus, file, sku, fabric):
    run = cli("ingest", corpus / file, "--sku", sku, "--fabric", fabric, "--json").json["runs"][0]
    assert (run["collective"], run["verdict"]) == ("all_reduce", "pass")
    assert 0 < run["floor"] < run["busbw"]


@pytest.mark.parametrize(
    "file",
    [
        "ipoib-2n-slow-table-only.log",
        "a100pcie-2n-kubectl-timestamps-socket-fallback.log",
        "h100-single-rank-busbw-zero.log",
        "h100-no-mpi-16-independent-ranks-interleaved.log",
        "gh200-2n-wrong-values-failed.log",
    ],
)
def test_a_bad_run_never_passes_whatever_is_said_of_it(cli, corpus, file):
    for sku in ("a100-sxm", "h100-sxm"):
        for options in (["nvlink"], ["ib200"], ["ib200", "--nodes", "a,b"]):
            answer = cli("ingest", corpus / "logs" / file, "--sku", sku, "--fabric", *options)
            assert answer.code in (1, 3)


def test_ip_over_infiniband_fails_its_floor(cli, corpus):
    path = corpus / "logs" / "ipoib-2n-slow-table-only.log"
    [run] = cli("ingest", path, "--sku", "a100-sxm", "--fabric", "ib200", "--json").json["runs"]
    assert run["reasons"][0] == "below_floor"


def test_ten_healthy_nodes_give_a_baseline_that_finds_a_loss_of_3_5_percent(cli, corpus, tmp_path):
    files = sorted((corpus / "series" / "h100-single-node-10-nodes").glob("n1_g8_*.log"))
    cli("ingest", *files)
    proposal = cli("baseline", "propose", "--collective", "all_reduce", "--json")
    [baseline] = proposal.json["baselines"]
    cli("baseline", "approve", baseline["id"], *APPROVAL)
    again = cli("runs", "rejudge", "--all", "--json").json["runs"]
    judged = [(run["verdict"], run["baseline_id"]) for run in again if run["baseline"]]
    assert judged == [("pass", baseline["id"])] * 10
    (tmp_path / "slow.log").write_text(scaled(files[0].read_text(), 0.965))
    [slow] = cli("ingest", tmp_path / "slow.log", "--json").json["runs"]
    assert (slow["verdict"], slow["reasons"][0]) == ("fail", "below_baseline")


def test_the_sick_clusters_slow_level_is_named_and_not_proposed(cli, corpus):
    folder = corpus / "series" / "h100-pairwise-17-nodes-unhealthy"
    cli("ingest", *folder.glob("n2_g8_*.log"), "--fabric", "ib400")
    [baseline] = cli("baseline", "propose", "--collective", "alltoall", "--json").json["baselines"]
    assert baseline["busbw"] == pytest.approx(23.6, abs=0.1)
    assert "two levels" in baseline["notes"][0]


def test_the_healthy_pairs_all_pass_under_their_own_baselines(cli, corpus):
    cli("ingest", corpus / "series" / "h100-pairwise-10-nodes-healthy", "--fabric", "ib400")
    for baseline in cli("baseline", "propose", "--json").json["baselines"]:
        cli("baseline", "approve", baseline["id"], *APPROVAL)
    runs = cli("runs", "rejudge", "--all", "--json").json["runs"]
    assert [run["verdict"] for run in runs] == ["pass"] * 180
