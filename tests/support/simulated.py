"""A configuration and nodes that fit SimulatedHardware's defaults."""

from canary.config.site import Config
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.nodes import Node

IMAGE = f"registry.example.com/nccl-tests@sha256:{'1' * 64}"


def h100_config(settings=None, **pool):
    rails = {
        name: {"hca": hca, "gpu": gpu}
        for gpu, (name, hca) in enumerate(zip("abcdefgh", SimulatedHardware.hcas, strict=True))
    }
    defaults = {"name": "h100", "nodeSelector": {"gpu": "h100"}, "sku": "h100-sxm", "gpus": 8}
    pools = [{**defaults, "fabric": "ib400", "rails": rails, **pool}]
    return Config.model_validate({"image": IMAGE, "pools": pools, **(settings or {})})


def h100_nodes(count, cell="cell-1"):
    return [
        Node(f"n{n}", "h100", cell, f"leaf-{n % 2}", f"uid-{n}", "boot-1", "570.86", gpus=8)
        for n in range(1, count + 1)
    ]
