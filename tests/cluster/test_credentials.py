"""Kubeconfigs that the Python client alone would get wrong, against a real API server."""

import base64
import json
import tempfile

import pytest

from canary.cluster.api import connect
from canary.cluster.errors import ForbiddenError
from canary.cluster.paths import path_of
from canary.install.doctor.rights import who_am_i


@pytest.fixture
def connect_as(plane, tmp_path, monkeypatch):
    """Connects with a client certificate of an administrator, embedded in the kubeconfig."""

    def embedded(path):
        return base64.b64encode(path.read_bytes()).decode()

    def make(**more):
        certificate, key = plane.authority.issue("root", group="system:masters")
        user = {"client-certificate-data": embedded(certificate), "client-key-data": embedded(key)}
        cluster = {"server": plane.url, "certificate-authority-data": embedded(plane.ca)}
        content = {
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user | more}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(content))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        return connect()

    return make


def test_no_key_is_on_disk_by_the_time_a_request_is_sent(connect_as, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    for _ in range(2):
        api = connect_as()
        assert (list((tmp_path / "tmp").iterdir()), who_am_i(api)) == ([], "root")


def test_impersonation_has_the_rights_of_whom_it_names(connect_as):
    viewer = connect_as(**{"as": "viewer"})
    with pytest.raises(ForbiddenError, match='"viewer" cannot patch'):
        viewer.patch(path_of("Node", "n1"), {"spec": {"unschedulable": True}})

    named = {"as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.org/k": ["1", "2"]}}
    api = connect_as(**{"as": "ops"}, **named)
    user = api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})["status"]["userInfo"]
    assert (user["uid"], user["groups"][:2]) == ("7", ["a", "b"])
    assert user["extra"] == named["as-user-extra"]
