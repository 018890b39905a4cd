"""The fleet as the API server has it now."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from canary.cluster.api import Api, Json
from canary.cluster.nodes import node_selector, read_node
from canary.cluster.paths import path_of
from canary.cluster.tenants import LIVE_PODS, Holding, optional_apis, pod_holdings, with_holdings
from canary.config.site import Config
from canary.model.nodes import Node

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_FEW_NODES = 256


class ClusterFleet:
    """Reads the cluster at every call. With `cell`, it holds that cell's nodes alone."""

    def __init__(self, api: Api, config: Config, cell: str | None = None) -> None:
        self._api = api
        self._config = config
        self._cell = cell

    def nodes(self) -> Sequence[Node]:
        read = (read_node(self._config, raw) for raw in self._raw_nodes())
        nodes = [node for node in read if node and self._cell in (None, node.cell)]
        holdings: dict[str, list[Holding]] = defaultdict(list)
        for holding in self._holdings(nodes) if nodes else ():
            holdings[holding.node].append(holding)
        return [with_holdings(self._config, node, holdings[node.name]) for node in nodes]

    def _raw_nodes(self) -> Iterator[Json]:
        config, cell = self._config, self._cell
        requirements = [node_selector(config)]
        # A node with no cell label is in the cell named after its pool, which no selector can say.
        if cell is not None and all(pool.name != cell for pool in config.pools):
            if not (config.labels.cell and _LABEL_VALUE.fullmatch(cell)):
                return iter(())
            requirements.append(f"{config.labels.cell}={cell}")
        return self._api.items(path_of("Node"), labelSelector=",".join(filter(None, requirements)))

    def _holdings(self, nodes: Sequence[Node]) -> Iterator[Holding]:
        for pod in self._pods(nodes):
            yield from pod_holdings(self._config, pod)
        for kind in optional_apis(self._config).values():
            for raw in self._api.items(path) if (path := kind.path(self._api)) else ():
                yield from kind.holdings(self._config, raw)

    def _pods(self, nodes: Sequence[Node]) -> Iterator[Json]:
        pages = self._api.pages(path_of("Pod"), fieldSelector=LIVE_PODS)
        first = next(pages)
        if first["metadata"].get("continue") and len(nodes) <= _FEW_NODES:
            # A few nodes of a large cluster. The empty name finds the pods that are still pending.
            with ThreadPoolExecutor(8) as threads:
                for pods in threads.map(self._pods_on, ["", *(node.name for node in nodes)]):
                    yield from pods
            return
        yield from first["items"]
        for page in pages:
            yield from page["items"]

    def _pods_on(self, node: str) -> list[Json]:
        """The node's live pods, from the API server's cache: etcd would scan every pod."""
        selector = f"spec.nodeName={node},{LIVE_PODS}"
        return list(self._api.items(path_of("Pod"), fieldSelector=selector, resourceVersion="0"))
