"""Writes this version's folder under tests/release: `python -m tests.release.freeze`."""

import gzip
import json
import tempfile
from pathlib import Path

import canary
from canary.store import settings
from tests.release import interface
from tests.support.cluster import Cluster
from tests.support.controlplane import control_plane
from tests.support.installation import Installation
from tests.support.kubelet import PlayedKubelet
from tests.support.serving import store_of

# What a later version must still answer from the stored file.
QUESTIONS = (
    "runs list",
    "runs show 1",
    "runs log 1",
    "baseline list",
    "baseline show 1",
    "gate history",
)


def main():
    folder = Path(__file__).parent / canary.__version__
    folder.mkdir()
    with (
        control_plane() as plane,
        PlayedKubelet(plane) as kubelet,
        tempfile.TemporaryDirectory() as scratch,
    ):
        cluster = Cluster(Installation(plane), kubelet, scratch)
        lines = {*interface.declared(), *interface.used(cluster)}
        (folder / "interface.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
        (folder / "canary.yaml").write_text(cluster.config_path.read_text())
        (folder / "baselines.yaml").write_text(cluster.canary("baseline", "export").stdout)
        answers = {line: cluster.canary(*line.split(), "--json").json for line in QUESTIONS}
        (folder / "answers.json").write_text(json.dumps(answers) + "\n")
        with store_of(cluster) as store, store.write() as connection:
            settings.put(connection, settings.SIMULATED, True)
        assert cluster.canary("db", "backup", "released.db").code == 0
        stored = (cluster.folder / "released.db").read_bytes()
        (folder / "simulated.db.gz").write_bytes(gzip.compress(stored, mtime=0))


if __name__ == "__main__":
    main()
