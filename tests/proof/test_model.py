"""No green without proof, in a fleet whose true health is known. benchmarks/proof.py is longer."""

from datetime import timedelta

import pytest

from canary.proof.rules import CLAUSES
from tests.proof.model import FalseGreen, Fleet, play, stand_ins

pytestmark = pytest.mark.slow


def test_no_path_is_green_without_proof_and_a_healthy_fleet_turns_green_again():
    play(examples=4, steps=25)


# Steps that only this clause stands against. The benchmark finds such steps by itself.
REBOOT = ("reboot_or_change", "n0", "boot_id")
INGEST = ("ingest_foreign_logs", "n0", 0, 0)
STEPS = {
    "ours": [REBOOT, INGEST],
    "path": [("choose_whether_logs_count", True), REBOOT, INGEST],
    "same_subject": [REBOOT],
    "todays_limits": [("edit_the_configuration", "high_floor")],
    "in_time": [("flap", "n0", "a"), ("ask_the_cell_gate", False, timedelta(0))],
    "watched": [("prometheus_goes_or_returns",), ("ask_the_cell_gate", False, timedelta(0))],
}


def take(steps):
    fleet = Fleet()
    fleet.to_the_end = False
    try:
        for name, *arguments in steps:
            getattr(fleet, name)(*arguments)
            fleet.nothing_is_green_without_proof()
    finally:
        fleet.teardown()


@pytest.mark.parametrize("clause", list(CLAUSES))
def test_the_model_fails_without_any_one_clause(clause, monkeypatch):
    with stand_ins():
        take(STEPS[clause])
        monkeypatch.delitem(CLAUSES, clause)
        with pytest.raises(FalseGreen):
            take(STEPS[clause])


def test_a_flap_is_not_missed_while_its_node_is_without_labels_or_in_another_cell():
    ask, flap = ("ask_the_cell_gate", False, timedelta(0)), ("flap", "n0", "a")
    labels, later = ("lose_or_regain_labels", "n0"), ("wait", 2)
    with stand_ins():
        take([labels, flap, later, ask, labels, ask])
        take([("move", "n0", "c2"), flap, later, ask, ("move", "n0", "c1"), ask])
