"""What flaps lead to, on a virtual clock. The counters' history is in a real Prometheus."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from canary.dispatch.foreground import Errand, probe_now
from canary.model.findings import EventKind, Kind
from canary.model.runs import FABRIC, RAIL, Source, Target, Verdict
from canary.model.sight import FLAPS
from canary.operations.gates import gate_cell
from canary.signals.flaps import Alert, FlapSource, hear
from canary.signals.watching import catch_up, watches
from canary.store import events, known_nodes
from canary.telemetry.flaps import CARRIER_CHANGES, EFA_ERRORS, LINK_DOWNED
from canary.triggers.flap_tests import follow_flaps
from tests.support.prometheus import prometheus_server
from tests.support.scheduling import SimulatedSite, read_fleet
from tests.support.servers import free_port

START = datetime(2026, 3, 2, 2, tzinfo=UTC)
EFA = {"fabric": "efa100", "rails": {}, "nics": 32}
ROCE = {
    "fabric": "roce400",
    "rails": {"a": {"hca": "mlx5_0", "gpu": 0, "interface": "eth9"}},
}


class Flapping(SimulatedSite):
    def flap(self, node, device="mlx5_0"):
        now = self.clock.now()
        alert = Alert(f"{node}/{device}", now, {"instance": node, "device": device})
        return hear(self.site, [alert], self.cluster.nodes())

    def after(self, minutes, down=frozenset()):
        self.clock.sleep(60 * minutes)
        follow_flaps(self.site, self.view, down, Source.SIMULATED)

    def read(self, minutes=0):
        """By a process that has just started, so that only the store can prevent repeats."""
        self.clock.sleep(60 * minutes)
        sight = read_fleet(self.site, FLAPS, FlapSource(self.site), self.cluster.nodes())
        self.after(0, sight.down)
        return sight

    def flaps(self):
        with self.store.read() as connection:
            return [(e.node, e.rail) for e in events.search(connection, kinds=[EventKind.FLAP])]

    def asked(self):
        return [(r.node, [target.rail for target in r.targets]) for r in self.requests()]

    def accused(self):
        return [(f.kind, f.cause, f.nodes, f.rail) for f in self.findings()]


@pytest.fixture
def simulate(make_site, sqlite_url):
    return partial(Flapping, make_site, sqlite_url)


def test_flaps_are_coalesced_and_their_rails_tested_once_quiet(make_site, db_url):
    sim = Flapping(make_site, db_url)
    for device in ("mlx5_0", "mlx5_1"):
        sim.flap("n0", device)
    sim.after(1.5)
    for device in ("mlx5_0", "mlx5_1"):
        sim.flap("n0", device)
    sim.after(1.5)
    assert sim.asked() == []
    sim.after(1)
    sim.after(1)
    assert sim.asked() == [("n0", ["a", "b"])]
    assert [queued.job.probe for queued in sim.dispatch()] == [RAIL]
    assert (sim.requests()[0].verdict, sim.findings()) == (Verdict.PASS, [])


def test_an_alert_that_is_sent_again_or_names_no_rail_is_no_flap(simulate):
    sim = simulate()
    assert [sim.flap("n0"), sim.flap("n0"), sim.flap("n0", "mlx5_9"), sim.flap("n9")] == [
        1,
        0,
        0,
        0,
    ]


def test_a_waiting_test_gives_way_when_the_port_flaps_again(simulate):
    sim = simulate()
    sim.change("n0", obstacle="busy")
    sim.flap("n0", "mlx5_0")
    sim.flap("n0", "mlx5_1")
    sim.after(3)
    sim.flap("n0", "mlx5_0")
    sim.after(3)
    assert [request.reasons for request in sim.requests()] == [("superseded",), ()]
    assert sim.asked()[1] == ("n0", ["a", "b"])


def test_repeated_flaps_are_a_finding_that_only_later_passes_close(simulate):
    sim = simulate()
    for _ in range(3):
        assert sim.findings() == []
        sim.after(100)
        sim.flap("n0")
        sim.after(3)
        sim.dispatch()
    sim.after(10)
    assert sim.accused() == [(Kind.PORT, "flapping", ("n0",), "a")]

    sim.after(60)
    assert len({queued.job.nodes for queued in sim.dispatch()}) == 3
    sim.after(1, down=None)
    assert len(sim.findings()) == 1
    sim.after(1)
    sim.after(1)
    assert sim.findings() == []


def test_flaps_further_apart_than_the_window_are_no_finding(simulate):
    sim = simulate()
    for _ in range(4):
        sim.flap("n0")
        sim.after(7 * 60)
    assert sim.findings() == []


def test_a_port_that_stays_down_is_not_tested_and_becomes_a_finding(simulate):
    sim = simulate()
    sim.flap("n0")
    sim.after(29, down={("n0", "a")})
    assert sim.findings() == []
    sim.after(2, down={("n0", "a")})
    assert (sim.accused(), sim.asked()) == ([(Kind.PORT, "unsettled", ("n0",), "a")], [])

    sim.change("n0", uid="a new machine")
    sim.after(1)
    assert sim.findings() == []


def test_a_storm_across_a_leaf_is_one_finding_and_blames_no_port(simulate):
    sim = simulate(nodes=8)
    for _ in range(3):
        sim.flap("n0")
        sim.after(0.2)
    for _ in range(4):
        for node in ("n0", "n1", "n2", "n3"):
            sim.flap(node)
        sim.after(0.5)
    sim.flap("n7")
    sim.after(3)
    assert sim.accused() == [(Kind.LEAF, "flap_storm", ("n0", "n1", "n2", "n3"), "a")]
    sim.dispatch()
    sim.after(1)
    assert sim.findings() == []

    sim.flap("n1")
    sim.after(3)
    assert sim.findings() == []


def test_a_port_that_a_storm_leaves_down_answers_for_itself(simulate):
    sim = simulate(nodes=8)
    leaf = {(node, "a") for node in ("n0", "n1", "n2", "n3")}
    for node, _ in leaf:
        sim.flap(node)
    sim.after(1, down=leaf)
    sim.after(24 * 60, down=leaf)
    assert [finding.kind for finding in sim.findings()] == [Kind.LEAF]
    sim.after(3, down={("n2", "a")})
    sim.dispatch()
    sim.after(1, down={("n2", "a")})
    assert sim.accused() == [(Kind.PORT, "unsettled", ("n2",), "a")]


# Each story is a cluster of its own in one Prometheus: a sample a minute, from START.
def _series(story, metric, instance, device, values, offset=0, **labels):
    labels |= {"story": story, "instance": instance, "device": device}
    if metric != CARRIER_CHANGES:
        labels["port"] = "1"
    name = metric + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"
    padded = [*values, *[values[-1]] * (120 - len(values))]
    return [f"{name} {v} {START.timestamp() + 60 * i + offset}" for i, v in enumerate(padded)]


_SERIES = [
    *(
        _series("plain", LINK_DOWNED, instance, device, values)
        for instance, device, values in [
            ("n0", "mlx5_0", [5, 5, 0]),
            ("n0", "mlx5_1", [5, 5, 1]),
            ("n0", "mlx5_9", [0, 0, 4]),
            ("10.0.0.1:9100", "mlx5_0", [7]),
            ("10.0.0.1:9100", "mlx5_1", [7, 7, 8]),
            ("n2", "mlx5_0", [0]),
            ("a-cpu-node", "mlx5_0", [0, 0, 1]),
        ]
    ),
    _series("twice", LINK_DOWNED, "n0", "mlx5_0", [0, 1, 0, 1], job="one"),
    _series("twice", LINK_DOWNED, "n0", "mlx5_0", [0, 1, 0, 1], 20, job="two"),
    _series("late", LINK_DOWNED, "n0", "mlx5_0", [0] * 10 + [1]),
    _series("down", LINK_DOWNED, "n0", "mlx5_0", [0, 1]),
    _series("down", "node_infiniband_state_id", "n0", "mlx5_0", [4] + [1] * 9 + [4]),
    _series("roce", CARRIER_CHANGES, "n0", "eth9", [2, 3, 4, 6]),
    _series("roce", CARRIER_CHANGES, "n1", "eth9", [2, 8]),
    _series("roce", CARRIER_CHANGES, "n2", "veth1", [0, 8]),
    _series("efa", EFA_ERRORS[0], "n0", "rdmap79s0", [0]),
    _series("efa", EFA_ERRORS[1], "n0", "rdmap79s0", [0, 900, 1800, 2000]),
    _series("efa-lasting", EFA_ERRORS[0], "n0", "rdmap79s0", range(120)),
    *(_series("efa-lasting", EFA_ERRORS[2], f"n{i}", "rdmap79s0", range(120)) for i in (1, 2, 3)),
]


@pytest.fixture(scope="module")
def prometheus():
    history = "\n".join(line for series in _SERIES for line in series)
    with prometheus_server(history=history) as server:
        yield server


@pytest.fixture
def story(simulate, prometheus):
    def begin(name, **options):
        return simulate(
            prometheus={"url": prometheus.url, "matchLabels": {"story": name}}, **options
        )

    return begin


def test_a_rise_is_a_flap_of_its_rail_and_a_reset_is_none(story):
    sim = story("plain")
    sim.read(3)
    sim.read(3)
    assert (sim.flaps(), sim.asked()) == ([("n1", "b")], [("n1", ["b"])])


def test_a_node_that_lacks_the_counter_of_any_rail_is_reported_as_unseen(story):
    sight = story("plain").read(3)
    assert sight.blind == {"n2", "n3"}
    assert "2 of 4 nodes, such as n2" in sight.why and LINK_DOWNED in sight.why


def test_two_jobs_that_scrape_one_exporter_count_each_flap_once(story):
    sim = story("twice")
    sim.read(5)
    assert (sim.flaps(), sim.findings()) == ([("n0", "a")] * 2, [])


def test_a_flap_while_the_scheduler_was_down_is_found(story):
    sim = story("late")
    sim.read(1)
    sim.read(100)
    assert sim.asked() == [("n0", ["a"])]


def test_a_rise_across_a_reboot_is_no_flap(story):
    sim = story("late")
    rebooted = START + timedelta(minutes=9, seconds=30)
    with sim.store.write() as connection:
        known = known_nodes.named(connection, ["n0"])["n0"]
        known_nodes.put(connection, [replace(known, changed_at=rebooted, ready_at=rebooted)])
    sim.read(12)
    assert sim.flaps() == []


def test_quiet_begins_when_the_port_is_active_again(story):
    sim = story("down")
    sim.read(9)
    sim.read(1.5)
    assert sim.asked() == []
    sim.read(1)
    assert sim.asked() == [("n0", ["a"])]


def test_two_changes_of_carrier_are_one_flap(story):
    sim = story("roce", pool=ROCE)
    assert sim.read(6).blind == {"n2", "n3"}
    assert sim.asked() == [("n0", ["a"]), ("n1", ["a"])]
    assert sim.accused() == [(Kind.PORT, "flapping", ("n1",), "a")]


def test_efa_errors_ask_for_a_test_and_blame_nothing(story):
    sim = story("efa", pool=EFA)
    assert sim.read(6).blind == {"n1", "n2", "n3"}
    (request,) = sim.requests()
    assert FABRIC in {target.probe for target in request.targets}
    assert sim.findings() == []


def test_lasting_efa_drops_are_a_finding_but_not_what_a_dead_peer_would_cause(story):
    sim = story("efa-lasting", pool=EFA, flaps={"settleWithin": "3m"})
    for _ in range(4):
        sim.read(1)
    assert sim.accused() == [(Kind.PORT, "unsettled", ("n0",), "")]


@pytest.mark.parametrize("cause", ["unset", "down", "no metric", "no interface"])
def test_what_cannot_be_seen_is_blindness_and_never_no_flaps(simulate, story, cause):
    make, said = {
        "unset": (simulate, "no Prometheus is configured"),
        "down": (
            partial(simulate, prometheus={"url": f"http://127.0.0.1:{free_port()}"}),
            "Cannot reach Prometheus",
        ),
        "no metric": (partial(story, "none"), f"lacks {LINK_DOWNED}"),
        "no interface": (partial(story, "plain", pool={"fabric": "roce400"}), "no `interface`"),
    }[cause]
    sight = make().read(1)
    assert sight.blind == {"n0", "n1", "n2", "n3"}
    assert said in sight.why


def test_a_command_reads_back_to_its_oldest_pass_where_no_scheduler_has(story):
    sim = story("late")
    with sim.store.write() as connection:
        known_nodes.forget(connection, ["n0"])
    errand = Errand({"n0": [Target("n0", RAIL, "a")]})
    probe_now(
        replace(sim.site, config=sim.site.config.model_copy(update={"prometheus": None})),
        sim.cluster,
        sim.cluster,
        errand,
        poll_s=15,
    )
    sim.clock.sleep(3 * 86_400)
    decision = gate_cell(sim.site, "c1", sim.cluster.nodes())
    (reason,) = (r for r in decision.reasons if (r.node, r.rail) == ("n0", "a"))
    assert (reason.clause, "before a link flap" in reason.message) == ("in_time", True)
    assert any(note.startswith("Blind to flaps: 4 of 4") for note in decision.notes)


def test_proof_waits_for_a_node_that_a_source_has_lost(story):
    sim = story("plain")
    sim.clock.sleep(180)
    catch_up(sim.site, sim.cluster.nodes())
    with sim.store.read() as connection:
        unread = {watch.name: watch.unread for watch in watches(connection, sim.site, "c1")}
    # DCGM has never shown a node of the pool, so it is taken not to be set up.
    assert unread == {"flaps": {"n2", "n3"}, "links": set(), "silicon": set()}


def test_a_flapping_ports_finding_outlasts_a_lapse_of_its_nodes_labels(simulate):
    sim = simulate()
    for _ in range(3):
        sim.flap("n0")
        sim.after(10)
    before, view = sim.accused(), sim.view
    sim.clock.sleep(86_400)
    others = {name: node for name, node in view.members.items() if name != "n0"}
    follow_flaps(sim.site, view._replace(members=others), frozenset(), Source.SIMULATED)
    assert sim.accused() == before != []
