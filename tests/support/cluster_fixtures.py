"""One real control plane serves all tests that ask for it. `cluster` empties it after each."""

import pytest

from tests.support.cluster import Cluster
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
def canary(cluster):
    return cluster.canary
