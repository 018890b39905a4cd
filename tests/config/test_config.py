import pytest

from canary.config.site import load_config
from canary.errors import ConfigError

GOOD = f"""\
image: example.com/nccl-tests@sha256:{"a" * 64}
pools:
  - name: h100
    nodeSelector: {{gpu: h100}}
    sku: h100-sxm
    gpus: 8
    fabric: ib400
    rails:
      a: {{hca: mlx5_0, gpu: 0}}
      b: {{hca: mlx5_1, gpu: 1}}
"""


@pytest.fixture
def load(tmp_path):
    def from_bytes(content):
        path = tmp_path / "canary.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return from_bytes


def test_the_reference_configuration_loads_as_it_stands(shared):
    config = load_config(shared / "canary.yaml")
    assert config.pools[0].rails["g"].port == "mlx5_10:1"
    assert not config.enforce


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (f"@sha256:{'a' * 64}", ":latest", r"line 1: image: .*pinned by digest"),
        ("gpus: 8", "gpus: eight", r"line 6: pools\[0\].gpus: .*integer"),
        ("fabric:", "fabrik:", r"line 7: pools\[0\].fabrik: unknown key; did you mean fabric"),
        ("gpu: 1}", "gpu: 1, hcas: x}", r"line 10: pools\[0\].rails.b.hcas: .*did you mean hca\?"),
        ("    sku: h100-sxm\n", "", r"line 3: pools\[0\].sku: this key is required"),
        ("ib400", "infiniband", r"line 7: .*as ib400"),
        ("      b:", "      a:", r"line 10: a is given twice"),
        ("mlx5_1", "mlx5_0", r"line 3: .*two rails name the HCA mlx5_0"),
        ("gpu: 1}", "gpu: 8}", r"rail b uses GPU 8"),
        ("mlx5_1", "'mlx5_1,mlx5_2'", r"line 10: .*not one HCA"),
        ("    sku", "\tsku", r"line 5: not valid YAML"),
        ("    sku", "    sweeps: {rail: {maxSize: 64M}}\n    sku", r"line 5: .*must reach 1G"),
        ("pools:", "timeouts: {measure: 90}\npools:", r"line 2: timeouts.measure: .*30s"),
    ],
)
def test_a_mistake_is_named_by_key_and_line(load, old, new, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load(GOOD.replace(old, new))


def test_a_secret_among_the_variables_is_refused_without_being_repeated(load):
    with pytest.raises(ConfigError, match="HF_TOKEN") as refusal:
        load(GOOD + "    env: {HF_TOKEN: hunter2}\n")
    assert "hunter2" not in str(refusal.value)
    assert load(GOOD + "    env: {NCCL_IB_PKEY: 1}\n").pools[0].env == {"NCCL_IB_PKEY": "1"}


@pytest.mark.parametrize(
    "saved",
    [
        GOOD.replace("\n", "\r\n").encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.encode("utf-16-le"),
        ("# caf\u00e9\n" + GOOD).encode("cp1252"),
        GOOD.replace(" ", "\u00a0").encode(),
        f"```yaml\n{GOOD}```\n".encode(),
        "".join(f"> {line}\n" for line in GOOD.splitlines()).encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(load, saved):
    assert load(saved) == load(GOOD)


@pytest.mark.parametrize("content", [b"- a list", b"\x00\x01\x02", b"a: !!python/name:os.system"])
def test_what_is_no_configuration_is_refused(load, content):
    with pytest.raises(ConfigError, match=r"canary\.yaml"):
        load(content)
