"""Reads the JSON files of nccl-tests (`-J`) and of rccl-tests (`-Z json`), whole or cut."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json

from canary.model.table import Half, Row
from canary.nccl.draft import Device, Draft
from canary.nccl.inference import collective_named
from canary.nccl.limits import MAX_HOSTS, MAX_ROWS, too_much
from canary.nccl.rows import ELEMENT_BYTES, Layout, Printed
from canary.nccl.secrets import scrub
from canary.nccl.signatures import SIGNATURES, signature_of

_DOCUMENT = re.compile(r'\{[\s>]*+"version"\s*+:\s*+\d++\s*+,[\s>]*+"(?:start_time|args)"')
_RECORD = re.compile(r'\{[^{}]{0,2000}?"busBw"[^{}]{0,2000}\}')
_QUOTING = re.compile(r"^[ \t>]++|^```.*", re.MULTILINE)
_INFINITY = re.compile(r":\s*-?inf\b")
_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


def looks_like_json(opening: str) -> bool:
    opening = opening[:4096]
    found = _DOCUMENT.search(opening) or _RECORD.search(opening)
    if found:  # a table that precedes it is the same run, and is read instead
        return not re.search("nThread|algbw|Using devices", opening[: found.start()])
    return opening.lstrip().startswith("{") and '"args"' in opening  # keys were sorted


def read_json(text: str) -> Iterator[Draft]:
    text = _INFINITY.sub(':"nan"', _QUOTING.sub("", scrub(text)))
    starts = [found.start() for found in _DOCUMENT.finditer(text)]
    if not starts and '"busBw"' in text:
        yield from _rccl_runs(text)
        return
    starts = starts or [0]
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        try:
            document = from_json(text[start:end].strip(), allow_partial=True)
        except ValueError:
            continue
        if isinstance(document, dict) and document.keys() & {"start_time", "results"}:
            yield _nccl_run(document)


def _nccl_run(document: dict[str, Any]) -> Draft:
    draft = Draft()
    draft.started = True
    # A cut document lacks its later parts, and each part is of use without the others.
    with suppress(*_DAMAGE):
        draft.collective = collective_named(document["args"][0])
    with suppress(*_DAMAGE):
        draft.started_at = datetime.fromisoformat(document["start_time"]).replace(tzinfo=UTC)
    with suppress(*_DAMAGE):
        major, rest = divmod(int(document["nccl_version"]), 10_000)
        draft.info.nccl_version = f"{major}.{rest // 100}.{rest % 100}"
    with suppress(*_DAMAGE):
        draft.devices = _devices(document["config"]) if "results" in document else {}
    results = document.get("results")
    for result in results if isinstance(results, list) else ():
        _add_result(draft, result)
    with suppress(*_DAMAGE):
        bounds = document["out_of_bounds"]
        if (count := _whole(bounds["count"])) or str(bounds["okay"]).lower() == "false":
            draft.wrong_line = f"Out of bounds values : {count} FAILED"
    with suppress(*_DAMAGE):
        average = document.get("average_bus_bandwidth") or document["average_bus_bandwidith"]
        if "okay" in average and "out_of_bounds" in document:  # so the figure was not cut
            draft.complete = True
            if str(average["okay"]).lower() == "false":
                draft.signs.add(SIGNATURES["check_failed"], "Avg bus bandwidth : FAILED")
            draft.average = _figure(average.get("bandwidth", average.get("bandwidith")))
    with suppress(*_DAMAGE):
        for error in map(_text, document["errors"]):
            if signature := signature_of(error):
                draft.signs.add(signature, error)
    return draft


def _devices(config: dict[str, Any]) -> dict[int, Device]:
    """The device of each rank. The document lists only one for each process."""
    each = int(config["nthreads"]) * int(config["ngpus"])
    if each * len(config["devices"]) > 8 * MAX_HOSTS:
        raise ValueError("not a real rank count")
    listed = [
        Device(_text(device["hostname"]), str(device.get("group")), _text(device["device_info"]))
        for device in config["devices"]
    ]
    return dict(enumerate(device for device in listed for _ in range(each)))


def _add_result(draft: Draft, result: Any) -> None:
    table = draft.table
    size = 0
    try:
        size = _whole(result["size"])
        halves = []
        for half in (result["out_of_place"], result["in_place"]):
            table.layout = Layout(True, True, (0, 4), cputime="cpu_time" in half)
            time = half.get("time", half.get("cpu_time"))
            halves.append(_half(time, half["alg_bw"], half["bus_bw"], half["nwrong"], size))
            table.wrong |= bool(halves[-1].wrong)
        row = Row(size, str(result["type"]), _text(result["redop"]), *halves)
        table.printed.append(_printed(row, _whole(result["count"]), int(result["root"])))
    except _DAMAGE:
        table.unreadable.append(size)


def _rccl_runs(text: str) -> Iterator[Draft]:
    """One run for each collective. A record is half a row, and nothing marks a run's end."""
    drafts: dict[str, Draft] = {}
    for count, found in enumerate(_RECORD.finditer(text)):
        if count > 2 * MAX_ROWS:
            raise too_much(f"{MAX_ROWS:,} rows in one file")
        with suppress(*_DAMAGE):
            record = from_json(found[0])
            draft = drafts.setdefault(str(record["name"]), Draft())
            draft.started, draft.collective = True, collective_named(record["name"])
            _add_record(draft, record)
    yield from drafts.values()


def _add_record(draft: Draft, record: dict[str, Any]) -> None:
    size, printed = _whole(record["size"]), draft.table.printed
    half = _half(record["time"], record["algBw"], record["busBw"], record["wrong"], size)
    draft.table.layout = Layout(True, True, (0, 4))
    draft.table.wrong |= bool(half.wrong)
    row = Row(size, str(record["type"]), _text(record["redop"]), half, None)
    if int(record["inPlace"]):
        follows = printed and printed[-1].row[:3] == row[:3] and not printed[-1].row.in_place
        first = printed.pop().row.out_of_place if follows else None
        row = row._replace(out_of_place=first, in_place=half)
    printed.append(_printed(row, 0, None))


def _printed(row: Row, elements: int, root: int | None) -> Printed:
    if row.dtype not in ELEMENT_BYTES:
        raise ValueError("not a data type")
    cells = [f"{figure or 0:.2f}" for half in row.halves for figure in half]
    return Printed(row, elements, root, cells)


def _half(time: Any, algbw: Any, busbw: Any, wrong: Any, size: int) -> Half:
    bandwidths = (_figure(algbw), _figure(busbw)) if size else (0.0, 0.0)
    return Half(_figure(time), *bandwidths, None if wrong in (None, "N/A") else _whole(wrong))


def _figure(value: Any) -> float:
    if not 0 <= (figure := float(value)) < 1e18:
        raise ValueError("not a measurement")
    return figure


def _text(value: Any) -> str:
    return "".join(filter(str.isprintable, str(value or "")[:255])).strip()


def _whole(value: Any) -> int:
    return int(_figure(value))
