"""One cluster of real kubelets serves every test here, under the shipped RBAC and policies."""

import pytest

from tests.nodes.cluster import real_cluster
from tests.nodes.operating import Operator


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with real_cluster() as cluster:
        Operator(cluster, tmp_path_factory.mktemp("install")).install()
        yield cluster


@pytest.fixture
def operator(cluster, tmp_path):
    operator = Operator(cluster, tmp_path)
    yield operator
    operator.clear()
