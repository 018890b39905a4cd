"""Installed outside the checkout, the package is whole, and the demo tells its story."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.simulated import outside_log

ROOT = Path(__file__).resolve().parents[2]


def run(*argv, cwd, **variables):
    environment = {**os.environ, **variables}
    done = subprocess.run(argv, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(folder):
    """By way of the source archive, which must be whole too."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that what is not yet committed is tested too."""
    repository = folder / "repository"
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), names.split("\0")):
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, repository / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for words in (("init",), ("add", "."), (*identity, "commit", "--no-gpg-sign", "-m", "Test")):
        run("git", *words, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, pytest.param(git_url, marks=pytest.mark.long)])
@pytest.mark.servers
@pytest.mark.slow
def test_the_installed_command_works_anywhere(source, tmp_path):
    environment, elsewhere = tmp_path / "venv", tmp_path / "elsewhere"
    elsewhere.mkdir()
    venv.create(environment)
    # Borrow the dependencies. Python does not follow this folder's own link to the checkout.
    packages = next(environment.glob("lib/python*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python, canary = environment / "bin/python", environment / "bin/canary"
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    run(python, "-m", "pip", "install", *offline, source(tmp_path), cwd=elsewhere)
    where = run(python, "-c", "import canary; print(canary.__file__)", cwd=elsewhere)
    assert where.startswith(str(packages))

    real_store = tmp_path / "real.db"
    (elsewhere / "n1.log").write_text(outside_log("n1"))
    if source is built_wheel:  # The demo is long, and both sources install the same files.
        check_the_demo(canary, elsewhere, real_store)
    ingested = run(
        canary, "ingest", "n1.log", "--json", "--db", f"sqlite:///{real_store}", cwd=elsewhere
    )
    assert json.loads(ingested)["runs"][0]["floor"] > 400
    manifests = run(canary, "manifests", "--config", ROOT / "examples/canary.yaml", cwd=elsewhere)
    assert "kind: Deployment" in manifests
    assert "sshd" in run(
        canary, "run", "--dry-run", "--config", ROOT / "examples/canary.yaml", cwd=elsewhere
    )


def check_the_demo(canary, elsewhere, real_store):
    demo = json.loads(
        run(canary, "demo", "--json", cwd=elsewhere, CANARY_DB=f"sqlite:///{real_store}")
    )
    assert not real_store.exists()
    assert {run["source"] for run in demo["runs"]} == {"simulated"}
    assert [(f["kind"], f["nodes"], f["rail"]) for f in demo["findings"]] == [
        ("port", ["sim-a6"], "c")
    ]
    decisions = [decision["decision"] for decision in demo["decisions"]]
    assert decisions == ["unknown", "open", "closed", "open", "closed", "open"]
    assert "SIMULATED" in (elsewhere / "canary-demo.html").read_text()
