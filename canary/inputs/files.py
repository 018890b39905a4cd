"""Finds and opens files as people save them: compressed, re-encoded, in folders or in a pipe."""

import codecs
import gzip
import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from canary.errors import InputError
from canary.nccl import limits
from canary.nccl.text import clean_blocks

STANDARD_INPUT = Path("-")
_NO_RUN = "It holds no output of nccl-tests or rccl-tests. Check that it is the right file."
_CHUNK = 1 << 18
_GZIP = b"\x1f\x8b"
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive or an Office document",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark begins it
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Found(NamedTuple):
    path: Path
    must_hold_a_run: bool = True  # a folder of logs also holds notes and scripts


class Problem(NamedTuple):
    """Why one file of a batch could not be used."""

    file: str
    error: str


@dataclass(slots=True)
class Unread:
    """The files of a batch that gave no run. The batch goes on without them."""

    problems: list[Problem] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def add(self, found: Found, error: InputError | None = None) -> None:
        """Without an error, the file was read and held no run."""
        name = display_name(found.path)
        if error or found.must_hold_a_run:
            self.problems.append(Problem(name, str(error or _NO_RUN)))
        else:
            self.skipped.append(name)


def find_files(paths: Iterable[Path]) -> Iterator[Found]:
    """Each path, with a folder replaced by the files under it."""
    for path in paths:
        inside = _files_under(path) if path != STANDARD_INPUT and os.path.isdir(path) else []  # noqa: PTH112
        yield from inside or [Found(path)]


def display_name(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def read_blocks(path: Path) -> Iterator[str]:
    """The file's text, as `clean_blocks` yields it."""
    return clean_blocks(_decoded(_chunks(path)))


def read_small_text(path: Path, most_bytes: int) -> str:
    """The whole of an index or a baseline file, in whichever encoding it was saved."""
    data = bytearray()
    for chunk in _chunks(path):
        data += chunk
        if len(data) > most_bytes:
            raise InputError(f"Over the limit of {most_bytes >> 20} MiB", "Split it.")
    try:
        text = data.decode(_encoding(bytes(data[:512])))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return "".join(clean_blocks([text]))


def _files_under(folder: Path) -> list[Found]:
    found = []

    def unreadable(error: OSError) -> None:
        found.append(Found(Path(error.filename)))

    for parent, folders, names in os.walk(folder, onerror=unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            path = Path(parent, name)
            # A pipe or a socket would block for ever; a broken link is worth reporting.
            if not name.startswith(".") and (os.path.isfile(path) or not os.path.exists(path)):  # noqa: PTH110, PTH113
                found.append(Found(path, name.removesuffix(".gz").endswith((".log", ".out"))))
    return found


def _chunks(path: Path) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            # Unbuffered and with one `fstat`: for a small log, system calls are the cost.
            piped = path == STANDARD_INPUT
            file = sys.stdin.buffer if piped else stack.enter_context(path.open("rb", buffering=0))
            status = None if piped else os.fstat(file.fileno())
            if status and stat.S_ISREG(status.st_mode):
                size = status.st_size
            else:
                spool = stack.enter_context(tempfile.SpooledTemporaryFile(_CHUNK))
                while spool.tell() <= limits.MAX_BYTES and (data := file.read(_CHUNK)):
                    spool.write(data)
                file, size = spool, spool.tell()
                file.seek(0)
            if size > limits.MAX_BYTES:
                raise _too_large("in one file")
            opening = file.read(_CHUNK)
            if opening.startswith(_GZIP):
                file.seek(0)
                # Measuring first is quick, and spares parsing a gigabyte only to refuse it.
                unzipped = stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb"))
                if unzipped.seek(limits.MAX_BYTES + 1) > limits.MAX_BYTES:
                    raise _too_large("once decompressed")
                unzipped.seek(0)
                yield from iter(partial(unzipped.read, _CHUNK), b"")
                return
            for magic, kind in _ARCHIVES.items():
                if opening.startswith(magic):
                    raise InputError(f"The file is {kind}", "Unpack it, or save it as plain text.")
            yield opening
            yield from iter(partial(file.read, _CHUNK), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"The gzip file is damaged: {error}", "Copy it again.") from error
    except IsADirectoryError as error:
        raise InputError("The folder holds no files", "Name a log, or a folder of logs.") from error
    except OSError as error:
        cause = error.strerror or str(error)
        raise InputError(cause, "Check the path and its permissions.") from error


def _too_large(where: str) -> InputError:
    return limits.too_much(f"{limits.MAX_BYTES / (1 << 30):g} GiB {where}")


def _decoded(chunks: Iterable[bytes]) -> Iterator[str]:
    decoder = None
    for chunk in chunks:
        if decoder is None:
            encoding = _encoding(chunk[:512])
            errors = "surrogateescape" if encoding == "utf-8" else "replace"
            decoder = codecs.getincrementaldecoder(encoding)(errors)
        yield decoder.decode(chunk)


def _encoding(opening: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if opening.startswith(mark):
            return encoding
    even, odd = opening[::2].count(0), opening[1::2].count(0)
    if max(even, odd) > len(opening) / 3 > 10 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"
