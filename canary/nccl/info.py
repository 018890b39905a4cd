"""Gathers what NCCL's INFO lines say about the path that each host's data took."""

import re
from collections import defaultdict
from typing import NamedTuple

from canary.model.table import HostPath
from canary.nccl.limits import MAX_HOSTS, too_much
from canary.nccl.signatures import INFO_OPENINGS, Signs, signatures_of_info

_OF_A_CHANNEL = ("Channel ", "Ring ", "CollNet ")
# Only messages that begin so are looked at; a verbose log has a million others.
_OPENINGS = (
    *_OF_A_CHANNEL, "Using network ", "comm ", "NCCL version ", "RCCL version ",
    "NVLS multicast", "cudaDriverVersion", "GPU Direct RDMA Disabled", "RCCL_", *INFO_OPENINGS,
    *(f"{channels} " for channels in range(1, 100)),
)  # fmt: skip
# Their first letters: a test that is quick enough for every line.
FIRST_LETTERS = frozenset(opening[:2] for opening in _OPENINGS)
VERSION = re.compile(r"[NR]CCL version\W{1,4}(\d{1,3}\.\d{1,3}\.\d{1,3})")

_FACT = re.compile(
    r"Using network (?P<network>.*\S)"
    r"|NET/IB\b.{0,20} Using (?P<hcas>.{0,4000}?)(?:OOB|$)"
    r"|NET/IB\b.{0,20}(?P<no_device>No device found)"
    r"|NET/IB\b.{0,40}(?:name=|\] )(?P<device>[\w.-]+)[: ].{0,100}?"
    r"(?P<speed>(?<=speed=)\d{1,9})\b(?! ndevs=[2-9])"
    r"|NET/OFI Selected [Pp]rovider.{0,100}\(found (?P<efa>\d{1,4}) nics"
    r"|NET/OFI (?:Initializing|Using) (?P<plugin>aws-ofi-nccl .{1,40})"
    r"|comm .{0,100}nRanks (?P<ranks>\d{1,9}) nNodes (?P<shape>\d{1,9}(?:.{0,80} MNNVL \d)?)"
    r"|NVLS multicast support is (?P<no_nvls>not) available"
    r"|(?P<channels>\d{1,4} coll channels,(?:.{0,40} \d+ nvls)?)"
    r"|GPU Direct RDMA Disabled for GPU.{0,100}(?P<far>distance)"
    r"|(?P<name>[NR]CCL_\w{1,80}) set by environment to (?P<value>.{0,200})"
    r"|cudaDriverVersion (?P<driver>\d{1,9})"
    r"|[NR]CCL version\W{1,4}(?P<version>\d{1,3}\.\d{1,3}\.\d{1,3})(?:\+(?P<cuda>\S{1,20}))?"
)
_HCA = re.compile(r"([\w.+-]+:\d+)/(\w*)")
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 10_000, 500
_COMMUNICATOR = re.compile(r" comm 0x.*")


class _Host(NamedTuple):
    """The first line that showed each route and each fact, so that repeats cost no memory."""

    routes: dict[str, str]
    facts: dict[tuple[str, ...], str]  # by kind and values


class Info:
    def __init__(self) -> None:
        self.hosts: defaultdict[str, _Host] = defaultdict(lambda: _Host({}, {}))
        self.signs = Signs()
        self._read: set[tuple[str, str]] = set()  # a host's ranks repeat each other
        self.nccl_version: str | None = None
        self.variables: dict[str, str] = {}
        self.versions: dict[str, str] = {}

    def read(self, host: str, message: str, line: str) -> None:
        if message.startswith(_OF_A_CHANNEL):
            route = message.partition(" via ")[2]
            if not route or route in self.hosts[host].routes:
                return
            self.hosts[host].routes.setdefault(_COMMUNICATOR.sub("", route).strip(), line)
        elif (host, message) not in self._read:
            if len(self._read) > _MOST_REMEMBERED:
                self._read.clear()
            if len(message) < _LONGEST_REMEMBERED:
                self._read.add((host, message))
            if fact := _FACT.match(message):
                self._read_fact(host, fact, line)
            for signature in signatures_of_info(message):
                self.signs.add(signature, line, host)
        if len(self.hosts) > MAX_HOSTS:
            raise too_much(f"{MAX_HOSTS:,} hosts in one run")

    def _read_fact(self, host: str, fact: re.Match[str], line: str) -> None:
        match fact.lastgroup:
            case "version" | "cuda":
                self.nccl_version = fact["version"]
                if fact["cuda"]:
                    self.versions["NCCL's build"] = fact["cuda"]
            case "driver":
                self.versions["the driver's CUDA"] = fact["driver"]
            case "plugin":
                self.versions["the plugin"] = fact["plugin"].strip()
            case "value":
                self.variables[fact["name"]] = fact["value"].strip().removesuffix(".")
            case kind:
                values = (value for value in fact.groups() if value is not None)
                self.hosts[host].facts.setdefault((kind or "", *values), line)

    def absorb(self, later: "Info") -> None:
        for name, theirs in later.hosts.items():
            ours = self.hosts[name]
            self.hosts[name] = _Host(theirs.routes | ours.routes, ours.facts | theirs.facts)
        self.signs.absorb(later.signs)
        self.nccl_version = self.nccl_version or later.nccl_version
        self.variables = later.variables | self.variables

    def paths(self) -> dict[str, HostPath]:
        return {name: _path(host) for name, host in self.hosts.items()}


def _path(host: _Host) -> HostPath:
    facts, lines = defaultdict(list), dict(host.routes)
    for (kind, *values), line in host.facts.items():
        facts[kind].append(values)
        lines.setdefault(values[0] if kind in ("speed", "network") else kind, line)
    links = {name: link for (listed,) in facts["hcas"] for name, link in _HCA.findall(listed)}
    channels = [counts.split() for (counts,) in facts["channels"]]
    nvls = [words[-2] != "0" for words in channels if words[-1] == "nvls"]
    return HostPath(
        networks=frozenset(name for (name,) in facts["network"]),
        hcas=frozenset(links),
        routes=frozenset(host.routes),
        shapes=frozenset((int(ranks), int(rest.split()[0])) for ranks, rest in facts["shape"]),
        mnnvl=any(rest.endswith("MNNVL 1") for _, rest in facts["shape"]),
        links=links,
        efa_nics=max((int(count) for (count,) in facts["efa"]), default=None),
        speeds={device: int(speed) for device, speed in facts["speed"]},
        nvls=any(nvls) if nvls or facts["no_nvls"] else None,
        channels=max((int(words[0]) for words in channels), default=None),
        lines=lines,
    )


def forced_algorithm(setting: str) -> str | None:
    """The algorithm that NCCL_ALGO forces. None for a list or an exclusion: NCCL chooses."""
    name = setting.strip().rstrip(".").lower()
    return name if name.isalnum() else None
