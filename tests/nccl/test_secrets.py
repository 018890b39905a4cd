import json

import pytest

from canary.ingest import storable
from canary.launch.kubernetes.objects import probe_objects, redacted
from canary.model.jobs import Assignment
from canary.nccl.parse import parse_text
from canary.nccl.secrets import scrub, scrub_blocks
from canary.probes.jobs import build_job
from canary.store import runs
from tests.nccl.test_parse import document
from tests.support.cell import TWO_RAILS, Cell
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
        "+ aws configure set aws_secret_access_key hunter2",
        "aws_secret_access_key hunter2",
        "machine example.com login me password hunter2",
        "+ echo hunter2 | docker login -u me --password-stdin",
        "+ printf '%s' 'a hunter2' | gh auth login --with-token",
        "+ docker login --password-stdin <<< hunter2",
        "+ wandb login hunter2",
        "+ wandb login --relogin hunter2",
        "+ curl -ume:hunter2 https://example.com",
        "+ curl -sSu 'me:hunter2' https://example.com",
        "Authorization: Token hunter2",
        '{"Authorization": "Token hunter2"}',
        "Cookie: a=b; session=hunter2",
        "    client-key-data: hunter2",
        "<password>hunter2</password>",
        "    - value: hunter2\n      name: HF_TOKEN",
        '{"value": "hunter2", "name": "ORDINARY"}',
        '{"name": "ORDINARY", "value": "hunter2"}',
        "    - name: ordinary\n      value: two words hunter2",
        "GITHUB_PAT=hunter2",
        "PASS=hunter2",
        "gpu01: ORDINARY=two words hunter2",
        "db_pw=hunter2",
        "+ export ordinary=hunter2",
        "+ NCCL_DEBUG=INFO ORDINARY='a hunter2' ./run",
        "+ srun --export=ALL,ORDINARY=hunter2 ./run",
        "+ docker run -e 'ORDINARY=a hunter2' image",
        "environ({'ORDINARY': 'hunter2'})",
        "    Environment:\n      AN_ORDINARY:  hunter2",
        "NCCL_PLUGIN_TOKEN=hunter2",
    ],
)
def test_a_secret_is_removed_and_the_run_is_kept(line):
    text = f"{line}\n{Log().text()}"
    assert "hunter2" not in scrub(text)
    assert "hunter2" not in "".join(scrub_blocks(text.splitlines(keepends=True)))
    assert scrub(text).endswith(Log().text())
    assert scrub(scrub(text)) == scrub(text)


@pytest.mark.parametrize(
    "line",
    [
        "status=12",
        "exit_code=1",
        "vendor_err=129 status=12 opcode=0",
        "a:1:2 [0] NCCL INFO comm 0x1 rank 0 nranks=8 MTU=4096",
        "a:1:2 [0] NCCL WARN NET/IB: Got completion with status=IBV_WC_RETRY_EXC_ERR(12) len=0",
        "NCCL_IB_HCA==mlx5_0,mlx5_1",
        "+ mpirun -x FI_PROVIDER=efa -x UCX_TLS=rc -x CUDA_VISIBLE_DEVICES=0,1 --mca pml ob1",
        "    - name: NCCL_DEBUG\n      value: INFO",
        "me@gpu02: Permission denied (publickey,password).",
        "Host key verification failed.",
        "WARNING: There was an error initializing an OpenFabrics device.",
    ],
)
def test_ordinary_lines_and_allowed_variables_are_kept(line):
    assert scrub(f"{line}\n") == f"{line}\n"


def test_a_new_rule_gives_no_stored_run_another_identity(cli, tmp_path, monkeypatch):
    """Without a table, a run is known by its log. A variable may be all that names its program."""
    failed = "ORDINARY=hunter2\na: Test NCCL failure common.cu:1 'internal error'\n"
    (tmp_path / "failed.log").write_text(failed)
    (tmp_path / "named.log").write_text(f"PROGRAM=/opt/all_gather_perf\n{Log().text()}")
    files = list(tmp_path.glob("*.log"))
    with monkeypatch.context() as patch:
        patch.setattr(storable, "second_pass", iter)
        before = [run["id"] for run in cli("ingest", *files, "--json").json["runs"]]
    assert [run["id"] for run in cli("ingest", *files, "--json").json["runs"]] == before == [1, 2]


def test_a_pools_variables_reach_the_probe_and_not_the_store(make_site, tmp_path):
    pool = TWO_RAILS | {"env": {"ordinary": "hunter2", "NCCL_IB_TC": "41"}}
    cell = Cell.of(make_site, f"sqlite:///{tmp_path}/canary.db", pools=[pool])
    run = cell.probe(probes=["nvlink"]).runs[0]
    with cell.site.store.read() as connection:
        [detail] = runs.details(connection, [run.id])
    config = cell.site.config
    job = build_job(config, Assignment("nvlink", ("n0",)), config.pools[0], "c1", "probe-1", run.at)
    objects = probe_objects(config, job, "store")
    assert "hunter2" in json.dumps(objects)
    [container] = objects[0]["spec"]["template"]["spec"]["containers"]
    container["env"].append({"name": "INJECTED", "value": "hunter2"})
    assert "hunter2" not in json.dumps([redacted(objects), detail.command])
    assert "NCCL_IB_TC=41" in json.dumps(redacted(objects))
    assert detail.command["env"]["NCCL_IB_TC"] == "41"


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
