"""A long-lived process keeps a cell's runs in memory, and must still see what others do to them."""

from datetime import timedelta
from functools import partial

import pytest

from canary.store import recent, runs
from canary.store.recent import RecentRuns
from tests.support.tables import Log

WEEK = timedelta(days=7)


@pytest.fixture
def canary(cli, db_url, clock):
    return partial(cli, db=db_url, clock=clock)


@pytest.fixture
def ingest(canary, tmp_path):
    def ingest(node, busbw, *options):
        (tmp_path / "run.log").write_text(Log(busbw, (node,)).text())
        canary("ingest", tmp_path / "run.log", "--cell", "c1", *options)

    return ingest


def read(store, memory):
    with store.read() as connection:
        return memory.of_cell(connection, "c1", WEEK)


def test_it_follows_new_rejudged_and_pruned_runs(canary, ingest, make_site, db_url, clock):
    store, memory = make_site(db_url).store, RecentRuns()
    ingest("n0", 477, "--at", (clock.now() - timedelta(days=3)).isoformat())
    assert len(read(store, memory)) == 1
    for number, busbw in enumerate([478] * 8 + [455]):
        ingest(f"n{number}", busbw)
    assert [run.verdict for run in read(store, memory)] == ["pass"] * 10

    canary("baseline", "propose")
    canary("baseline", "approve", 1, "--by", "ops", "--reason", "acceptance")
    canary("runs", "rejudge", "--all")
    assert [run.verdict for run in read(store, memory)] == ["pass"] * 9 + ["fail"]

    canary("db", "prune", "--older-than", "1d")
    assert len(read(store, memory)) == 9
    assert read(store, memory) == read(store, RecentRuns())


@pytest.mark.parametrize(("room", "loaded"), [(3, [2, 1]), (1, [2, 3])])
def test_it_loads_only_what_it_had_no_room_for(
    ingest, make_site, db_url, monkeypatch, room, loaded
):
    def by_ids(connection, ids):
        counts.append(len(ids))
        return real(connection, ids)

    store, memory, counts, real = make_site(db_url).store, RecentRuns(), [], runs.by_ids
    monkeypatch.setattr(recent, "_MOST_RUNS_KEPT", room)
    for nodes in (["n0", "n1"], ["n2"]):
        for node in nodes:
            ingest(node, 478)
        with monkeypatch.context() as patch:
            patch.setattr(runs, "by_ids", by_ids)
            read(store, memory)
    assert counts == loaded
