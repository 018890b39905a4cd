"""Views, migrations, backups and pruning, on both databases. Logs are synthetic."""

import csv
import io
import re
from contextlib import closing
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import CheckConstraint, inspect, make_url

from canary.model.decisions import Decision, Gate
from canary.store import decisions, versions, views
from canary.store.database import Store, open_store
from canary.store.schema import metadata
from tests.baselines.test_approval import APPROVAL, measure, propose
from tests.support.tables import GIB, Log


@pytest.fixture
def canary(cli, db_url, clock):
    return partial(cli, db=db_url, clock=clock)


def view(canary, name, *options, **settings):
    answer = canary("db", "export", name, *options, **settings)
    assert answer.code == 0, answer.err
    return list(csv.DictReader(io.StringIO(answer.out)))


def record_decision(url, clock, run_ids):
    with closing(open_store(url)) as store, store.write() as connection:
        decisions.add(connection, Decision(Gate.CELL, "c1", clock.now(), (), tuple(run_ids)))


def test_the_migrations_equal_the_models(db_url):
    with closing(open_store(db_url)) as store, store.read() as connection:
        schema = metadata
        assert compare_metadata(MigrationContext.configure(connection), schema) == []
        # Alembic does not compare these.
        for table in schema.tables.values():
            made = {each["name"] for each in inspect(connection).get_check_constraints(table.name)}
            assert made == {c.name for c in table.constraints if isinstance(c, CheckConstraint)}
            where = f"{connection.dialect.name}_where"
            indexes = inspect(connection).get_indexes(table.name)
            partial = {each["name"] for each in indexes if where in each.get("dialect_options", ())}
            assert partial == {i.name for i in table.indexes if i.dialect_kwargs[where] is not None}


def test_an_older_schema_is_upgraded(canary, db_url):
    url = make_url(db_url.replace("postgresql://", "postgresql+psycopg://"))
    with closing(Store(url)) as store, store.write() as connection:
        command.upgrade(versions.alembic_config(connection), versions.known()[0])
    assert canary("db", "upgrade", "--json").json["schema"] == versions.known()[-1]
    assert view(canary, "runs") == []


def test_a_newer_schema_is_refused_untouched(canary, db_url, tmp_path):
    measure(canary, tmp_path, [478], "--at", "2020-01-01")
    measure(canary, tmp_path, [478])

    def contents(store):
        with store.read() as connection:
            rows = [connection.execute(t.select()).all() for t in metadata.sorted_tables]
            return versions.stored(connection), rows

    with closing(open_store(db_url)) as store:
        with store.write() as connection:
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
        before = contents(store)
        for arguments in (("db", "upgrade"), ("db", "prune"), ("ingest", tmp_path, "--cell", "x")):
            answer = canary(*arguments)
            assert (answer.code, "newer" in answer.err) == (2, True)
        assert contents(store) == before


def test_the_views_show_runs_nodes_and_every_size(canary, tmp_path):
    log = Log(48.5, ("n2", "n1"), gpus=1, sizes=(GIB, 2 * GIB))
    doubles = [
        row.replace("float", "int32").replace("sum", "max")
        for row in log.rows()  # as with `-d all -o all`
    ]
    lines = [*log.preamble(), *log.header(), *log.rows(), *doubles, *log.footer()]
    (tmp_path / "a.log").write_text("\n".join(lines))
    canary("ingest", tmp_path / "a.log", "--fabric", "ib400", "--cell", "=cmd()", "--driver", "570")
    [run] = view(canary, "runs")
    assert (run["nodes"], run["at"], run["proven"]) == ("n2,n1", "2026-03-02T02:00:00Z", "False")
    assert (run["cell"], run["verdict"], run["busbw"]) == ("'=cmd()", "pass", "48.5")
    members = view(canary, "run_nodes")
    assert [(row["node"], row["driver"]) for row in members] == [("n1", "570"), ("n2", "570")]
    sizes = view(canary, "sizes")
    assert [(row["size_bytes"], row["dtype"], row["redop"]) for row in sizes] == [
        (str(size), *kind) for kind in (("float", "sum"), ("int32", "max")) for size in log.sizes
    ]
    assert {row["in_place_busbw"] for row in sizes} == {"48.5"}
    assert view(canary, "sizes", "--since", "2026-03-03") == []
    assert canary("db", "export", "runs; DROP TABLE runs").code == 2


def test_the_manual_lists_every_column_and_its_queries_run(canary, db_url, tmp_path):
    measure(canary, tmp_path, [478] * 8 + [300])
    canary("baseline", "approve", propose(canary)["id"], *APPROVAL)
    manual = (Path(__file__).parents[2] / "docs/reference/sql.md").read_text()
    with closing(open_store(db_url)) as store, store.read() as connection:
        for name in views.names(connection):
            headers, rows = views.read(connection, name)
            assert all(len(row) == len(headers) for row in rows)
            [entry] = re.findall(rf"^\| `review_{name}` .*", manual, re.MULTILINE)
            assert [header for header in headers if f"`{header}`" not in entry] == []
        queries = re.findall(r"```sql\n(SELECT.*?)```", manual, re.DOTALL)
        assert queries
        assert all(connection.exec_driver_sql(query).all() for query in queries)


def test_a_backup_is_a_store_and_restores_to_either_database(canary, cli, postgres, tmp_path):
    measure(canary, tmp_path, [478] * 8)
    canary("baseline", "approve", propose(canary)["id"], *APPROVAL)
    file = tmp_path / "backup.db"
    assert canary("db", "backup", file).code == 0
    assert canary("db", "backup", file).code == 2
    assert canary("db", "restore", file).code == 2
    restored = postgres.new_database()
    assert canary("db", "restore", file, db=restored).code == 0
    for url in (f"sqlite:///{file}", restored):
        for name in ("runs", "baselines", "baseline_changes"):
            assert view(canary, name, db=url) == view(canary, name)
        assert canary("runs", "log", 8, db=url).out == canary("runs", "log", 8).out != ""
    [later] = measure(partial(cli, db=restored), tmp_path, [460])
    assert (later["id"], later["reasons"][0]) == (9, "below_baseline")


def test_pruning_keeps_the_evidence_of_baselines_and_gates(canary, db_url, tmp_path, clock):
    def ids(runs):
        return [run["id"] for run in runs]

    learned_from = ids(measure(canary, tmp_path, [478] * 8))
    canary("baseline", "approve", propose(canary)["id"], *APPROVAL)
    clock.sleep(60)
    gated, *ordinary = ids(measure(canary, tmp_path, [477] * 8))
    record_decision(db_url, clock, [gated])
    clock.sleep(60)
    newest = ids(measure(canary, tmp_path, [476] * 8))
    clock.sleep(timedelta(days=100).total_seconds())

    def with_logs():
        return [int(run["run_id"]) for run in view(canary, "runs") if run["log_name"]]

    evidence = [*learned_from, gated, *newest]
    assert canary("db", "prune", "--older-than", "1d", "--dry-run", "--json").json["runs"] == 7
    assert len(with_logs()) == 24
    canary("db", "prune")
    assert (with_logs(), len(view(canary, "runs"))) == (evidence, 24)
    assert canary("runs", "rejudge", "--all", "--json").json["without_log"] == ordinary
    assert canary("db", "prune", "--older-than", "1d", "--json").json["kept_as_evidence"] == 17
    assert (with_logs(), len(view(canary, "runs"))) == (evidence, 17)
