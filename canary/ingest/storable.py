"""Reads a log file for the store."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from canary.errors import InputError
from canary.inputs.files import display_name, read_blocks
from canary.model.runs import SIMULATED_MARK
from canary.model.table import ParsedRun
from canary.nccl.parse import parse_blocks
from canary.nccl.secrets import scrub_blocks
from canary.store.logs import PackedLog

_GZIP_FRAMING = 16 + zlib.MAX_WBITS


class StorableLog(NamedTuple):
    runs: list[ParsedRun]
    packed: PackedLog


def read_storable(path: Path) -> StorableLog:
    """The log's runs, and its scrubbed text compressed. One pass makes both, so they agree."""
    compressor = zlib.compressobj(wbits=_GZIP_FRAMING)
    digest, parts = hashlib.sha256(), []

    def keeping(blocks: Iterable[str]) -> Iterator[str]:
        for block in blocks:
            if SIMULATED_MARK.lstrip("# ") in block:
                raise InputError("The log is simulated", "A store of real runs does not take it.")
            data = block.encode()
            digest.update(data)
            parts.append(compressor.compress(data))
            yield block

    runs = parse_blocks(keeping(scrub_blocks(read_blocks(path))))
    body = b"".join([*parts, compressor.flush()])
    return StorableLog(runs, PackedLog(digest.digest(), display_name(path), body))
