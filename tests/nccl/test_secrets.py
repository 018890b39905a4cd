import json

import pytest

from canary.nccl.parse import parse_text
from canary.nccl.secrets import scrub, scrub_blocks
from tests.nccl.test_parse import document
from tests.support.tables import Log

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
        " 0: DB_PASSWORD=two words hunter2",
        "    - name: HF_TOKEN\n      value: hunter2",
        '{"name":"HF_TOKEN","value":"hunter2"}',
        "+ sshpass -p hunter2 ssh gpu02",
        "+ docker login -u me -p hunter2 registry",
        "+ curl -s -u me:hunter2 https://example.com/image",
        "+ git clone https://hunter2hunter2hunter2@example.com/tests",
        "SLACK_WEBHOOK_URL=https://example.com/services/hunter2",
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


def test_env_is_dropped_from_a_document_that_a_log_collector_wrapped():
    text = Log().text() + json.dumps({"log": document()}) + "\n"
    assert json.loads(json.loads(scrub(text).splitlines()[-1])["log"])["env"] == []


def test_env_is_dropped_from_a_document_whose_line_was_broken():
    text = document(env=["NODES=gpu[01-02].c1", "COLOUR=#fff", "SPECIAL=hunter2"])
    for cut in range(text.index("NODES"), text.index("SPECIAL")):
        assert "hunter2" not in scrub(f"{text[:cut]}\n{text[cut:]}"), cut


def test_the_failure_line_holds_no_secret():
    [run] = parse_text("+ TOKEN=hunter2 ssh: Could not resolve hostname b")
    assert "hunter2" not in run.failure_line


def test_rows_behind_the_label_of_a_host_named_like_a_secret_are_kept():
    text = "".join(f"turkey: {line}" for line in Log().text().splitlines(keepends=True))
    assert parse_text(scrub(text)) == parse_text(Log().text())
