"""`canary serve` as its users run it."""

import signal
import socket
from datetime import UTC, datetime, timedelta

import pytest

from canary.model.jobs import Trigger
from canary.model.runs import Verdict
from canary.server.metrics import LABELS
from canary.server.webhook import MAX_BODY
from canary.store import settings
from tests.support.kubelet import Fault
from tests.support.prometheus import promtool
from tests.support.proxy import api_proxy
from tests.support.scheduling import TWO_RAILS
from tests.support.serving import HELD, NO_NIGHTS, STARTUP_TAINT, Scheduler, requests_of, store_of


def verdicts(cluster):
    return [(request.node, request.verdict) for request in requests_of(cluster)]


def test_a_joining_node_is_let_in_on_a_pass_and_a_slow_one_is_kept_out(cluster):
    cluster.configure(pool=TWO_RAILS, nightly=NO_NIGHTS, join={"startupTaint": STARTUP_TAINT})
    cluster.install()
    cluster.add_nodes("n1", "n2", "n3", "n4", "taken")
    cluster.add_tenant("taken", name="secret-project")
    cluster.hardware.speeds["slow", "mlx5_1"] = 0.5
    scheduler = Scheduler(cluster).ready()
    assert requests_of(cluster) == []
    assert scheduler.metric("busbw_floor_ratio") is None

    cluster.add_nodes("good", "slow", taints=HELD)
    expected = {("good", Verdict.PASS), ("slow", Verdict.FAIL)}
    scheduler.wait_for(lambda: set(verdicts(cluster)) == expected, "both verdicts")
    scheduler.wait_for(lambda: not cluster.taints("good"), "the taint to be lifted")
    assert cluster.taints("slow") == {STARTUP_TAINT}
    scheduler.wait_for(
        lambda: "fail" in cluster.node("slow")["metadata"].get("annotations", {}).values(), "a mark"
    )

    (finding,) = scheduler.get("/api/v1/status?cell=c1").json()["findings"]
    assert (finding["kind"], finding["nodes"], finding["rail"]) == ("port", ["slow"], "b")
    assert scheduler.metric("finding_open", node="slow", rail="b") == 1
    assert scheduler.metric("busbw_floor_ratio", node="slow", rail="b") < 1
    assert 40e9 < scheduler.metric("busbw_bytes_per_second", node="good", rail="a") < 50e9
    assert scheduler.metric("gpu_seconds_total", trigger="join") is not None
    assert scheduler.metric("nodes", state="busy") == 1
    assert scheduler.metric("evidence_age_seconds", node="taken") == float("inf")
    page = scheduler.get("/metrics").text
    promtool("check", "metrics", input=page)
    assert "secret-project" not in page + scheduler.command.stderr and "probe-" not in page
    assert LABELS.issuperset(scheduler.samples("busbw_floor_ratio")[0].labels)

    for path, code in (("cell/c1", 409), ("node/slow", 409), ("node/n1", 503), ("cell/c9", 404)):
        assert scheduler.get(f"/api/v1/gates/{path}").status_code == code, path
    assert scheduler.get("/api/v1/gates/cell/c1/").status_code == 404
    assert scheduler.get("/").status_code == 200
    assert cluster.canary("gate", "node", "good").code == 0
    assert scheduler.get("/api/v1/gates/node/good").json()["decision"] == "open"
    cluster.patch_node("good", status={"nodeInfo": {"bootID": "second"}})
    scheduler.wait_for(lambda: requests_of(cluster)[-1].trigger is Trigger.CHANGE, "a retest")
    assert scheduler.get("/api/v1/gates/node/good").status_code == 503
    assert not scheduler.log("part_failed")


def test_a_missed_night_is_swept_and_its_baselines_open_the_gate_once_approved(cluster, cli):
    hour = (datetime.now(UTC).hour + 12) % 24
    config = cluster.configure(
        pool=TWO_RAILS, nightly={"cron": f"0 {hour} * * *"}, baselines={"minNodes": 4}
    )
    cluster.add_nodes("n1", "n2", leaf="l1")
    cluster.add_nodes("n3", "n4", leaf="l2")
    with store_of(cluster) as store, store.write() as connection:
        since = (datetime.now(UTC) - timedelta(days=2)).isoformat()
        schedule = {"schedule": [True, config.nightly.cron, "UTC"], "since": since}
        settings.put(connection, "nightly_schedule", schedule)
    scheduler = Scheduler(cluster).ready()
    (ended,) = scheduler.wait_for(lambda: scheduler.log("night_ended"), "the night to end")
    assert (ended["nodes"], scheduler.log("night_started")[0]["missed"]) == ({"pass": 4}, 1)
    assert {request.trigger for request in requests_of(cluster)} == {Trigger.NIGHTLY}
    assert scheduler.metric("evidence_age_seconds", node="n1") < 600
    assert scheduler.get("/api/v1/gates/cell/c1").status_code != 200

    for baseline in ended["proposed"]:
        approval = ("baseline", "approve", baseline, "--by", "ops", "--reason", "first night")
        assert cli(*approval, db=cluster.db).code == 0
    gate = scheduler.get("/api/v1/gates/cell/c1")
    assert (gate.status_code, gate.json()["reasons"]) == (200, [])

    status = cluster.canary("status").stdout
    assert "Blind to flaps: no Prometheus is configured" in status
    assert scheduler.metric("flap_blind_nodes", cell="c1") == 4


def test_sigterm_leaves_a_running_probe_for_the_next_start_to_adopt(cluster):
    cluster.configure(pool={"fabric": "nvlink", "rails": {}}, nightly=NO_NIGHTS)
    cluster.kubelet.faults["new"] = Fault.NEVER_ENDS
    first = Scheduler(cluster).ready()
    cluster.add_nodes("new")
    first.wait_for(cluster.kubelet.running, "the probe to run")
    first.process.send_signal(signal.SIGTERM)
    assert first.command.wait().code == 0
    assert first.log()[-1] | {"time": ""} == {"time": "", "level": "info", "event": "stopped"}

    cluster.kubelet.faults.clear()
    second = Scheduler(cluster)
    second.wait_for(lambda: verdicts(cluster) == [("new", Verdict.PASS)], "the verdict")
    assert len(cluster.kubelet.launched) == 1
    cluster.wait_until_clean()


def test_it_rides_out_throttling_and_a_restart_of_the_api_server(cluster):
    cluster.configure(pool={"fabric": "nvlink", "rails": {}}, nightly=NO_NIGHTS)
    cluster.add_nodes("old")
    cluster.kubelet.faults["new"] = Fault.NEVER_ENDS
    with api_proxy(cluster) as proxy:
        scheduler = Scheduler(cluster, KUBECONFIG=proxy.kubeconfig).ready()
        proxy.throttling = True
        cluster.add_nodes("new")
        scheduler.wait_for(lambda: proxy.throttled >= 2, "requests to be refused")
        proxy.throttling = False
        scheduler.wait_for(cluster.kubelet.running, "the probe to run")

        cluster.plane.apiserver.stop()
        scheduler.wait_for(lambda: not scheduler.is_ready(), "the outage to show")
        assert scheduler.get("/healthz").status_code == 200
        assert scheduler.get("/api/v1/gates/cell/c1").status_code == 503
        scheduler.wait_for(lambda: scheduler.metric("part_up", part="joins") == 0, "the metric")
        cluster.plane.apiserver.start()
        cluster.kubelet.faults.clear()
        scheduler.wait_for(lambda: verdicts(cluster) == [("new", Verdict.PASS)], "the verdict")
        assert scheduler.ready() and len(cluster.kubelet.launched) == 1


def test_another_store_can_neither_serve_nor_pause_the_cluster(cluster):
    token = cluster.folder / "token"
    token.write_text("s3cret-token\n")
    cluster.configure(nightly=NO_NIGHTS, flaps={"webhookTokenFile": str(token)})
    scheduler = Scheduler(cluster).ready()
    other = f"sqlite:///{cluster.folder}/other.db"
    for arguments in (("serve", "--listen", "127.0.0.1:0"), ("pause",)):
        refused = cluster.canary(*arguments, CANARY_DB=other)
        assert refused.code == 2 and "This cluster's store is" in refused.stderr

    def post(token="s3cret-token", **body):
        headers = {"Authorization": f"Bearer {token}"}
        return scheduler.request("POST", "/api/v1/alerts", headers=headers, **body).status_code

    valid = {"version": "4", "alerts": []}
    assert [post(json=valid), post("wrong", json=valid), post(content="[")] == [200, 401, 400]
    assert post(content=iter([b" " * MAX_BODY, b"{}"])) == 413
    token.write_text("rotated")
    assert [post(json=valid), post("rotated", json=valid)] == [401, 200]
    assert "s3cret-token" not in scheduler.command.stderr


@pytest.mark.parametrize(
    ("listen", "said"), [("8080", "not HOST:PORT"), ("127.0.0.1:{taken}", "already in use")]
)
def test_an_address_that_cannot_be_used_is_a_usage_error(cluster, cli, listen, said):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = listen.format(taken=taken.getsockname()[1])
        answer = cli("serve", "--config", cluster.config_path, "--listen", listen)
    assert answer.code == 2 and said in answer.err
