"""The formats and outcomes of the public logs, on synthetic ones, so that every clone tests them.

No GPU measured any of these logs.
"""

import json
import re
from itertools import combinations

import pytest

from tests.nccl.test_parse import document
from tests.support.tables import GIB, Log

APPROVAL = ("--by", "fabric-team", "--reason", "acceptance")
TWO = ("node01", "node02")
A100 = "NVIDIA A100-SXM4-80GB"
NODES = [f"node{number:02}" for number in range(1, 11)]


def prefixed(prefix, log):
    return "".join(prefix + line for line in log.text().splitlines(keepends=True))


def interleaved(log):
    """As processes print it that were started without MPI: each line comes from all of them."""
    return "".join(line * 4 for line in log.text().splitlines(keepends=True))


def as_json(log):
    time, algbw, busbw = log.figures(GIB)
    half = {"time": time, "alg_bw": algbw, "bus_bw": busbw, "nwrong": 0}
    whole = json.loads(document(average_bus_bandwidith={"bandwidith": busbw, "okay": "unchecked"}))
    whole["results"][0] |= {"out_of_place": half, "in_place": half}
    devices = [{"hostname": host, "device_info": log.gpu} for host in log.hosts]
    whole["config"] |= {"ngpus": log.gpus, "devices": devices}
    return json.dumps(whole, indent=1)


FORMATS = {
    "current": Log.text,
    "json": as_json,
    "crlf": lambda log: log.text().replace("\n", "\r\n"),
    "hashes stripped": lambda log: log.text().replace("#", ""),
    "name in the footer": lambda log: log.text().partition("\n")[2],
    "collapsed": lambda log: re.sub(" +", " ", log.text()),
    "kubectl timestamps": lambda log: prefixed("2026-03-04T10:11:12.123456789Z ", log),
    "mpirun tags": lambda log: prefixed("[1,0]<stdout>:", log),
}
HEALTHY = [
    ("current", Log(230, gpu=A100, generation=1), "a100-sxm", "nvlink"),
    ("current", Log(230, gpu=A100, generation=2), "a100-sxm", "nvlink"),
    ("crlf", Log(188, TWO, gpu=A100, generation=2), "a100-sxm", "ib200"),
    ("mpirun tags", Log(188, TWO, gpu=A100, generation=3), "a100-sxm", "ib200"),
    ("json", Log(470), "h100-sxm", "nvlink"),
    ("current", Log(478, per_iteration=True, timestamps=True), "h100-sxm", "nvlink"),
    ("name in the footer", Log(460, TWO), "h100-sxm", "ib400"),
    ("kubectl timestamps", Log(460, TWO), "h100-sxm", "roce400"),
    ("current", Log(48.5, tuple(NODES), gpus=1), "h100-sxm", "ib400"),
    ("hashes stripped", Log(690, TWO, gpu="NVIDIA B200"), "b200", "ib400"),
    ("collapsed", Log(315, gpu="AMD Instinct MI300X", generation=3), "mi300x", "nvlink"),
]
OVER_SOCKETS = "node01:7:9 [0] NCCL INFO Using network Socket\n" + Log(1.2, TWO).text()
BAD = {
    "slow table alone": "\n".join([*Log(2.5, TWO).header(), *Log(2.5, TWO).rows()]),
    "socket fallback": OVER_SOCKETS,
    "no mpi": interleaved(Log(gpus=1, collective="broadcast")),
    "single rank": re.sub(r"(?<= )478\.00|478(?= \n)", "0.00", Log(gpus=2).text()),
    "wrong values": Log(wrong=3).text(),
    "cut": Log().text().partition("# Out of bounds")[0],
}


@pytest.fixture
def save(tmp_path):
    """save(*texts): a new folder with a log for each text."""

    def save(*texts):
        folder = tmp_path / f"logs{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        for number, text in enumerate(texts):
            (folder / f"{number:03}.log").write_bytes(text.encode())
        return folder

    return save


@pytest.mark.parametrize(("form", "log", "sku", "fabric"), HEALTHY)
def test_a_healthy_all_reduce_is_read_and_clears_its_floor(cli, save, form, log, sku, fabric):
    folder = save(FORMATS[form](log))
    [parsed] = cli("parse", folder, "--json").json["runs"]
    assert (parsed["hosts"], parsed["ranks"]) == (list(log.hosts), log.ranks)
    assert (parsed["complete"], parsed["doubtful_rows"]) == (True, [])
    [run] = cli("ingest", folder, "--sku", sku, "--fabric", fabric, "--json").json["runs"]
    assert (run["collective"], run["verdict"]) == ("all_reduce", "pass")
    assert 0 < run["floor"] < run["busbw"] == pytest.approx(log.busbw, abs=0.01)


def test_each_collective_in_one_file_is_a_run(cli, save):
    names = ["all_reduce", "all_gather", "reduce_scatter", "alltoall", "sendrecv"]
    folder = save("".join(Log(300, collective=name).text() for name in names))
    runs = cli("parse", folder, "--json").json["runs"]
    assert [(run["collective"], len(run["rows"])) for run in runs] == [(n, 4) for n in names]


@pytest.mark.parametrize("name", BAD)
def test_a_bad_run_never_passes_whatever_is_said_of_it(cli, save, name):
    folder = save(BAD[name])
    for options in (["nvlink"], ["ib200"], ["ib200", "--nodes", "a,b"]):
        assert cli("ingest", folder, "--sku", "h100-sxm", "--fabric", *options).code in (1, 3)


def test_a_slow_network_fails_its_floor(cli, save):
    folder = save(Log(2.5, TWO, gpu=A100).text())
    [run] = cli("ingest", folder, "--fabric", "ib200", "--json").json["runs"]
    assert run["reasons"][0] == "below_floor"


def test_ten_healthy_nodes_give_a_baseline_that_finds_a_loss_of_3_5_percent(cli, save):
    cli("ingest", save(*(Log(477 + n / 5, (node,)).text() for n, node in enumerate(NODES))))
    assert cli("status", "--json").json["findings"] == []
    [baseline] = cli("baseline", "propose", "--json").json["baselines"]
    cli("baseline", "approve", baseline["id"], *APPROVAL)
    again = cli("runs", "rejudge", "--all", "--json").json["runs"]
    assert [(run["verdict"], run["baseline_id"]) for run in again] == [("pass", 1)] * 10
    [slow] = cli("ingest", save(Log(478 * 0.965).text()), "--json").json["runs"]
    assert (slow["verdict"], slow["reasons"][0]) == ("fail", "below_baseline")


def test_a_slow_level_is_named_and_not_proposed(cli, save):
    logs = [
        Log(9 if set(pair) & set(TWO) else 45, pair, collective="alltoall").text()
        for pair in combinations(NODES, 2)
    ]
    cli("ingest", save(*logs), "--fabric", "ib400")
    [baseline] = cli("baseline", "propose", "--json").json["baselines"]
    assert baseline["busbw"] == pytest.approx(45)
    assert "two levels" in baseline["notes"][0]


def test_a_pair_that_alone_fails_is_a_path_which_closes_the_gate_until_waived(cli, save):
    error = "node01:7:9 [0] NCCL WARN NET/IB : Got completion from peer x with error 12\n"
    logs = [Log(460, pair).text() + error * (pair == TWO) for pair in combinations(NODES[:5], 2)]
    for day in ("2026-03-01", "2026-03-02"):
        cli("ingest", save(*logs), "--fabric", "ib400", "--cell", "sick", "--at", day)
    [finding] = cli("status", "--json").json["findings"]
    assert (finding["kind"], finding["nodes"]) == ("path", list(TWO))
    assert cli("gate", "cell", "sick").code == 1
    cli("waive", finding["id"], *APPROVAL, "--for", "2d")
    assert cli("gate", "cell", "sick").code == 3
