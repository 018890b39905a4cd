"""Proposing, approving, retiring and sharing baselines, on both databases. Logs are synthetic."""

from datetime import timedelta
from functools import partial

import pytest
import yaml

from canary.errors import StoreError
from canary.store.database import open_store
from tests.support.tables import Log

pytestmark = pytest.mark.slow

APPROVAL = ("--by", "fabric-team", "--reason", "acceptance")


@pytest.fixture
def canary(cli, sqlite_url, clock):
    return partial(cli, db=sqlite_url, clock=clock)


@pytest.fixture
def on_both(cli, db_url, clock):
    return partial(cli, db=db_url, clock=clock)


def measure(canary, folder, speeds, *options, **log):
    """One run on each of n0, n1, ... at these speeds."""
    batch = folder / f"batch{len(list(folder.glob('batch*')))}"
    batch.mkdir()
    for number, speed in enumerate(speeds):
        (batch / f"{number:03}.log").write_text(Log(speed, (f"n{number}",), **log).text())
    return canary("ingest", batch, "--json", *options).json["runs"]


def propose(canary, *options):
    [baseline] = canary("baseline", "propose", "--json", *options).json["baselines"]
    return baseline


def states(canary):
    return [each["state"] for each in canary("baseline", "list", "--json").json["baselines"]]


def test_a_baseline_is_versioned_reversible_and_recorded_with_each_verdict(
    on_both, tmp_path, clock
):
    canary = on_both
    measure(canary, tmp_path, [470] * 8, "--at", "2024-01-01")
    first = propose(canary)
    assert (first["busbw"], first["tolerance"], len(first["curve"])) == (470, 0.025, 4)
    assert measure(canary, tmp_path, [450], "--at", "2023-01-01")[0]["verdict"] == "pass"
    canary("baseline", "approve", first["id"], *APPROVAL)

    measure(canary, tmp_path, [480] * 8)
    second = propose(canary)
    assert (second["busbw"], second["version"], states(canary)[0]) == (480, 2, "approved")
    canary("baseline", "approve", second["id"], *APPROVAL)
    assert states(canary) == ["superseded", "approved"]
    [slow] = measure(canary, tmp_path, [465])
    assert (slow["reasons"][0], slow["baseline_id"]) == ("below_baseline", second["id"])

    clock.sleep(60)
    canary("baseline", "approve", first["id"], "--by", "capacity-team", "--reason", "rolled back")
    assert states(canary) == ["approved", "superseded"]
    assert canary("runs", "show", slow["id"], "--json").json["runs"][0]["baseline"] == 480
    canary("baseline", "retire", first["id"], *APPROVAL)
    [shown] = canary("baseline", "show", first["id"], "--json").json["baselines"]
    assert [(change["state"], change["by"]) for change in shown["history"]] == [
        ("proposed", ""), ("approved", "fabric-team"), ("superseded", "fabric-team"),
        ("approved", "capacity-team"), ("retired", "fabric-team"),
    ]  # fmt: skip
    assert len(shown["evidence"]) == 8
    assert measure(canary, tmp_path, [440])[0]["baseline"] is None


def test_the_database_itself_guards_baselines(on_both, db_url, tmp_path):
    for speed in (470, 480):
        measure(on_both, tmp_path, [speed] * 8)
        on_both("baseline", "approve", propose(on_both)["id"], *APPROVAL)
    store = open_store(db_url)
    for statement, refusal in {
        "UPDATE baselines SET state = 'approved'": "(?i)unique",
        "UPDATE baselines SET busbw = 1": "cannot be changed",
        "DELETE FROM baselines": "cannot be changed",
        "UPDATE baseline_changes SET changed_by = 'x'": "cannot be changed",
    }.items():
        with pytest.raises(StoreError, match=refusal), store.write() as connection:
            connection.exec_driver_sql(statement)
    store.close()


def test_too_few_nodes_give_no_proposal_and_the_number_missing(canary, tmp_path):
    measure(canary, tmp_path, [478] * 5)
    answer = canary("baseline", "propose")
    assert (answer.code, "3 missing" in answer.out) == (3, True)
    assert propose(canary, "--min-nodes", 5)["node_count"] == 5


def test_since_narrows_the_runs(canary, tmp_path, clock):
    measure(canary, tmp_path, [478] * 8)
    clock.sleep(timedelta(days=900).total_seconds())
    assert canary("baseline", "propose", "--since", "30d").code == 3
    assert propose(canary)["busbw"] == 478


def test_failed_cut_and_corrupt_runs_are_left_out_and_counted(canary, tmp_path):
    measure(canary, tmp_path, [478] * 8 + [300])
    measure(canary, tmp_path, [490] * 8, wrong=3)
    (tmp_path / "cut.log").write_text("\n".join(Log(490).text().split("\n")[:-5]))
    canary("ingest", tmp_path / "cut.log")
    baseline = propose(canary)
    assert baseline["busbw"] == 478
    notes = " ".join(baseline["notes"])
    assert all(words in notes for words in ("below_floor", "8 wrong_values", "1 incomplete"))


def test_a_fleet_that_is_now_under_the_floor_gets_no_proposal(canary, tmp_path):
    measure(canary, tmp_path, [478] * 10, "--at", "2025-01-01")
    measure(canary, tmp_path, [300] * 10)
    answer = canary("baseline", "propose", "--json").json
    assert answer["baselines"] == []
    assert "below_floor" in " ".join(answer["refused"][0]["notes"])


def test_a_lower_baseline_has_to_be_asked_for(canary, tmp_path):
    measure(canary, tmp_path, [478] * 8, "--at", "2025-01-01")
    canary("baseline", "approve", propose(canary)["id"], *APPROVAL)
    measure(canary, tmp_path, [455] * 8)
    assert canary("baseline", "propose").code == 3
    assert propose(canary, "--allow-lower")["busbw"] == 455
    assert states(canary) == ["approved", "proposed"]


def test_proposing_again_adds_nothing(canary, tmp_path):
    measure(canary, tmp_path, [478] * 8)
    assert propose(canary) == propose(canary)


def test_an_unknown_sku_earns_a_baseline(canary, tmp_path):
    runs = measure(canary, tmp_path, [200] * 8, gpu="Acme Z9")
    assert {run["reasons"][0] for run in runs} == {"no_reference"}
    canary("baseline", "approve", propose(canary)["id"], *APPROVAL)
    later = measure(canary, tmp_path, [201, 190], gpu="Acme Z9")
    assert [run["verdict"] for run in later] == ["pass", "fail"]


def test_rejudging_applies_a_baseline_and_keeps_the_earlier_verdict(on_both, tmp_path):
    *_, slow = measure(on_both, tmp_path, [478] * 8 + [455])
    on_both("baseline", "approve", propose(on_both)["id"], *APPROVAL)
    assert on_both("runs", "rejudge", "--all").code == 1
    on_both("runs", "rejudge", slow["id"])
    [run] = on_both("runs", "show", slow["id"], "--json").json["runs"]
    assert (run["verdict"], run["baseline"]) == ("fail", 478)
    assert [old["verdict"] for old in run["earlier_verdicts"]] == ["pass"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("approve", 1, "--by", " ", "--reason", "x"),
        ("approve", 99, *APPROVAL),
        ("show", 10**30),
        ("retire", 0),
        ("import", "absent.yaml"),
    ],
)
def test_a_mistaken_request_changes_nothing(canary, tmp_path, arguments):
    measure(canary, tmp_path, [478] * 8)
    propose(canary)
    assert canary("baseline", *arguments).code == 2
    assert states(canary) == ["proposed"]


@pytest.fixture
def exported(cli, tmp_path):
    first_site = partial(cli, db=f"sqlite:///{tmp_path / 'first.db'}")
    measure(first_site, tmp_path, [478 + number / 10 for number in range(8)])
    first_site("baseline", "approve", propose(first_site)["id"], *APPROVAL)
    first_site("baseline", "export", "-o", tmp_path / "baselines.yaml")
    return tmp_path / "baselines.yaml"


def test_another_site_starts_from_an_export(on_both, exported, tmp_path):
    on_both("baseline", "import", exported)
    assert states(on_both) == ["proposed"]
    for _ in range(2):
        on_both("baseline", "import", exported, *APPROVAL)
    assert states(on_both) == ["approved"]
    assert measure(on_both, tmp_path, [460])[0]["reasons"][0] == "below_baseline"
    [ours], [theirs] = (
        yaml.safe_load(text)["baselines"]
        for text in (on_both("baseline", "export").out, exported.read_text())
    )
    assert ours | {"approved": None} == theirs | {"approved": None}


@pytest.mark.parametrize(
    ("old", "new"),
    [("tolerance: 0.025", "tolerance: 0.9"), ("  busbw: 478.35", "  busbw: .nan"), ("1x8", "big")],
)
def test_a_mistake_in_a_baseline_file_is_named_with_its_line(canary, exported, old, new):
    exported.write_text(exported.read_text().replace(old, new))
    answer = canary("baseline", "import", exported)
    assert (answer.code, ", line " in answer.err, states(canary)) == (2, True, [])
