import pytest

import canary
from tests.support.simulated import outside_log

pytestmark = pytest.mark.slow


def test_the_api_is_a_short_list_of_names_that_exist():
    assert len(canary.__all__) < 12
    assert all(hasattr(canary, name) for name in canary.__all__)


def test_a_log_can_be_read_and_judged_without_a_store():
    (run,) = canary.parse_log(outside_log("n1"))
    assert (run.hosts, run.rows[-1].in_place.busbw) == (("n1",), 480.0)
    verdicts = [canary.judge_log(outside_log("n1", busbw))[0].verdict for busbw in (480, 240)]
    assert verdicts == [canary.Verdict.PASS, canary.Verdict.FAIL]
    assert canary.judge_log("no table here") == []
