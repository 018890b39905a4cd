"""When nodes took a new driver, kernel, NCCL or image."""

from dataclasses import dataclass

import numpy as np

from canary.drift.rules.nights import Nights
from canary.model.history import Ints, Mask

_SHARE_THAT_EXPLAINS = 1 / 3


@dataclass(frozen=True, eq=False, slots=True)
class Upgrade:
    """Every move of a node to one version."""

    name: str
    before: str  # what most of them had
    after: str
    # One value for each move, in the order of time.
    node: Ints
    last_old: Ints  # a member
    first_new: Ints


def upgrades(nights: Nights) -> list[Upgrade]:
    """Every upgrade in the history, oldest first."""
    history, found = nights.history, []
    varying = {name: v for name, v in history.software.items() if len(set(v.names) - {""}) > 1}
    for name, (versions, codes) in varying.items():
        order = np.argsort(history.node.codes, kind="stable")
        if not versions[0]:
            order = order[codes[order] > 0]
        moved = (np.diff(history.node.codes[order]) == 0) & (np.diff(codes[order]) != 0)
        old, new = order[:-1][moved], order[1:][moved]
        old, new = old[np.argsort(new)], np.sort(new)
        for code in sorted(set(codes[new].tolist())):
            to_it = codes[new] == code
            before = versions[np.bincount(codes[old[to_it]]).argmax()]
            nodes = history.node.codes[new[to_it]]
            found.append(Upgrade(name, before, versions[code], nodes, old[to_it], new[to_it]))
    return sorted(found, key=lambda upgrade: upgrade.first_new[0])


def changed(
    nights: Nights, known: list[Upgrade], first: int, last: int, nodes: Mask
) -> dict[str, tuple[str, str]]:
    """Versions before and after, of what many of these nodes may have got between two nights."""
    software, best = {}, dict.fromkeys(nights.history.software, 0)
    for upgrade in known:
        then = nodes[upgrade.node]
        then &= nights.member_night[upgrade.last_old] < last
        then &= nights.member_night[upgrade.first_new] >= first
        count = len(set(upgrade.node[then].tolist()))
        if count >= _SHARE_THAT_EXPLAINS * nodes.sum() and count > best[upgrade.name]:
            versions, codes = nights.history.software[upgrade.name]
            before = versions[np.bincount(codes[upgrade.last_old[then]]).argmax()]
            software[upgrade.name], best[upgrade.name] = (before, upgrade.after), count
    return software
