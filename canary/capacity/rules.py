"""A pool's headroom, its place under the roofline, and its cards that are free or wasted."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from canary.config.skus import Sku
from canary.model.capacity import Allocation, CardUse, Limit, PoolCapacity, Roofline
from canary.model.nodes import PREFIX, Node
from canary.model.runs import Verdict

ROOM, FULL, UNKNOWN = "room", "full", "unknown"
_ENOUGH_MEASURED = 0.9  # of a pool, for its mean to stand for all of it


class Fit(NamedTuple):
    verdict: Verdict
    pool: PoolCapacity | None  # the one that comes nearest


def mean_limit(
    values: Iterable[float | None], expected: int, what: str, full_scale: float = 1.0
) -> Limit:
    """The mean use as a Limit, which is complete if 90% of the `expected` values are known."""
    known = [value for value in values if value is not None]
    if not known:
        return Limit(None, False, f"not measured: {what}")
    detail = what if len(known) >= expected else f"{what}, of only {len(known)} in {expected}"
    used = round(fmean(known) / full_scale, 4)
    return Limit(used, len(known) >= _ENOUGH_MEASURED * expected, detail)


def busiest(limits: Sequence[Limit]) -> Limit:
    """The busiest link's limit, which is complete only if the first link's is."""
    others = [limit for limit in limits[1:] if limit.complete]
    worst = max([limits[0], *others], key=lambda limit: limit.used or 0)
    return worst._replace(complete=limits[0].complete)


def judge(limits: Mapping[str, Limit], full_at: float) -> tuple[str, str | None]:
    """The pool's state, and the limit that binds. One full resource is enough to be full."""
    known = {name: limit.used or 0 for name, limit in limits.items() if limit.complete}
    binds = max(known, key=known.__getitem__, default=None)
    if binds and known[binds] >= full_at:
        return FULL, binds
    return ROOM if len(known) == len(limits) else UNKNOWN, binds


def roofline(sku: Sku | None, cards: Sequence[CardUse]) -> Roofline | None:
    if sku is None or sku.peak_tflops is None or sku.hbm_rate is None:
        return None
    roof = (sku.peak_tflops, sku.hbm_rate, sku.peak_source)
    hbm = [card.hbm for card in cards if card.hbm is not None]
    for basis in ("tensor", "sm"):
        compute = [value for card in cards if (value := getattr(card, basis)) is not None]
        if any(compute) and any(hbm):
            tflops = fmean(compute) * sku.peak_tflops
            intensity = 1000 * tflops / (fmean(hbm) * sku.hbm_rate)
            return Roofline(*roof, round(tflops, 3), round(intensity, 3), basis)
    return Roofline(*roof, None, None, None)


class NodeUse(NamedTuple):
    allocated: int
    idle: int  # allocated, and doing nothing
    orphaned: int  # holding memory for no pod


def use_of(node: Node, cards: Sequence[CardUse]) -> NodeUse:
    """The node's cards by use: exact if the exporter names pods, and otherwise a lower bound."""
    if node.gpus_allocated and any(card.has_pod for card in cards):
        held = [card for card in cards if card.has_pod]
        # Several replicas may be one card, which Kubernetes cannot tell.
        allocated = len(held) if node.obstacle == "shared_gpus" else node.gpus_allocated
        idle = min(allocated, sum(card.active is False for card in held))
        return NodeUse(allocated, idle, sum(bool(c.holds_memory) and not c.has_pod for c in cards))
    maybe_active = node.gpus - sum(card.active is False for card in cards)
    holding = sum(bool(card.holds_memory) for card in cards)
    allocated = node.gpus_allocated
    return NodeUse(allocated, max(0, allocated - max(0, maybe_active)), max(0, holding - allocated))


def allocation(
    nodes: Sequence[Node], cards: Sequence[CardUse], unfit: Collection[str], proven: Collection[str]
) -> tuple[Allocation, list[str]]:
    """The pool's counts, and a remark for each node that wastes cards. `unfit` have a fault."""
    by_node: dict[str, list[CardUse]] = {node.name: [] for node in nodes}
    for card in cards:
        by_node[card.node].append(card)
    uses = {node.name: use_of(node, by_node[node.name]) for node in nodes}
    free = {
        node.name: max(0, node.gpus - uses[node.name].allocated - uses[node.name].orphaned)
        for node in nodes
        if _takes_work(node) and node.name not in unfit
    }
    remarks = [
        f"{name}: {count} {words}"
        for name, use in uses.items()
        for count, words in (
            (use.idle, "allocated but idle"),
            (use.orphaned, "with memory held and no pod"),
        )
        if count
    ]
    counts = without_inventory(nodes, cards)
    memory_known = any(card.holds_memory is not None for card in cards)
    return counts._replace(
        allocated=sum(use.allocated for use in uses.values()),
        allocated_idle=None if counts.active is None else sum(use.idle for use in uses.values()),
        memory_without_pod=sum(use.orphaned for use in uses.values()) if memory_known else None,
        free=sum(free.values()),
        free_proven=sum(count for name, count in free.items() if name in proven),
    ), remarks


def without_inventory(nodes: Sequence[Node], cards: Sequence[CardUse]) -> Allocation:
    """What can be counted without Kubernetes."""
    known = [card.active for card in cards if card.active is not None]
    gpus = sum(node.gpus for node in nodes)
    return Allocation(gpus, None, sum(known) if known else None, None, None, None, None)


def fit(pools: Sequence[PoolCapacity], wanted: int) -> Fit:
    """Whether a job of `wanted` GPUs fits, and the best pool. A job cannot span pools."""

    def standing(pool: PoolCapacity) -> tuple[int, int]:
        free, proven = pool.allocation.free, pool.allocation.free_proven or 0
        if proven >= wanted:
            return 2, proven
        return int(free is None or free >= wanted), free or 0

    best = max(pools, key=standing, default=None)
    verdicts = (Verdict.FAIL, Verdict.UNKNOWN, Verdict.PASS)
    return Fit(verdicts[standing(best)[0]] if best else Verdict.UNKNOWN, best)


def _takes_work(node: Node) -> bool:
    promised = node.obstacle == "busy" and not node.gpus_allocated
    kept_out = any(taint.key.startswith(PREFIX) for taint in node.taints)
    return node.obstacle in (None, "busy") and not (node.cordoned or promised or kept_out)
