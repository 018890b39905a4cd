"""What every workflow is given."""

from dataclasses import dataclass

from canary.catalog.catalog import Catalog
from canary.clock import Clock
from canary.config.site import Config
from canary.store.database import Store


@dataclass(frozen=True, slots=True)
class Site:
    config: Config
    catalog: Catalog
    store: Store
    clock: Clock
