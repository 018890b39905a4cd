"""`parse` and `ingest` on files as people save them. Logs are synthetic."""

import codecs
import gzip
import io
import sqlite3
from contextlib import closing

import pytest

from canary.model.runs import SIMULATED_MARK
from canary.nccl import limits
from tests.nccl.test_parse import document
from tests.support.tables import Log

TEXT = Log().text()
PAIR = Log(48.5, ("pod-0", "pod-1"), gpus=1)
SAVED = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "powershell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": TEXT.encode("utf-16-be"),
    "latin-1": TEXT.replace(" ", "\xa0").encode("latin-1"),
    "gzip": gzip.compress(TEXT.encode("utf-16")),
    "quoted": ("```\n" + TEXT.replace("\n", "\x1b[0m\n> ") + "```").encode(),
}


@pytest.fixture
def write(tmp_path):
    def write(name, content=TEXT):
        path = tmp_path / "logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def stored(cli, **options):
    return cli("runs", "list", "--json", **options).json["runs"]


@pytest.mark.parametrize("how", SAVED)
def test_a_log_is_the_same_run_however_it_was_saved(cli, write, how):
    clean, saved = write("a.log"), write("b.txt", SAVED[how])
    first, second = cli("parse", clean, saved, "--json").json["runs"]
    assert first | {"file": ""} == second | {"file": ""}
    first, second = cli("ingest", clean, saved, "--json").json["runs"]
    assert (first["id"], first["new"], second["new"]) == (second["id"], True, False)


def test_json_is_read_from_a_chat_message(cli, write):
    message = f"This is from -J:\n> ```json\n> {document()}\n> ```\nIs it slow?"
    [run] = cli("parse", write("a.md", message), "--json").json["runs"]
    assert (run["complete"], len(run["rows"])) == (True, 1)


def test_standard_input_is_read(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(SAVED["gzip"])))
    assert cli("ingest", "-").code == 0


def test_parse_stores_nothing_and_prints_csv(cli, write, tmp_path):
    answer = cli("parse", write("=a.log"), "--csv")
    assert answer.out.splitlines()[1].endswith(",273.14,478.0,0")
    assert (answer.code, (tmp_path / "canary.db").exists()) == (0, False)
    assert cli("parse", write("b.log", "hello")).code == 2


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "holds no output"),
        (bytes(range(256)) * 40, "holds no output"),
        (gzip.compress(TEXT.encode())[:-30], "gzip file is damaged"),
        (b"PK\x03\x04rest", "zip archive"),
        (f"{SIMULATED_MARK}\n{TEXT}", "simulated"),
    ],
    ids=["empty", "binary", "cut gzip", "zip", "simulated"],
)
def test_one_bad_file_is_reported_and_the_others_are_kept(cli, write, content, words):
    write("deep/er/z.log")
    write("README.md", "Logs of March.")
    answer = cli("ingest", write("bad.log", content).parent, "--json")
    [error] = answer.json["errors"]
    assert (answer.code, words in error["error"], "bad.log" in answer.err) == (2, True, True)
    assert (len(stored(cli)), len(answer.json["skipped"])) == (1, 1)


def test_a_failed_run_outranks_an_unreadable_file(cli, write):
    assert cli("ingest", write("slow.log", Log(200).text()), "absent.log").code == 1


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_oversized_file_is_refused(cli, write, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    answer = cli("ingest", write("a.log", pack(TEXT.encode() * 20)))
    assert (answer.code, "Over the limit" in answer.err) == (2, True)


def test_another_time_or_other_nodes_make_another_run(cli, write, db_url):
    path = write("a.log")
    for options in ([], ["--at", "2025-03-01"], ["--nodes", "x"], ["--nodes", "node01"]) * 2:
        assert cli("ingest", path, *options, db=db_url).code == 0
    assert len(stored(cli, db=db_url)) == 3


def test_a_log_that_has_grown_adds_only_its_new_runs(cli, write):
    cli("ingest", write("a.log"))
    answer = cli("ingest", write("a.log", TEXT + Log(477).text()), "--json")
    assert [run["new"] for run in answer.json["runs"]] == [False, True]


def test_options_override_the_log_and_correct_a_stored_run(cli, write, db_url):
    path = write("a.log", PAIR.text())
    names = ("--nodes", "n1,n2", "--rail", "a")
    assert cli("ingest", path, *names, "--driver", "570.1", db=db_url).code == 3
    assert cli("ingest", path, *names, "--fabric", "IB400", "--sku", "h200", db=db_url).code == 0
    assert cli("ingest", path, *names, db=db_url).code == 0
    [run] = cli("runs", "show", 1, "--json", db=db_url).json["runs"]
    assert (run["sku"], run["topology"], run["nodes"]) == ("h200", "2x1-ib400", ["n1", "n2"])
    assert run["node_states"][0]["driver"] == "570.1"
    assert (len(run["earlier_verdicts"]), len(stored(cli, db=db_url))) == (1, 1)


@pytest.mark.parametrize("collective", ["sendrecv", "all_gather"])
def test_another_collective_is_never_judged_as_all_reduce(cli, write, collective):
    path = write("a.log", Log(collective=collective, named=False).text())
    [run] = cli("ingest", path, "--collective", "all_reduce", "--json").json["runs"]
    assert (run["collective"], run["verdict"]) == (collective, "unknown")


@pytest.mark.parametrize(
    "options",
    [
        ("--at", "03/04/2025"),
        ("--at", "2999-01-01"),
        ("--at", "March 2025"),
        ("--at", "2025-03-01 10:00 IST"),
        ("--fabric", "fast"),
        ("--algo", "rign"),
        ("--nodes", "a,a"),
        ("--nodes", "gpu[01-02]"),
    ],
)
def test_a_doubtful_option_is_named_and_nothing_is_stored(cli, write, options):
    answer = cli("ingest", write("a.log"), *options)
    assert (answer.code, options[1] in answer.err, stored(cli)) == (2, True, [])


def test_no_secret_reaches_the_store(cli, write, tmp_path):
    cli("ingest", write("a.json", document()), write("b.log", f"HF_TOKEN=hunter2\n{TEXT}"))
    with closing(sqlite3.connect(tmp_path / "canary.db")) as database:
        bodies = [gzip.decompress(body) for (body,) in database.execute("SELECT body FROM logs")]
        assert "hunter2" not in "".join(database.iterdump())
    assert [b"hunter2" in body for body in bodies] == [False, False]


@pytest.mark.parametrize(
    "index",
    [
        b'file,nodes,at\nsub/a.log,"n1,n2",2025-03-25T00:00:00Z\n',
        "Export of März\n\nFILE;Nodes ;At\r\nsub\\a.log;n1,n2;25.03.2025\r\n;;\r\n".encode(
            "cp1252"
        ),
        "file\tnodes\tat\nsub/a.log\tn1 n2\tMar 25, 2025 2:00 AM UTC+2\n".encode("utf-16"),
        b"sep=,\nfile,nodes,at,remark\nsub/a.log,n1;n2,3/25/25,fine\n",
        b"| file | nodes | at |\n|---|---|---|\n| sub/a.log | n1, n2 | 45741 |\n",
    ],
    ids=["plain", "european", "tabs", "american", "markdown"],
)
def test_an_index_is_read_however_it_was_saved(cli, write, index):
    write("sub/a.log", PAIR.text())
    answer = cli("ingest", "--index", write("index.csv", index), "--fabric", "ib400", "--json")
    [run] = answer.json["runs"]
    assert (answer.code, run["nodes"], run["at"]) == (0, ["n1", "n2"], "2025-03-25T00:00:00Z")


def test_an_ambiguous_date_is_named_with_its_line_until_its_order_is_given(cli, write):
    write("a.log")
    index = write("index.csv", "Title\nfile,at\na.log,2025-01-01\na.log,03/04/2025\n")
    answer = cli("ingest", "--index", index)
    assert (answer.code, "line 4: '03/04/2025' is ambiguous" in answer.err) == (2, True)
    cli("ingest", "--index", index, "--date-order", "dmy")
    assert [run["at"][:10] for run in stored(cli)] == ["2025-01-01", "2025-04-03"]


def test_a_column_whose_other_dates_settle_the_order_is_read(cli, write):
    write("a.log")
    cli("ingest", "--index", write("index.csv", "file,at\na.log,03/04/2025\na.log,03/25/2025\n"))
    assert [run["at"][:10] for run in stored(cli)] == ["2025-03-04", "2025-03-25"]


def test_an_unquoted_list_of_nodes_is_not_cut_short(cli, write):
    write("a.log", PAIR.text())
    answer = cli("ingest", "--index", write("index.csv", "file,nodes\na.log,n1,n2\n"))
    assert (answer.code, "more cells" in answer.err, stored(cli)) == (2, True, [])


@pytest.mark.parametrize(
    ("given", "judged"), [("all_reduce", "unknown"), ("all_gather", "all_gather")]
)
def test_an_option_cannot_name_a_collective_that_the_table_rules_out(cli, write, given, judged):
    log = write("a.log", Log(collective="all_gather", checked=False, named=False).text())
    [run] = cli("ingest", log, "--collective", given, "--json").json["runs"]
    assert run["collective"] == judged


def test_judging_again_lists_only_the_runs_whose_verdict_changed(cli, write):
    speeds = {"good1": 478.0, "good2": 478.5, "slow": 455.0}
    cli("ingest", *(write(f"{n}.log", Log(speed, (n,)).text()) for n, speed in speeds.items()))
    cli("baseline", "propose", "--min-nodes", "2")
    cli("baseline", "approve", "1", "--by", "fabric-team", "--reason", "acceptance")
    assert "No baseline matches" in cli("baseline", "list", "--state", "proposed").out
    shown = cli("runs", "rejudge", "--all").out
    assert "3 of 3 runs changed, 1 in their verdict" in shown
    assert ("slow" in shown, "good1" in shown) == (True, False)
