"""Turns bytes into plain text, in the same way for every file that a user gives."""

import codecs
import io
import re
from typing import IO, cast

import chardet
from wcwidth import strip_sequences

# What editors, spreadsheets and PowerShell save. A longer list would only add wrong guesses.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_SAMPLE_BYTES = 4 << 20
_SPACE = re.compile("[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff\u00ad]")
_UNPAIRED = re.compile("[\ud800-\udfff]")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Reads only the bytes that are invalid, so that a stray one does not garble the rest."""
    bad = cast(UnicodeDecodeError, error)
    return bad.object[bad.start : bad.end].decode("cp1252", "replace"), bad.end


codecs.register_error("windows-1252", _as_windows_1252)


def decoded(file: IO[bytes]) -> io.TextIOWrapper:
    """A seekable file as a stream of text, in the encoding that its first 4 MiB show."""
    sample = file.read(_SAMPLE_BYTES)
    found = chardet.detect(
        sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
    )
    file.seek(0)
    return io.TextIOWrapper(file, found["encoding"] or "utf-8", errors="windows-1252", newline="")


def plain(text: str) -> str:
    """The text with ordinary spaces and line ends, and no terminal codes or invisible marks."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = strip_sequences(text)
    text = text.replace("\0", "")
    if not text.isascii():
        text = _UNPAIRED.sub("\ufffd", _INVISIBLE.sub("", _SPACE.sub(" ", text)))
    return text
