"""`status`, `gate cell` and `waive` with no cluster, on public logs."""

import pytest

pytestmark = pytest.mark.slow

FAILING_PAIRS = [(2, 8), (3, 8), (5, 16), (7, 16), (8, 9)]


@pytest.fixture
def series(shared):
    return shared / "corpus" / "series"


def test_the_healthy_ten_nodes_give_no_finding(cli, series):
    cli("ingest", series / "h100-pairwise-10-nodes-healthy", series / "h100-single-node-10-nodes")
    answer = cli("status", "--json")
    assert answer.code == 0
    assert (answer.json["findings"], answer.json["doubts"]) == ([], [])
    assert answer.json["cells"][0]["nodes"] == 10


@pytest.mark.slow
def test_the_sick_clusters_five_pairs_are_paths_which_close_its_gate_until_waived(cli, series):
    cli("ingest", series / "h100-pairwise-17-nodes-unhealthy", "--cell", "sick")
    found = cli("status", "--cell", "sick", "--json").json["findings"]
    assert [(finding["kind"], finding["nodes"]) for finding in found] == [
        ("path", [f"node{a:02}", f"node{b:02}"]) for a, b in FAILING_PAIRS
    ]
    assert all(len(finding["evidence"]) >= 2 for finding in found)
    assert "The path between node03 and node08" in cli("status").out

    closed = cli("gate", "cell", "sick", "--json")
    assert (closed.code, closed.json["decision"]) == (1, "closed")
    assert set(closed.json["evidence"]) == {run for f in found for run in f["evidence"]}

    for finding in found:
        cli("waive", finding["id"], "--by", "ops", "--reason", "\x1b[2Jknown", "--for", "2d")
    waived = cli("gate", "cell", "sick")
    assert waived.code == 3
    assert "\\x1b[2Jknown" in waived.out

    assert cli("waive", "--revoke", 1).code == 0
    assert len(cli("waive", "--list", "--json").json["waivers"]) == 4
    assert cli("gate", "cell", "sick").code == 1
    recorded = cli("gate", "history", "sick", "--json").json["decisions"]
    assert [each["decision"] for each in recorded] == ["closed", "unknown", "closed"]


def test_an_empty_store_has_a_status_and_no_open_gate(cli):
    assert "Nothing has been measured" in cli("status").out
    answer = cli("gate", "cell", "c1", "--json")
    assert answer.code == 3
    assert [reason["code"] for reason in answer.json["reasons"]] == ["no_inventory", "empty_cell"]


GRANT = ("--by", "ops", "--reason", "why", "--for", "1d")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("status", "--cell", "nowhere"), "No cell is named 'nowhere'"),
        (("gate", "cell", ""), "name is empty"),
        (("gate", "cell", "c1", "--wait"), "Add --run"),
        (("gate", "cell", "c1", "--run"), "No configuration"),
        (("gate", "node", "n1"), "No configuration"),
        (("waive", *GRANT), "one finding, one node or one port"),
        (("waive", 1, "--node", "n1", *GRANT), "one finding, one node or one port"),
        (("waive", 10**30, *GRANT), "does not exist"),
        (("waive", "--node", "n1", *GRANT[:4]), "an owner, a reason and an expiry"),
        (("waive", "--node", "n1", *GRANT, "--by", " "), "an owner, a reason and an expiry"),
        (("waive", "--node", "n1", *GRANT, "--for", "soon"), "not a duration"),
        (("waive", "--revoke", 7), "No waiver 7"),
        (("waive", "--list", "--node", "n1"), "stand alone"),
    ],
)
def test_bad_usage_is_explained(cli, arguments, complaint):
    answer = cli(*arguments)
    assert answer.code == 2
    assert complaint in answer.err
