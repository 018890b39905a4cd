"""Whether a namespace's quotas have room for all of a Job's pods, which they admit one by one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from kubernetes.utils import parse_quantity

from canary.cluster.api import Json

_SCOPES_OF_A_PROBE = ("NotBestEffort", "NotTerminating")


class Shortfall(NamedTuple):
    message: str
    lasting: bool  # the Job would not fit even if nothing else ran


def shortfall(quotas: Iterable[Json], batch: Json, others: Sequence[Json]) -> Shortfall | None:
    """What keeps `batch` out, a lasting cause first. None if all its pods fit.

    Read `others`, the Jobs under way, before the quotas, so that no pod is missed by both.
    """
    wanted = _charge(batch, batch["spec"]["parallelism"])
    promised = [_charge(other, _pods_to_come(other)) for other in others]
    found = []
    for quota in quotas:
        if not _applies(quota["spec"], batch["spec"]["template"]["spec"]):
            continue
        used = quota.get("status", {}).get("used", {})
        for name, hard in quota["spec"].get("hard", {}).items():
            limit = parse_quantity(hard)
            taken = parse_quantity(used.get(name, 0)) + sum(each[name] for each in promised)
            if wanted[name] and wanted[name] + taken > limit:
                message = (
                    f"exceeded quota: {quota['metadata']['name']} allows {hard} {name}, "
                    f"{taken:f} are taken, and the probe's pods need {wanted[name]:f} together"
                )
                found.append(Shortfall(message, lasting=wanted[name] > limit))
    return max(found, key=lambda each: each.lasting, default=None)


def _pods_to_come(batch: Json) -> int:
    status = batch.get("status", {})
    if any(
        c["status"] == "True" and c["type"] != "Suspended" for c in status.get("conditions", ())
    ):
        return 0
    made = sum(status.get(state, 0) for state in ("active", "succeeded", "failed"))
    return int(max(0, batch["spec"]["parallelism"] - made))


def _charge(batch: Json, pods: int) -> dict[str, Decimal]:
    """What so many of the Job's pods count for, under each name that a quota may use."""
    charge = defaultdict(Decimal, dict.fromkeys(("pods", "count/pods"), Decimal(pods)))
    resources = batch["spec"]["template"]["spec"]["containers"][0]["resources"]
    for name, amount in resources.get("requests", {}).items():
        charge[f"requests.{name}"] = pods * parse_quantity(amount)
        if "/" not in name:
            charge[name] = charge[f"requests.{name}"]
    for name, amount in resources.get("limits", {}).items():
        if "/" not in name:
            charge[f"limits.{name}"] = pods * parse_quantity(amount)
    return charge


def _applies(quota: Json, pod: Json) -> bool:
    def holds(scope: Json) -> bool:
        if scope["scopeName"] != "PriorityClass":
            return scope["scopeName"] in _SCOPES_OF_A_PROBE
        listed = pod["priorityClassName"] in scope.get("values", ())
        return {"In": listed, "NotIn": not listed, "Exists": True}.get(scope["operator"], False)

    plain = [{"scopeName": name, "operator": "Exists"} for name in quota.get("scopes", ())]
    return all(map(holds, [*plain, *quota.get("scopeSelector", {}).get("matchExpressions", ())]))
