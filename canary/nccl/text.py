"""Undoes what terminals, editors and chat tools do to a log, a block of lines at a time."""

import re
from collections.abc import Iterable, Iterator

from canary.nccl.limits import MAX_LINE, too_much

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|\][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\)|\(B)")
# \udca0 is the no-break space of a Latin-1 file, after `surrogateescape`.
_SPACE = re.compile("[\udca0\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff\u00ad]")
_UNPAIRED = re.compile("[\ud800-\udfff]")


def clean_blocks(chunks: Iterable[str]) -> Iterator[str]:
    """The same text in blocks of whole lines, with plain spaces and line ends."""
    rest = ""
    for chunk in chunks:
        text = rest + chunk
        # A final carriage return may be half of a CRLF.
        end = (text.rfind("\n") + 1) or (text.rfind("\r", 0, -1) + 1)
        if len(text) > MAX_LINE and max(map(len, text.splitlines())) > MAX_LINE:
            raise too_much(f"{MAX_LINE >> 20} MiB in one line")
        rest = text[end:]
        if end:
            yield _clean(text[:end])
    if rest:
        yield _clean(rest + "\n")


def _clean(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    if "\0" in text:
        text = text.replace("\0", "")
    if not text.isascii():
        text = _UNPAIRED.sub("\ufffd", _INVISIBLE.sub("", _SPACE.sub(" ", text)))
    return text
