"""What every workflow is given."""

from dataclasses import dataclass, field

from canary.catalog.catalog import Catalog
from canary.clock import Clock
from canary.config.site import Config
from canary.store.database import Store
from canary.store.recent import RecentRuns


@dataclass(frozen=True, slots=True)
class Site:
    config: Config
    catalog: Catalog
    store: Store
    clock: Clock
    recent_runs: RecentRuns = field(default_factory=RecentRuns)
