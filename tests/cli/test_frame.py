"""What every command has in common: options, errors and exit codes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from canary.cli.main import app
from canary.cli.output import print_csv, print_table
from tests.support.simulated import h100_config


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "canary.yaml"
    path.write_text(yaml.safe_dump(h100_config().model_dump(mode="json", exclude_unset=True)))
    return path


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from canary.cli.main import execute; execute(['--help']); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "Usage: canary" in loaded
    assert not {"sqlalchemy", "kubernetes", "numpy", "httpx"} & set(loaded.split())


def test_the_help_lists_the_commands_that_the_modules_have():
    root = typer.main.get_command(app)
    listed = root.list_commands(None)
    assert root.get_command(None, "loads-them-all") is None
    assert sorted(listed) == sorted(root.commands)


def test_shared_options_work_before_and_after_the_command(cli, tmp_path):
    for name, arguments in (("a", "--db {} runs list"), ("b", "runs list --db {}")):
        assert cli(*arguments.format(f"sqlite:///{tmp_path}/{name}.db").split()).code == 0
        assert (tmp_path / f"{name}.db").exists()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("run --no-such-option", "No such option"),
        ("stauts", "Did you mean 'status'"),
        ("run", "canary init"),
        ("run --config /no/such/file", "Cannot read /no/such/file"),
        ("run --rail z --config {config}", "no rail named 'z'. There are: a, b"),
        ("run --timeout soon --config {config}", "not a duration"),
        ("runs show 99999999999999999999", "There is no run"),
        ("runs list --node a\udcff", "not valid UTF-8"),
        ("runs list --since whenever", "whenever"),
        ("runs list --db mysql://user:hunter2@127.0.0.1/db", "cannot be the store"),
        ("runs list --db hunter2", "not a database URL"),
    ],
)
def test_bad_usage_exits_2_with_its_cause(cli, config, arguments, complaint):
    answer = cli(*arguments.format(config=config).split())
    assert answer.code == 2
    assert complaint in answer.err
    assert "hunter2" not in answer.err


def test_without_a_cluster_a_run_is_unknown_and_json_stays_one_object(cli, config):
    answer = cli("run", "--json", "--config", config)
    assert answer.code == 3
    assert "kubeconfig" in answer.json["error"]["cause"] + answer.json["error"]["remedy"]


def test_a_crash_exits_neither_0_nor_1(cli, monkeypatch):
    monkeypatch.setattr("canary.store.runs.search", lambda *_: 1 / 0)
    answer = cli("runs", "list")
    assert answer.code == 3
    assert "ZeroDivisionError" in answer.err
    assert "Traceback" not in answer.err


def test_a_dry_run_needs_no_cluster_and_prints_no_key(cli, config, tmp_path):
    answer = cli("run", "--rail", "a", "--dry-run", "--config", config)
    assert [item["kind"] for item in yaml.safe_load_all(answer.out)] == ["Job", "Secret", "Service"]
    assert "=mlx5_0:1" in answer.out
    assert "PRIVATE KEY" not in answer.out
    assert not (tmp_path / "canary.db").exists()


def test_users_text_steers_neither_a_terminal_nor_a_spreadsheet(capsys):
    print_table(["NODE"], [["\x1b[2J[bold]x[/bold]"]])
    print_csv(["node", "change"], [["=1+1", -2.5]])
    printed = capsys.readouterr().out
    assert "\\x1b[2J[bold]x[/bold]" in printed
    assert "'=1+1,-2.5" in printed


def test_output_that_cannot_be_written_exits_3(sqlite_url):
    command = [sys.executable, "-m", "canary", "runs", "list", "--db", sqlite_url]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=buffered)
    assert (done.returncode, b"No space left" in done.stderr) == (3, True)
