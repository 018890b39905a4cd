"""A configuration and nodes that fit SimulatedHardware's defaults."""

from canary.config.site import Config
from canary.launch.simulator import text
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.nodes import Node
from canary.model.table import Half, Row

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


def outside_log(node, busbw=480.0):
    """A made-up table of one H100 node, as `canary ingest` might be given."""
    options = text.Options(min_bytes=1 << 30, max_bytes=4 << 30, gpus=8)
    algbw = busbw / 1.75
    halves = {size: Half(size / algbw / 1e3, algbw, busbw, 0) for size in options.sizes}
    rows = [Row(size, "float", "sum", half, half) for size, half in halves.items()]
    preamble = text.preamble(options, [node], range(8), SimulatedHardware.gpu)
    return "\n".join(["# Synthetic, for a test.", *preamble, *text.HEADER, *text.table(rows), ""])
