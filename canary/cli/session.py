"""What one command works with. Each part is opened on first use, and not before."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canary.cli.output import json_default, printable
from canary.clock import Clock, SystemClock
from canary.errors import ConfigError
from canary.probes.kinds import require_kinds

if TYPE_CHECKING:
    from canary.cluster.api import Api
    from canary.cluster.identity import Claim
    from canary.config.site import Config
    from canary.launch import Launcher
    from canary.model.nodes import Fleet
    from canary.site import Site
    from canary.store.database import Store


class Session:
    def __init__(self) -> None:
        self.db = os.environ.get("CANARY_DB") or None
        self.config_path = Path(path) if (path := os.environ.get("CANARY_CONFIG")) else None
        self.kube_context: str | None = None
        self.arguments: Sequence[str] = ()
        self.as_json = False
        self.reported = False
        self.clock: Clock = SystemClock()
        self._store_named = False

    def choose(self, **options: object) -> None:
        for name, value in options.items():
            if value:
                setattr(self, name, value)

    @cached_property
    def config(self) -> "Config":
        from canary.config.site import load_config

        config = load_config(self.config_path)
        require_kinds(config.nightly.probes or (), "nightly.probes")
        return config

    @cached_property
    def store(self) -> "Store":
        from canary.store.database import open_store

        store = open_store(self.db)
        if store.simulated:
            self.progress("SIMULATED: this store holds the demo's made-up figures.")
        return store

    @cached_property
    def site(self) -> "Site":
        from canary.catalog.catalog import load_catalog
        from canary.site import Site

        return Site(self.config, load_catalog(self.config.catalog), self.store, self.clock)

    @cached_property
    def api(self) -> "Api":
        from canary.cluster.api import connect

        return connect(self.kube_context)

    @property
    def has_connections(self) -> bool:
        return "api" in self.__dict__ or "store" in self.__dict__

    def cluster(self, cell: str | None = None) -> tuple["Fleet", "Launcher"]:
        """For a command that launches or gates. Refuses a store that is not the cluster's."""
        from canary.cluster.inventory import ClusterFleet
        from canary.install.placeholders import require_filled_in
        from canary.launch.kubernetes.launcher import KubernetesLauncher

        self.require_pools()
        require_filled_in(self.config)  # NCCL would take a placeholder for a missing HCA.
        self.require_store()
        launcher = KubernetesLauncher(self.api, self.config, self.clock, self.store.id)
        return ClusterFleet(self.api, self.config, cell), launcher

    def require_store(self) -> None:
        from canary.cluster.identity import read_claim

        self.check_claim(read_claim(self.api, self.config), self.store)

    def check_claim(self, claim: "Claim | None", store: "Store") -> None:
        """Refuses a store that is not the cluster's, and names one that nothing vouches for."""
        if claim:
            claim.require(store.id, self.arguments)
        elif not self._store_named:
            self._store_named = True
            self.progress(
                f"No scheduler has claimed this cluster; using the store at {store.location}."
            )

    def require_pools(self) -> None:
        if not self.config.pools:
            raise ConfigError(
                f"{self.config_path} has no pools" if self.config_path else "No configuration",
                "Draft one with `canary init > canary.yaml`, and name it with --config or "
                "CANARY_CONFIG.",
            )

    def report(self, payload: Mapping[str, Any], show: Callable[[], None]) -> None:
        """Print the command's answer: `payload` under --json, and otherwise what `show` prints."""
        self.reported = True
        if self.as_json:
            print(json.dumps(payload, default=json_default, allow_nan=False))
        else:
            show()

    def progress(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)

    def close(self) -> None:
        if "store" in self.__dict__:
            self.store.close()
