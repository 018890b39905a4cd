"""Gathers what NCCL's INFO lines say about the path that each host's data took."""

import re
from collections import defaultdict

from canary.model.table import HostPath
from canary.nccl.limits import MAX_HOSTS, too_much

# Only messages that begin so are looked at; a verbose log has a million others.
OPENINGS = (
    "Channel ", "Ring ", "CollNet ", "Using network ", "NET/IB", "comm ", "NCCL version ",
    "RCCL version ", "NCCL_ALGO ",
)  # fmt: skip
VERSION = re.compile(r"[NR]CCL version\W{1,4}(\d{1,3}\.\d{1,3}\.\d{1,3})")

_HCA = re.compile(r"\[\d+\]=?\{?([\w.+-]+:\d+)/")
_SHAPE = re.compile(r"nRanks (\d{1,9}) nNodes (\d{1,9})(?:.{0,80} MNNVL (\d))?")
_ALGORITHM = re.compile(r"NCCL_ALGO set by environment to (.{1,100})")
_COMMUNICATOR = re.compile(r" comm 0x.*")


class _Host:
    def __init__(self) -> None:
        self.networks: set[str] = set()
        self.hcas: set[str] = set()
        self.routes: set[str] = set()
        self.shapes: set[tuple[int, int]] = set()
        self.mnnvl = False
        self.no_device_line: str | None = None


class Info:
    def __init__(self) -> None:
        self.hosts: defaultdict[str, _Host] = defaultdict(_Host)
        self.nccl_version: str | None = None
        self.algorithm: str | None = None

    def read(self, host: str, message: str) -> None:
        _, via, route = message.partition(" via ")
        if via:
            self.hosts[host].routes.add(route)
        elif message.startswith("Using network "):
            self.hosts[host].networks.add(message.removeprefix("Using network ").strip())
        elif message.startswith("NET/IB"):
            if " Using " in message:
                self.hosts[host].hcas.update(_HCA.findall(message))
            elif "No device found" in message:
                self.hosts[host].no_device_line = f"{host}: {message}"
        elif message.startswith("comm "):
            if shape := _SHAPE.search(message):
                self.hosts[host].shapes.add((int(shape[1]), int(shape[2])))
                self.hosts[host].mnnvl |= shape[3] == "1"
        elif version := VERSION.match(message):
            self.nccl_version = version[1]
        elif algorithm := _ALGORITHM.match(message):
            self.algorithm = forced_algorithm(algorithm[1])
        if len(self.hosts) > MAX_HOSTS:
            raise too_much(f"{MAX_HOSTS:,} hosts in one run")

    def absorb(self, later: "Info") -> None:
        for name, theirs in later.hosts.items():
            ours = self.hosts[name]
            ours.networks |= theirs.networks
            ours.hcas |= theirs.hcas
            ours.routes |= theirs.routes
            ours.shapes |= theirs.shapes
            ours.mnnvl |= theirs.mnnvl
        self.nccl_version = self.nccl_version or later.nccl_version
        self.algorithm = self.algorithm or later.algorithm

    def no_device_line(self) -> str | None:
        """NCCL's "No device found" line from a host that had no other network either."""
        stranded = (host.no_device_line for host in self.hosts.values() if not host.networks)
        return next(filter(None, stranded), None)

    def paths(self) -> dict[str, HostPath]:
        return {
            name: HostPath(
                frozenset(host.networks),
                frozenset(host.hcas),
                frozenset(_COMMUNICATOR.sub("", route).strip() for route in host.routes),
                frozenset(host.shapes),
                host.mnnvl,
            )
            for name, host in self.hosts.items()
        }


def forced_algorithm(setting: str) -> str | None:
    """The algorithm that NCCL_ALGO forces. None for a list or an exclusion: NCCL chooses."""
    name = setting.strip().rstrip(".").lower()
    return name if name.isalnum() else None
