"""The table of evidence sources. The scheduler reads each, and `status` shows its blindness."""

from collections.abc import Callable

from canary.model.sight import FLAPS, LINKS, SILICON
from canary.signals import EvidenceSource
from canary.signals.dcgm import DcgmSource
from canary.signals.flaps import FlapSource
from canary.signals.links import LinkSource
from canary.site import Site

# The name is also that of the source's stored Sight, and of its part in the scheduler's metrics.
SOURCES: dict[str, Callable[[Site], EvidenceSource]] = {
    FLAPS: FlapSource,
    LINKS: LinkSource,
    SILICON: DcgmSource,
}
