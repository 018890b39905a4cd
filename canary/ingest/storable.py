"""Reads a log file for the store."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from itertools import tee, zip_longest
from pathlib import Path
from typing import NamedTuple

from canary.errors import InputError
from canary.inputs.files import display_name, read_blocks
from canary.model.runs import SIMULATED_MARK
from canary.model.table import ParsedRun
from canary.nccl.parse import parse_blocks
from canary.nccl.secrets import first_pass, second_pass
from canary.store.logs import PackedLog

_GZIP_FRAMING = 16 + zlib.MAX_WBITS


class StorableLog(NamedTuple):
    runs: list[ParsedRun]
    packed: PackedLog
    identity: bytes  # a digest that no new rule for secrets changes


def read_storable(path: Path) -> StorableLog:
    """The log's runs, and its scrubbed text compressed. One pass makes both, so they agree."""
    compressor = zlib.compressobj(wbits=_GZIP_FRAMING)
    digest, identity, parts = hashlib.sha256(), hashlib.sha256(), []

    def keeping(blocks: Iterable[str]) -> Iterator[str]:
        """Gives the parser the first pass, on which identities rest, and keeps the second."""
        to_parse, to_store = tee(blocks)
        for block, clean in zip_longest(to_parse, second_pass(to_store), fillvalue=""):
            if SIMULATED_MARK.lstrip("# ") in block:
                raise InputError("The log is simulated", "A store of real runs does not take it.")
            identity.update(block.encode())
            digest.update(clean.encode())
            parts.append(compressor.compress(clean.encode()))
            yield block

    runs = parse_blocks(keeping(first_pass(read_blocks(path))))
    body = b"".join([*parts, compressor.flush()])
    return StorableLog(
        runs, PackedLog(digest.digest(), display_name(path), body), identity.digest()
    )
