"""One real control plane serves all tests that ask for it. `cluster` empties it after each."""

import pytest

from tests.support.cluster import Cluster, Result
from tests.support.controlplane import control_plane
from tests.support.installation import Installation
from tests.support.kubelet import PlayedKubelet


@pytest.fixture(scope="session")
def plane():
    with control_plane() as plane:
        yield plane


@pytest.fixture(scope="session")
def installation(plane):
    return Installation(plane)


@pytest.fixture(scope="session")
def kubelet(plane):
    with PlayedKubelet(plane) as kubelet:
        yield kubelet


@pytest.fixture
def cluster(installation, kubelet, tmp_path):
    cluster = Cluster(installation, kubelet, tmp_path)
    yield cluster
    cluster.close()


@pytest.fixture
def canary(cluster, cli, monkeypatch):
    """As `cluster.canary`, but in this process, which saves a second or two of start-up."""

    def run(*arguments, **variables):
        with monkeypatch.context() as patch:
            environment = cluster.environment(**variables)
            for name in ("KUBECONFIG", "CANARY_CONFIG", "COLUMNS"):
                patch.setenv(name, environment[name])
            answer = cli(*arguments, db=environment["CANARY_DB"])
        return Result(answer.code, answer.out, answer.err)

    return run
