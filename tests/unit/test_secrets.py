import json

import pytest

from canary.nccl.parse import parse_text
from canary.nccl.secrets import scrub, scrub_blocks
from tests.support.tables import Log
from tests.unit.test_parse import document

# Put together here, so that no scanner takes this file for a leak.
KEY = "-----BEGIN OPENSSH " + "PRIVATE KEY-----\nhunter2\n-----END OPENSSH " + "PRIVATE KEY-----"


@pytest.mark.parametrize(
    "line",
    [
        "HF_TOKEN=hunter2",
        "DB_PASSWORD=two words hunter2",
        "+ export AWS_SECRET_ACCESS_KEY='a hunter2'",
        '0: declare -x WANDB_API_KEY="hunter2"',
        "+ mpirun -x NGC_API_KEY=hunter2 -np 2 all_reduce_perf",
        "docker login --password hunter2 registry",
        "password: hunter2",
        '{"access_token": "hunter2"}',
        "curl -H 'Authorization: Bearer hunter2hunter2'",
        "https_proxy=http://me:hunter2@proxy:3128",
        "a:1:2 [0] NCCL INFO NCCL_PLUGIN_TOKEN set by environment to hunter2",
        "using hf_" + "hunter2" * 5,
        KEY,
    ],
)
def test_a_secret_is_removed_and_the_run_is_kept(line):
    text = f"{line}\n{Log().text()}"
    assert "hunter2" not in scrub(text)
    assert scrub(text).endswith(Log().text())
    assert scrub(scrub(text)) == scrub(text)


def test_hosts_that_are_named_like_secrets_are_left_alone():
    text = Log(hosts=("turkey", "auth-token"), gpus=1).text() + (
        "turkey:1:2 [0] NCCL INFO Using network IB\n"
        "auth-token: Test NCCL failure common.cu:1 'internal error'\n"
    )
    assert scrub(text) == text


@pytest.mark.parametrize("indent", [None, 2])
def test_env_is_dropped_whatever_it_holds_and_wherever_it_is_cut(indent):
    env = ["A=hunter2", 'B=]"hunter2\\', "PS1=[# hunter2]", "C=hunter2"]
    arguments = ["all_reduce_perf", "--token", "hunter2", "KEY=hunter2"]
    text = json.dumps(json.loads(document(env=env, args=arguments)), indent=indent)
    assert json.loads(scrub(text))["env"] == []
    assert parse_text(scrub(text)) == parse_text(text)
    assert "hunter2" not in "".join(scrub_blocks(text.splitlines(keepends=True)))
    start = text.index('"env"')
    assert not any("hunter2" in scrub(text[:end]) for end in range(start, len(text)))


def test_env_is_dropped_from_a_document_inside_a_prefixed_log():
    lines = json.dumps(json.loads(document()), indent=1).splitlines(keepends=True)
    text = Log().text() + "".join(f"[pod/a/b] {line}" for line in lines)
    assert "hunter2" not in scrub(text)


def test_the_failure_line_holds_no_secret():
    [run] = parse_text("+ TOKEN=hunter2 ssh: Could not resolve hostname b")
    assert "hunter2" not in run.failure_line
