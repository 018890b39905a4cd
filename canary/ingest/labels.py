"""What a user says about logs made elsewhere, as options or as an index's columns."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from canary.config.pools import FABRIC_HINT, FABRIC_PATTERN
from canary.errors import UsageError
from canary.inputs.dates import DateOrder, parse_moment
from canary.model.nodes import NodeState
from canary.model.runs import Source
from canary.model.table import ParsedRun
from canary.nccl.inference import COLLECTIVES, collective_named
from canary.verdicts.rules.identify import Context

OPTIONS = ("sku", "fabric", "algo", "collective", "rail", "cell", "nodes", "at", "driver", "nics")
_LONGEST_NAME = 253
_MOST_NICS = 256
_FASTEST_ZONE = timedelta(hours=14)  # a local time read as UTC can be this far ahead
_ALGORITHMS = ("auto", "ring", "tree", "nvls", "nvlstree", "collnetdirect", "collnetchain", "pat")


@dataclass(frozen=True, slots=True)
class LogLabels:
    sku: str | None = None
    fabric: str | None = None
    algo: str | None = None
    collective: str | None = None
    rail: str = ""
    cell: str = ""
    nodes: tuple[str, ...] = ()
    at: datetime | None = None
    driver: str = ""
    nics: int | None = None

    def context(self, parsed: ParsedRun, now: datetime) -> Context:
        """What is known of a run that comes with these labels."""
        return self.over(Context(min(parsed.started_at or now, now), Source.INGEST), parsed)

    def over(self, context: Context, parsed: ParsedRun) -> Context:
        """The context, with these labels replacing its values wherever they are given."""
        collective = None if self.collective in parsed.ruled_out else self.collective
        states = tuple(map(NodeState, self.nodes)) or context.states
        drivers = {state.name: state.driver for state in context.states}
        return replace(
            context,
            at=self.at or context.at,
            cell=self.cell or context.cell,
            rail=self.rail or context.rail,
            states=tuple(s._replace(driver=self.driver or drivers.get(s.name, "")) for s in states),
            driver=self.driver or context.driver,
            sku=self.sku or context.sku,
            fabric=self.fabric or context.fabric,
            algorithm=self.algo or context.algorithm,
            collective=collective or context.collective,
            nics=self.nics or context.nics,
        )


def read_labels(
    texts: Mapping[str, str | None], now: datetime, order: DateOrder | None = None
) -> LogLabels:
    given = {name: (texts.get(name) or "").strip() for name in OPTIONS}
    nodes = tuple(filter(None, re.split(r"[,;|\s]+", given.pop("nodes"))))
    for name, text in (*given.items(), *(("node", node) for node in nodes)):
        if len(text) > _LONGEST_NAME or not text.isprintable():
            raise UsageError(
                f"The {name} {text[:40]!r} is not a name",
                f"Use at most {_LONGEST_NAME} printable characters.",
            )
    if len(set(nodes)) < len(nodes):
        raise UsageError(f"A node is named twice in {','.join(nodes)}", "Name each node once.")
    if any("[" in node for node in nodes):
        raise UsageError(
            f"{','.join(nodes)} is a range of nodes", "Expand it: `scontrol show hostnames`."
        )
    at = parse_moment(given["at"], order) if given["at"] else None
    if at and at > now + _FASTEST_ZONE:
        raise UsageError(f"{given['at']} is in the future", "Give the time when the run was made.")
    return LogLabels(
        sku=given["sku"].lower() or None,
        fabric=_fabric(given["fabric"]),
        algo=_algorithm(given["algo"]),
        collective=_collective(given["collective"]),
        rail=given["rail"],
        cell=given["cell"],
        nodes=nodes,
        at=at,
        driver=given["driver"],
        nics=_nics(given["nics"]),
    )


def _nics(text: str) -> int | None:
    count = re.fullmatch(r"([0-9]+)(?:[.,]0+)?", text)  # a spreadsheet may write 8.0
    if text and not (count and 1 <= int(count[1]) <= _MOST_NICS):
        raise UsageError(
            f"{text!r} is not a number of NICs", f"Give those of one node, from 1 to {_MOST_NICS}."
        )
    return int(count[1]) if count else None


def _fabric(text: str) -> str | None:
    if text and not re.fullmatch(FABRIC_PATTERN, text.lower()):
        raise UsageError(f"{text!r} is not {FABRIC_HINT}")
    return text.lower() or None


def _algorithm(text: str) -> str | None:
    if text and text.lower() not in _ALGORITHMS:
        raise UsageError(f"{text!r} is not an algorithm", f"Use one of {', '.join(_ALGORITHMS)}.")
    return text.lower() or None


def _collective(text: str) -> str | None:
    name = collective_named(text)
    if text and not name:
        known = ", ".join(sorted(COLLECTIVES))
        raise UsageError(f"{text!r} is not a collective", f"Use one of {known}.")
    return name
