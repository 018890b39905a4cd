"""Which passes count, for the cell gate and the heat map, where some come from ingested logs."""

from dataclasses import replace
from datetime import timedelta

from benchmarks.modelled_cell import ModelledCell
from canary.catalog.catalog import load_catalog
from canary.gates.rules.evidence import Examiner
from canary.model.jobs import Assignment
from canary.model.runs import RAIL, Target
from canary.proof.rules import ProofRule, Subjects
from canary.report.rules import Standing, heat_map

WEEK = timedelta(days=7)
PORT = Target("n000", RAIL, "a")


def cell_with_passes(count):
    cell = ModelledCell(2, rails="a", congestion=0)
    cell.tolerance = 0.05  # so that noise alone fails nothing
    for _ in range(count):
        cell.run(Assignment(RAIL, ("n000", "n001"), ("a",)))
        cell.next_night()
    return cell


def examiner_of(cell, now):
    rule = ProofRule(cell.config, load_catalog(), {}, Subjects(cell.config, []), (), now)
    return Examiner(cell.review().port_histories, rule)


def test_a_reboot_also_voids_an_older_pass_that_names_no_boot():
    cell = cell_with_passes(2)
    states = tuple(replace(node, boot_id="first").state for node in cell.nodes.values())
    cell.runs[1] = cell.runs[1]._replace(states=states)
    examiner = examiner_of(cell, cell.now)

    def gap(boot_id):
        return examiner.evidence(PORT, replace(cell.nodes["n000"], boot_id=boot_id)).gap

    assert (gap("first"), gap("second")) == (None, "voided")


def test_a_pass_that_does_not_show_its_path_goes_stale_on_the_heat_map():
    cell = cell_with_passes(1)
    (run,) = cell.runs
    cell.runs = [run._replace(judgement=replace(run.judgement, proven=False))]

    def standing(now):
        examiner = examiner_of(cell, now)
        (tile,) = heat_map({cell.nodes["n000"]: [PORT]}, examiner, []).tiles
        return tile.standing

    assert (standing(cell.now), standing(cell.now + WEEK)) == (Standing.UNPROVEN, Standing.STALE)
