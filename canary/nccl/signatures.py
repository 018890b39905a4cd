"""Finds the lines of signatures.yaml in a log, and names a run's failure by the earliest."""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from canary.model.reasons import REASONS, Weight
from canary.model.table import Sign
from canary.nccl.secrets import scrub

_LONGEST_LINE = 500
_MOST_JOINED = 8
_MOST_HOSTS = 64
_SPEAKER = re.compile(r"([^\s:\[\]>]{1,255}):\d+:\d+(?: \[-?\d+\] |:\d+\])|on node (\S{1,255}) ")
_TEST_GAVE_UP = re.compile("Test (?:NCCL|CUDA|HIP) failure|Test timeout")
_compiled = cache(re.compile)  # on first use, since most commands read no log
BEFORE_ANY_RUN = frozenset({"launcher_error", "invalid_usage"})


class Precedence(IntEnum):
    CAUSE = 0
    LIKELY = 1
    SYMPTOM = 2
    VAGUE = 3


class Signature(NamedTuple):
    """One entry of signatures.yaml, which explains the fields."""

    code: str
    pattern: str
    info: tuple[str, ...]
    reason: str
    rank: Precedence
    when: str
    network: bool
    joins: bool
    summary: str
    remedy: str


def _signature(entry: dict[str, Any]) -> Signature:
    code = entry["code"]
    reason = entry.get("reason", code if code in REASONS else "")
    return Signature(
        code,
        entry.get("match", ""),
        tuple(entry.get("info", ())),
        reason,
        Precedence[entry.get("rank", "cause").upper()],
        entry.get("when", "failure" if reason else "doubt"),
        entry.get("network", False),
        entry.get("joins", False),
        entry.get("summary") or REASONS[reason].meaning,
        entry.get("remedy") or REASONS[reason].remedy,
    )


_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_FILE = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), _LOADER)
CUES: list[str] = _FILE["cues"]
ALL = tuple(map(_signature, _FILE["signatures"]))
SIGNATURES = {each.code: each for each in reversed(ALL)}
_OF_INFO = [each for each in ALL if each.info]
INFO_OPENINGS = tuple({opening for each in ALL for opening in each.info})


def signature_of(line: str) -> Signature | None:
    if not any(map(line.lower().__contains__, CUES)):
        return None
    return next(
        (each for each in ALL if each.pattern and _compiled(each.pattern).search(line)), None
    )


def signatures_of_info(message: str) -> list[Signature]:
    """INFO lines tell of much that NCCL then works around, so only those meant for them count."""
    if not message.startswith(INFO_OPENINGS):
        return []
    meant = (each for each in _OF_INFO if message.startswith(each.info))
    return [each for each in meant if _compiled(each.pattern).search(message)]


def host_of(line: str) -> str:
    """The host that a warning or a launcher's report is about, or nothing."""
    speaker = _SPEAKER.search(line)
    return (speaker[1] or speaker[2]) if speaker else ""


def quoted(line: str) -> str:
    """A log's line as it may be stored and shown."""
    return scrub(line.strip()[: 8 * _LONGEST_LINE])[:_LONGEST_LINE]


class _Match(NamedTuple):
    lines: dict[tuple[str, str], str]  # the first of each message, by that and its host
    hosts: dict[str, None]


class Signs:
    """The signatures that one run matched, in the order of their first appearance."""

    def __init__(self) -> None:
        self._seen: dict[Signature, _Match] = {}
        self._gave_up = False

    def add(self, signature: Signature, line: str, host: str = "") -> None:
        lines, hosts = self._seen.setdefault(signature, _Match({}, {}))
        host = host or host_of(line)
        if host and len(hosts) < _MOST_HOSTS:
            hosts[host] = None
        if len(lines) < (_MOST_JOINED if signature.joins else 1):
            # A warning is about its own host. A variable is the same news on every host.
            message = re.split(" NCCL (?:INFO|WARN) ", line)[-1]
            lines.setdefault((message, "" if signature.info else host), line)
        self._gave_up = self._gave_up or bool(_TEST_GAVE_UP.search(line))

    def absorb(self, later: "Signs") -> None:
        self._seen |= {each: seen for each, seen in later._seen.items() if each not in self._seen}

    def forget_before_start(self) -> None:
        """Drop what launchers and scripts complained of: the test started all the same."""
        gone = ("launcher_error", "check_failed", "crash", "killed")
        self._seen = {each: seen for each, seen in self._seen.items() if each.reason not in gone}

    def failure(self, complete: bool, no_device_line: str | None = None) -> Sign | None:
        """The earliest specific sign of a failure. Later errors are usually its fallout."""
        found = [each for each in self._seen if each.when == "failure"]
        if complete and not self._gave_up:
            # NCCL warns of much that it then works around. A hardware error still counts.
            found = [each for each in found if REASONS[each.reason].weight is Weight.ERROR]
        best = min(found, key=lambda each: each.rank, default=None)
        if best and best.rank > Precedence.LIKELY and no_device_line:
            return Sign("hca_missing", (quoted(no_device_line),))
        return next(self._signs([best])) if best else None

    def others(self, *, ended_well: bool) -> tuple[Sign, ...]:
        """The signs that name no failure, but may explain the run or void it."""
        found = (each for each in self._seen if each.when != "failure")
        idle = "first_warning" * ended_well
        return tuple(self._signs(each for each in found if each.code != idle))

    def _signs(self, signatures: Iterable[Signature]) -> Iterator[Sign]:
        for each in signatures:
            lines, hosts = self._seen[each]
            yield Sign(each.code, tuple(map(quoted, lines.values())), tuple(hosts))
