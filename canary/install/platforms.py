"""What each vendor's recipe says that a probe needs. The files under platforms/ hold it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from canary.config.base import Settings
from canary.config.reading import read_settings
from canary.errors import UsageError
from canary.resources import shipped

Condition = dict[str, re.Pattern[str]]


class Machine(Settings):
    when: Condition = {}
    pool: dict[str, Any] = {}
    image: str | None = None
    has_network: bool = False
    unreachable: str | None = None


class Platform(Settings):
    """platforms/generic.yaml explains the keys."""

    title: str
    source: str = ""
    rank: int = 0
    recognise: tuple[Condition, ...] = ()
    cell: tuple[str, ...] = ()
    leaf: tuple[str, ...] = ()
    separate_by: tuple[str, ...] = ()
    image: str
    pool: dict[str, Any] = {}
    machines: tuple[Machine, ...] = ()
    not_nics: re.Pattern[str] | None = None
    without_nics: str = "Give pods the NICs, by `resources` or `claims`."
    exceptions: dict[str, Any] = {}

    def preset(self, facts: Mapping[str, str]) -> Machine:
        """All that the platform says of a node with these facts."""
        matching = [machine for machine in self.machines if _holds(machine.when, facts)]
        pool = merged(self.pool, *(machine.pool for machine in matching))
        return Machine(
            pool=pool,
            image=[self.image, *(m.image for m in matching if m.image)][-1],
            has_network=any(m.has_network for m in matching)
            or pool.get("fabric", "nvlink") not in ("nvlink", "pcie"),
            unreachable=[None, *(m.unreachable for m in matching if m.unreachable)][-1],
        )


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Settings laid over one another. Maps such as `env` are joined."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = result.get(key)
            result[key] = below | value if type(below) is type(value) is dict else value
    return result


def platform_names() -> list[str]:
    return sorted(file.stem for file in shipped("platforms").glob("*.yaml"))


def load_platform(name: str) -> Platform:
    """A shipped one by its name, or a user's by its path."""
    if name.lower() in platform_names():
        return read_settings(shipped("platforms") / f"{name.lower()}.yaml", Platform)
    if not Path(name).exists():
        names = ", ".join(platform_names())
        raise UsageError(
            f"{name} is neither a platform nor a file",
            f"Use one of {names}, or a copy from {shipped('platforms')}.",
        )
    return read_settings(Path(name), Platform)


def recognised(platforms: Sequence[Platform], facts: Mapping[str, str]) -> Platform:
    """The platform of a node. A single one was chosen by the user, and always fits."""
    fitting = [each for each in platforms if any(_holds(c, facts) for c in each.recognise)]
    return min(fitting or platforms, key=lambda platform: platform.rank)


def _holds(condition: Condition, facts: Mapping[str, str]) -> bool:
    return all(
        name in facts and wanted.fullmatch(facts[name]) for name, wanted in condition.items()
    )
