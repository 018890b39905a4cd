"""Passive signs, from made-up series in a real Prometheus."""

from datetime import UTC, datetime

import pytest

from canary.dispatch.foreground import Errand, probe_now
from canary.gates.survey import survey
from canary.model.findings import EventKind
from canary.model.jobs import Trigger
from canary.probes.kinds import targets_of
from canary.signals.links import LinkSource
from canary.signals.watching import catch_up
from canary.store import events, known_nodes
from canary.turns.rules.due import standing_of
from tests.support.prometheus import prometheus_server
from tests.support.scheduling import SimulatedSite

START = datetime(2026, 3, 2, 2, tzinfo=UTC).timestamp()
MINUTES, FROM, UNTIL = range(-10, 70), 10, 40
IB = "node_infiniband_"
HEALTHY = {
    "state_id": 4,
    "rate_bytes_per_second": 5e10,
    "link_downed_total": 255 - 1,
    "symbol_error_total": 7,
}
# What n1's first port shows from minute 10 to 40, or that of every node.
STORIES = {
    "quiet": {"symbol_error_total": lambda minute: minute},
    "slow": {"rate_bytes_per_second": lambda _: 2.5e10},
    "all_slow": {"rate_bytes_per_second": lambda _: 2.5e10},
    "errors": {"symbol_error_total": lambda minute: 50 * minute},
    "stuck_errors": {"symbol_error_total": lambda _: 65535},
    "down": {"state_id": lambda _: 1, "rate_bytes_per_second": lambda _: 1.25e9},
    "saturated": {},
    "narrow_gpu": {},
    "narrow_nic": {},
    "firmware": {},
    "moved": {},
    "exporter_away": {},
}


def series(name, story, node, value, **labels):
    text = ",".join(f'{k}="{v}"' for k, v in {"story": story, "instance": node, **labels}.items())
    for minute in MINUTES:
        if (now := value(minute)) is not None:
            yield f"{name}{{{text}}} {now} {START + 60 * minute}"


def during(inside, outside):
    return lambda minute: inside(minute) if FROM <= minute < UNTIL else outside


def history():
    for story, changes in STORIES.items():
        for node in ("n0", "n1", "n2", "n3"):
            for device in ("mlx5_0", "mlx5_1"):
                odd = device == "mlx5_0" and (node == "n1" or story == "all_slow")
                for name, usual in HEALTHY.items():
                    usual += odd and story == "saturated" and name == "link_downed_total"
                    value = during((odd and changes.get(name)) or (lambda _, u=usual: u), usual)
                    yield from series(IB + name, story, node, value, device=device, port=1)
    narrow, wide = during(lambda _: 8, 16), lambda _: 16
    yield from series("DCGM_FI_DEV_PCIE_LINK_WIDTH", "narrow_gpu", "n1", narrow, gpu=0)
    yield from series("DCGM_FI_DEV_PCIE_MAX_LINK_WIDTH", "narrow_gpu", "n1", wide, gpu=0)
    for node, vendor in (("n1", "0x15b3"), ("n2", "0x8086")):
        about = {"vendor_id": vendor, "class_id": "0x020700", "bus": "1a"}
        yield from series("node_pcidevice_current_link_width", "narrow_nic", node, narrow, bus="1a")
        yield from series("node_pcidevice_max_link_width", "narrow_nic", node, wide, bus="1a")
        yield from series("node_pcidevice_info", "narrow_nic", node, lambda _: 1, **about)
    for version, shown in (("28.39", range(-10, FROM)), ("28.43", range(FROM, 70))):
        about = {"device": "mlx5_0", "firmware_version": version}
        yield from series(IB + "info", "firmware", "n1", dict.fromkeys(shown, 1).get, **about)
    # The series has a gap, after which it is four changes higher.
    carrier = {minute: 2 if minute < FROM else 6 for minute in MINUTES if not FROM <= minute < 14}
    for story in ("moved", "exporter_away"):
        yield from series(
            "node_network_carrier_changes_total", story, "n1", carrier.get, device="e"
        )
        yield from series("up", story, "n1", lambda m, s=story: int(s == "moved" or m in carrier))


@pytest.fixture(scope="module")
def prometheus():
    with prometheus_server(history="\n".join(history())) as server:
        yield server


class Watched(SimulatedSite):
    def read(self, minute):
        self.clock.sleep(START + 60 * minute - self.clock.now().timestamp())
        catch_up(self.site, self.cluster.nodes())

    def sweep(self):
        pool = self.site.config.pools[0]
        errand = Errand({name: targets_of(pool, name) for name in self.view.members})
        probe_now(self.site, self.cluster, self.cluster, errand, poll_s=15)

    def gaps(self):
        examiner, pool = survey(self.site, "c1").examiner, self.site.config.pools[0]
        return {
            (node.name, target.rail or target.probe)
            for node in self.cluster.members
            for target in targets_of(pool, node.name)
            if examiner.evidence(target, node).gap
        }

    def events(self, kind):
        with self.store.read() as connection:
            return events.search(connection, kinds=[kind])


@pytest.fixture
def story(make_site, sqlite_url, prometheus):
    def begin(name, **options):
        where = {"url": prometheus.url, "matchLabels": {"story": name}}
        sim = Watched(make_site, sqlite_url, prometheus=where, **options)
        sim.read(0)
        sim.sweep()
        sim.read(20)
        return sim

    return begin


ONE_PORT = {("n1", "a"), ("n1", "fabric")}
WHOLE_NODE = ONE_PORT | {("n1", "b"), ("n1", "nvlink")}


@pytest.mark.parametrize(
    ("name", "gaps"),
    [
        ("quiet", set()),
        ("errors", ONE_PORT),
        ("down", ONE_PORT),
        ("saturated", WHOLE_NODE),
        ("narrow_gpu", WHOLE_NODE),
        ("narrow_nic", WHOLE_NODE),
    ],
)
def test_a_sign_takes_proof_away_and_blames_nobody(story, name, gaps):
    sim = story(name)
    assert (sim.gaps(), sim.findings()) == (gaps, [])


def test_a_port_at_half_rate_is_a_finding_and_its_recovery_is_no_pass(story):
    sim = story("slow")
    (finding,) = sim.findings()
    assert finding.summary == "Rail a of n1 came up at 200 Gb/s; its fabric has 400."
    sim.read(50)
    assert (sim.findings(), sim.gaps()) == ([], ONE_PORT)
    examiner = survey(sim.site, "c1").examiner
    assert standing_of(examiner, sim.site.config, sim.view.members["n1"]).suspect


def test_a_rate_that_most_nodes_have_blames_none(story):
    assert story("all_slow").findings() == []


def test_a_pass_answers_narrow_pcie(story):
    sim = story("narrow_gpu")
    sim.sweep()
    sim.read(30)
    assert sim.gaps() == set()


def test_a_counter_at_its_ceiling_is_reported(story):
    sim = story("stuck_errors")
    source = LinkSource(sim.site)
    assert "n1 has stopped at its ceiling" in source.read(sim.cluster.nodes()).why


def test_new_firmware_voids_passes_once_and_owes_a_test(story):
    sim = story("firmware")
    sim.read(30)
    (event,) = sim.events(EventKind.NIC_CHANGE)
    assert (event.data, sim.gaps()) == ({"before": "28.39", "after": "28.43"}, WHOLE_NODE)
    with sim.store.read() as connection:
        assert [(n.name, n.owed) for n in known_nodes.owed_a_test(connection)] == [
            ("n1", Trigger.CHANGE)
        ]


@pytest.mark.parametrize(
    ("name", "claims", "flaps"),
    [
        ("moved", {}, 0),
        ("exporter_away", {}, 1),
        ("exporter_away", {"nics": {"deviceClass": "dranet", "count": 1}}, 0),
    ],
)
def test_a_nic_that_a_pod_had_meanwhile_did_not_flap(story, name, claims, flaps):
    roce = {"fabric": "roce400", "rails": {"a": {"hca": "mlx5_0", "gpu": 0, "interface": "e"}}}
    assert len(story(name, pool=roce | {"claims": claims}).events(EventKind.FLAP)) == flaps
