from datetime import UTC, datetime

import pytest

from canary.config.site import Config
from canary.launch.kubernetes.outcome import outcome_of
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.jobs import Assignment, Output
from canary.model.runs import RAIL
from canary.probes.jobs import build_job
from tests.support.framing import framed_log
from tests.support.objects import SITE

CONFIG = Config.model_validate(SITE)
ASSIGNMENT = Assignment(RAIL, ("n1", "n2"), ("a", "b", "c", "d"))
JOB = build_job(CONFIG, ASSIGNMENT, CONFIG.pools[0], "c1", "rail-1", datetime.now(UTC))
FAULTS = {("n2", "mlx5_1"): "retries", ("n2", "mlx5_2"): "hang", ("n2", "mlx5_3"): "corrupt"}


@pytest.mark.parametrize(
    ("cause", "problems"),
    [
        (None, [None, None, "hang", None]),
        (Output("", "preempted"), [None, "preempted", "preempted", None]),
    ],
)
def test_errors_in_a_job_that_was_torn_down_are_not_the_fabrics(cause, problems):
    hardware = SimulatedHardware(faults=FAULTS)
    outputs = {each.name: hardware.output(JOB, each) for each in JOB.measurements}
    log = framed_log(JOB, outputs, endings={"b": "1", "d": "1"})
    outcome = outcome_of(JOB, None, log, cause, 0.0)
    assert [output.problem for output in outcome.outputs.values()] == problems
