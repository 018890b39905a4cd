"""Which GPUs a run used, by PCI address, because a log gives no UUIDs."""

import re

_RANK_ADDRESS = re.compile(r"device +\d+ *\[(?:0x|([0-9a-f]{4,8}):)([0-9a-f]{2})[:\]]", re.I)
_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):", re.I)

Bus = tuple[int | None, int]  # the domain, which older logs leave out, and the bus


def buses_in(log: str) -> set[Bus]:
    found = _RANK_ADDRESS.findall(log)
    return {(int(domain, 16) if domain else None, int(bus, 16)) for domain, bus in found}


def is_among(pci_bus_id: str, buses: set[Bus]) -> bool:
    """True if the address, written as DCGM does (00000000:18:00.0), is on one of the buses."""
    if not (address := _ADDRESS.match(pci_bus_id)):
        return False
    domain, bus = int(address[1], 16), int(address[2], 16)
    return (domain, bus) in buses or (None, bus) in buses
