"""A pool of like nodes, and how its probes are set up."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from canary.config.base import DnsLabel, Image, Settings, Size, matching

FABRIC_PATTERN = r"[a-z]+[1-9][0-9]{0,3}|nvlink|pcie"
FABRIC_HINT = (
    "a fabric; write its kind and port rate, as ib400, roce200 or efa100, or nvlink or pcie"
)

RailName = Annotated[
    str, matching(r"[A-Za-z0-9][\w.-]{0,31}", "a rail name of letters, digits, '.', '_' and '-'")
]
VariableName = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name")]


class Rail(Settings):
    hca: Annotated[str, matching(r"[\w.-]+(:[0-9]+)?", "one HCA, such as mlx5_0 or mlx5_0:1")]
    gpu: int = Field(ge=0)
    interface: str | None = None  # the Ethernet name of a RoCE port, for its carrier counter

    @property
    def device(self) -> str:
        return self.hca.partition(":")[0]

    @property
    def port(self) -> str:
        """The HCA with its port number, as NCCL prints it."""
        return self.hca if ":" in self.hca else f"{self.hca}:1"


class Sweep(Settings):
    """The sizes of a probe go from `min_size` to `max_size`, times `factor` at each step."""

    min_size: Size = 1 << 10
    max_size: Size = 1 << 30
    factor: int = Field(default=32, ge=2)
    iterations: int = Field(default=20, ge=1)
    warmup: int = Field(default=2, ge=0)

    @property
    def sizes(self) -> list[int]:
        sizes = [self.min_size]
        while sizes[-1] * self.factor <= self.max_size:
            sizes.append(sizes[-1] * self.factor)
        return sizes

    @model_validator(mode="after")
    def _reaches_the_plateau(self) -> Self:
        if self.min_size > self.max_size or self.sizes[-1] < 1 << 30:
            raise ValueError("the sizes from minSize, times factor, must reach 1G within maxSize")
        return self


class Sweeps(Settings):
    nvlink: Sweep = Sweep(min_size=4 << 10, max_size=4 << 30)
    rail: Sweep = Sweep()
    fabric: Sweep = Sweep(min_size=4 << 10, max_size=4 << 30, iterations=10)


class Pool(Settings):
    name: DnsLabel
    node_selector: dict[str, str] = Field(min_length=1)
    sku: str = Field(min_length=1)
    gpus: int = Field(ge=1)
    fabric: Annotated[str, matching(FABRIC_PATTERN, FABRIC_HINT)]
    rails: dict[RailName, Rail] = {}
    nics: int | None = Field(default=None, ge=1)  # per node, where that is not one for each rail

    image: Image | None = None
    binary: str = "/opt/nccl-tests/build/all_reduce_perf"
    mpirun: str = "mpirun"
    sshd: str = "/usr/sbin/sshd"
    interface: str = "eth0"  # the pod's network, for MPI and NCCL's bootstrap
    gpu_resource: str = "nvidia.com/gpu"
    gpu_claim_drivers: tuple[str, ...] = ("gpu.nvidia.com", "gpu.amd.com")
    resources: dict[str, str] = {}
    annotations: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()
    image_pull_secrets: tuple[str, ...] = ()
    queue: str | None = None  # a Kueue LocalQueue
    env: dict[VariableName, str] = {}

    network: str | None = None  # NCCL_NET; by default IB, or Libfabric on EFA
    gpu_direct: bool = True
    min_channels: int | None = Field(default=8, ge=1)
    concurrent_rails: bool = True
    group_size: int = Field(default=4, ge=2)
    sweeps: Sweeps = Sweeps()

    @property
    def has_network(self) -> bool:
        return self.fabric not in ("nvlink", "pcie")

    @property
    def is_efa(self) -> bool:
        return self.fabric.startswith("efa")

    @property
    def network_name(self) -> str:
        return self.network or ("Libfabric" if self.is_efa else "IB")

    @model_validator(mode="after")
    def _rails_fit_the_node(self) -> Self:
        ports = [rail.port for rail in self.rails.values()]
        for name, rail in self.rails.items():
            if rail.gpu >= self.gpus:
                raise ValueError(
                    f"rail {name} uses GPU {rail.gpu}, but the last is {self.gpus - 1}"
                )
            if ports.count(rail.port) > 1:
                raise ValueError(f"two rails name the HCA {rail.hca}; give each its own")
        if self.rails and not self.has_network:
            raise ValueError(f"rails need a network fabric such as ib400, not {self.fabric}")
        if self.has_network and not self.rails and not self.is_efa:
            raise ValueError(
                f"a pool on {self.fabric} needs `rails`, as a: {{hca: mlx5_0, gpu: 0}}"
            )
        return self
