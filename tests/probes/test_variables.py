"""The variables that keep each version of NCCL on the path under test, whatever a pool sets."""

from datetime import UTC, datetime

import pytest

from canary.config.site import Config
from canary.model.jobs import Assignment
from canary.probes.jobs import build_job
from canary.probes.kinds import overrides
from tests.support.objects import POOL, SITE

THEIRS = {
    "NCCL_PXN_DISABLE": "1",
    "NCCL_IB_TIMEOUT": "22",
    "NCCL_DEBUG_FILE": "/tmp/log",
    "NCCL_NET": "gIB",
    "NCCL_IB_TC": "41",
}


def job_of(probe, *rails, **pool):
    config = Config.model_validate(SITE | {"pools": [POOL | pool]})
    assignment = Assignment(probe, ("n1", "n2"), rails)
    return build_job(config, assignment, config.pools[0], "c1", "job", datetime.now(UTC))


@pytest.mark.parametrize(
    ("probe", "wanted"),
    [
        ("nvlink", {"NCCL_NET_DISABLE_INTRA": "1", "NCCL_DEBUG_FILE": ""}),
        ("fabric", {"NCCL_PXN_DISABLE": "0", "NCCL_IB_TIMEOUT": "20", "NCCL_IB_TC": "41"}),
        ("fabric", {"NCCL_NET_MERGE_LEVEL": "LOC", "NCCL_CUMEM_HOST_ENABLE": "0"}),
        ("fabric", {"NCCL_NET_GDR_C2C": "1", "NCCL_IB_MQP_RETRY_CNT": "5", "NCCL_NET": "IB"}),
    ],
)
def test_a_pools_variables_cannot_change_what_is_measured(probe, wanted):
    assert job_of(probe, env=THEIRS).measurements[0].env.items() >= wanted.items()


def test_each_override_is_reported_and_nothing_else():
    said = overrides(Config.model_validate({"pools": [POOL | {"env": THEIRS}]}).pools[0])

    assert "The pool h100 sets NCCL_PXN_DISABLE=1, but fabric probes use 0." in said
    assert {line.split()[4].partition("=")[0] for line in said} == THEIRS.keys() - {"NCCL_IB_TC"}
    assert sum("Set `network` instead." in line for line in said) == 1


def test_efa_rails_take_turns_under_the_name_that_every_plugin_accepts():
    job = job_of("rail", "a", "b", fabric="efa100", nics=4)

    assert (job.concurrent, job_of("rail", "a", "b").concurrent) == (False, True)
    assert job.measurements[0].env["NCCL_NET"] == "AWS Libfabric"


@pytest.mark.parametrize(
    ("pool", "channels"),
    [({}, "8"), ({"fabric": "ib800"}, "16"), ({"fabric": "ib800", "minChannels": 8}, "8")],
)
def test_a_faster_port_gets_more_channels(pool, channels):
    assert job_of("rail", "a", **pool).measurements[0].env["NCCL_MIN_NCHANNELS"] == channels
