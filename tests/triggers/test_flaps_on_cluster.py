"""From a counter in sysfs to a probe, through real node-exporter, Prometheus and Alertmanager."""

import json
from contextlib import contextmanager
from functools import partial

import httpx
import pytest

from canary.model.jobs import Trigger
from canary.model.runs import Verdict
from tests.support.prometheus import prometheus_server
from tests.support.scheduling import TWO_RAILS
from tests.support.servers import Server, debian_bin, free_port
from tests.support.serving import NO_NIGHTS, Scheduler, requests_of

pytestmark = pytest.mark.slow

QUICK = {"interval": "1s", "quiet": "1s"}
_PORT_FILES = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)"}


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def write(path, text):
    """At once, so that the exporter never reads half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.parents[1] / ".draft"
    draft.write_text(f"{text}\n")
    draft.replace(path)


@contextmanager
def node_exporter(folder):
    """Its address, and a function that sets an HCA's link_downed."""
    hcas, address = folder / "sys/class/infiniband", f"127.0.0.1:{free_port()}"

    def set_link_downed(hca, count):
        write(hcas / hca / "ports/1/counters/link_downed", count)

    for hca in ("mlx5_0", "mlx5_1"):
        for name in ("fw_ver", "board_id", "hca_type"):
            write(hcas / hca / name, "1")
        for name, text in _PORT_FILES.items():
            write(hcas / hca / "ports/1" / name, text)
        set_link_downed(hca, 5)
    argv = [
        debian_bin(["prometheus-node-exporter"]) / "prometheus-node-exporter",
        f"--path.sysfs={folder}/sys",
        "--collector.disable-defaults",
        "--collector.infiniband",
        f"--web.listen-address={address}",
    ]
    with Server(argv, folder / "exporter.log", lambda: answers(f"http://{address}/metrics")):
        yield address, set_link_downed


def relocated_alertmanager(folder):
    """Debian's build reads its templates under /usr, where nothing is installed. A copy reads ./"""
    programs, copy = debian_bin(["prometheus-alertmanager"]), folder / "relocated-alertmanager"
    program = (programs / "prometheus-alertmanager").read_bytes()
    templates = b"/share/prometheus/alertmanager"
    copy.write_bytes(program.replace(b"/usr" + templates, b"././" + templates))
    copy.chmod(0o755)
    (folder / "share").symlink_to(programs.parent / "share")
    return copy


@contextmanager
def alertmanager(folder, webhook, token):
    address = f"127.0.0.1:{free_port()}"
    receiver = {"url": webhook, "http_config": {"authorization": {"credentials_file": str(token)}}}
    often = {"group_wait": "0s", "group_interval": "1s", "repeat_interval": "1s"}
    config = {
        "route": {"receiver": "canary", **often},
        "receivers": [{"name": "canary", "webhook_configs": [receiver]}],
    }
    (folder / "alertmanager.yaml").write_text(json.dumps(config))
    argv = [
        relocated_alertmanager(folder),
        f"--config.file={folder}/alertmanager.yaml",
        f"--storage.path={folder}/alertmanager",
        f"--web.listen-address={address}",
        "--cluster.listen-address=",
    ]
    ready = partial(answers, f"http://{address}/-/ready")
    with Server(argv, folder / "alertmanager.log", ready, cwd=folder):
        yield f"http://{address}"


def flap_tests(cluster):
    return [
        (request.node, [target.rail for target in request.targets], request.verdict)
        for request in requests_of(cluster)
        if request.trigger is Trigger.FLAP
    ]


def test_a_flap_in_sysfs_tests_that_rail_and_a_dead_prometheus_is_blindness(cluster):
    cluster.add_nodes("n1", "n2")
    with (
        node_exporter(cluster.folder) as (address, set_link_downed),
        prometheus_server([(address, {"instance": "n1"})]) as prometheus,
    ):
        cluster.configure(
            pool=TWO_RAILS, nightly=NO_NIGHTS, flaps=QUICK, prometheus={"url": prometheus.url}
        )
        scheduler = Scheduler(cluster).ready()
        prometheus.wait_for("node_infiniband_link_downed_total")
        set_link_downed("mlx5_0", 1)
        set_link_downed("mlx5_1", 6)
        scheduler.wait_for(lambda: flap_tests(cluster) == [("n1", ["b"], Verdict.PASS)], "the test")
        assert [[m.rail for m in job.measurements] for job in cluster.kubelet.launched] == [["b"]]
        assert scheduler.metric("flap_blind_nodes") == 1

        prometheus.stop()
        scheduler.wait_for(lambda: scheduler.metric("flap_blind_nodes") == 2, "blindness")
        scheduler.wait_for(
            lambda: "Cannot reach Prometheus" in scheduler.get("/api/v1/status").text, "the warning"
        )
        cluster.add_nodes("n3")
        scheduler.wait_for(lambda: requests_of(cluster)[-1].node == "n3", "a join all the same")


def test_an_alert_from_alertmanager_tests_its_rail_once_however_often_it_is_sent(cluster):
    token = cluster.folder / "token"
    token.write_text("s3cret-token\n")
    flaps = QUICK | {"webhookTokenFile": str(token)}
    cluster.configure(pool=TWO_RAILS, nightly=NO_NIGHTS, flaps=flaps)
    cluster.add_nodes("n1", "n2")
    scheduler = Scheduler(cluster).ready()
    with alertmanager(cluster.folder, f"http://{scheduler.address}/api/v1/alerts", token) as url:
        labels = {"alertname": "LinkDowned", "instance": "n2:9100", "device": "mlx5_0", "port": "1"}
        httpx.post(f"{url}/api/v2/alerts", json=[{"labels": labels}]).raise_for_status()
        scheduler.wait_for(lambda: len(scheduler.log("alerts_received")) >= 3, "repeats")
        scheduler.wait_for(lambda: flap_tests(cluster) == [("n2", ["a"], Verdict.PASS)], "the test")
    assert len(scheduler.log("flap")) == 1
