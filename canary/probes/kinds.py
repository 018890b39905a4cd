"""The table of probes. A new kind is one file and one line here."""

from collections.abc import Iterable

from canary.config.pools import Pool
from canary.errors import UsageError
from canary.model.runs import Target
from canary.probes import fabric, nvlink, rack, rail
from canary.probes.kind import ProbeKind, Shape

KINDS: dict[str, ProbeKind] = {
    kind.name: kind
    for kind in (
        nvlink.KIND,
        rail.KIND,
        fabric.KIND,
        rack.KIND,
    )
}


def shape_of(probe: str) -> Shape:
    return KINDS[probe].shape


def in_groups(probe: str) -> bool:
    return KINDS[probe].shape is Shape.GROUP


def uses_every_rail(probe: str) -> bool:
    return in_groups(probe) and KINDS[probe].on_network


def require_kinds(probes: Iterable[str], given_in: str) -> None:
    for probe in probes:
        if probe not in KINDS:
            raise UsageError(f"{given_in}: {probe!r} is not a probe", f"Use {', '.join(KINDS)}.")


def targets_of(
    pool: Pool, node: str, probes: Iterable[str] | None = None, rails: Iterable[str] | None = None
) -> tuple[Target, ...]:
    """What these probes, or all, can measure on one of the pool's nodes."""
    wanted = None if rails is None else {"", *rails}
    return tuple(
        Target(node, probe, name)
        for probe in (KINDS if probes is None else probes)
        for name in KINDS[probe].rails(pool)
        if wanted is None or name in wanted
    )


def overrides(pool: Pool) -> list[str]:
    """A sentence for each variable of the pool's `env` that some probe must set otherwise."""
    found: dict[tuple[str, str], list[str]] = {}
    for kind in KINDS.values():
        for name in kind.rails(pool)[:1]:
            env = kind.measurement(pool, name, 1).env
            for variable, value in pool.env.items():
                if (ours := env.get(variable, "each node's own")) != value:
                    found.setdefault((variable, ours), []).append(kind.name)
    return [
        f"The pool {pool.name} sets {variable}={pool.env[variable]}, but {' and '.join(probes)} "
        f"probes use {ours or 'an empty value'}."
        + " Set `network` instead."
        * (variable == "NCCL_NET")
        for (variable, ours), probes in found.items()
    ]
