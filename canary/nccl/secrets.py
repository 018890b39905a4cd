"""Removes secrets from a log before any of it is stored or shown."""

import re
from collections.abc import Iterable, Iterator

REMOVED = "[removed]"

_WORDS = (
    "token", "secret", "passw", "passphrase", "credential", "key", "auth", "cookie", "_pass",
    "_pwd", "signature", "webhook", "precondition_transports",
)  # fmt: skip
_WORD = "|".join(_WORDS)
_VALUE = r"""(?:\\"[^"\n]*\\"|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'|(?:[^\s"\\]|\\[^\s"])++)"""
_TOKEN_PREFIXES = ("hf_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "nvapi-", "xox", "sk-")
# Every match of a rule holds one of these.
_CUES = (
    *_WORDS, *_TOKEN_PREFIXES, "bearer ", "://", r":\/\/", "sig=", "akia", "asia", "eyj",
    "sshpass ", " login ",
)  # fmt: skip
# What the first group matches stays.
_RULES = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(\bbearer +|authorization\W{1,4}basic +)[\w.~+/=\\-]{8,}",
        # A line of `env` output, bare or labelled: its value runs to the end, spaces and all.
        rf"(?m)(^(?: *+(?:\d++:|\[\S++|>) *+)?\w{{0,80}}(?:{_WORD})\w{{0,80}}=).+",
        rf"((?:{_WORD})[\w.-]{{0,80}}+(?: ?= ?| set by environment to )){_VALUE}",
        # A host's name can end in such a word, before its failure line or, with pdsh, a row.
        rf"""((?:{_WORD})(?:ord|d|s|_id)?(?:["']: *|: +))(?!Test |[\[{{]|\d+ +\d){_VALUE}""",
        rf"""(--[\w-]{{0,40}}(?:{_WORD})(?:ord|d|s)?(?: +|",\s*))(?!-){_VALUE}""",
        # A pod's manifest has the name and the value on two lines.
        rf"""(\bname"?: ?"?\w{{0,80}}(?:{_WORD})\w{{0,80}}+"?,?\s*+"?value"?: ?){_VALUE}""",
        rf"((?:\bsshpass| login\b.{{0,200}}?) -p ?){_VALUE}",
        rf"(\bcurl\b.{{0,200}}? (?:-u|--user) [^\s:]{{1,200}}:){_VALUE}",
        r"(://)[\w-]{20,500}+(?=@)",
        r"(:\\?/\\?/[^\s:/@]{0,200}:)[^\s/]{1,500}(?=@)",
        r"([?&]sig=)[^\s&\"']+",
        r"()\b(?:hf_|gh[pos]_|github_pat_|glpat-|nvapi-|xox[abp]-|sk-(?=[\w-]{0,12}\w{20}))"
        r"[\w-]{20,}",
        r"()\b(?-i:A[KS]IA[A-Z0-9]{16})\b",
        r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
    )
)
_OPENING = re.compile(
    r'(?P<env>"env"[\s>]*:[\s>]*\[)|(?P<escaped>\\"env\\" ?: ?\[)'
    r"|-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----"
)
# The inside of the list: strings, which may hold brackets or be cut, and what is between them.
# A terminal that wraps lines puts part of a string between them, so few marks end the list.
_ENV_BODY = re.compile(
    r'(?:"(?:[^"\\\n]|\\.?)*+"?|\[[^\]"\n]*+\]|[^"\]#]|\](?! *+(?:,? *+$|, *+"|\}))|#(?=\S))*+',
    re.MULTILINE,
)
# A log collector wraps the document in a string of its own, on one line.
_ESCAPED_ENV_BODY = re.compile(r'(?:(?!\], ?\\"nccl_version).)*+')
_KEY_BODY = re.compile(r"(?:(?!-----END |NCCL |# ).|\n)*+")


def scrub(text: str) -> str:
    """The text without the `env` of a -J document, and without tokens, passwords and keys."""
    return "".join(scrub_blocks([text]))


def scrub_blocks(blocks: Iterable[str]) -> Iterator[str]:
    """`scrub` for a long text that comes in blocks of whole lines."""
    for block in _options_with_values(_without_sections(blocks)):
        kept: list[str] = []
        position = 0
        for start, end in _suspect_spans(block):
            suspect = block[start:end]
            for pattern in _RULES:
                suspect = pattern.sub(_blank, suspect)
            kept += (block[position:start], suspect)
            position = end
        yield "".join([*kept, block[position:]])


def _suspect_spans(block: str) -> list[list[int]]:
    """Spans of the lines that hold a cue, each with the next: the rules are too slow for all."""
    lowered = block.encode("ascii", "replace").lower().decode()  # keeps every position
    starts = set()
    for cue in filter(lowered.__contains__, _CUES):
        end = 0
        while (hit := lowered.find(cue, end)) >= 0:
            starts.add(lowered.rfind("\n", 0, hit) + 1)
            end = _end_of_line(lowered, hit)
    spans: list[list[int]] = []
    for start in sorted(starts):
        end = _end_of_line(lowered, _end_of_line(lowered, start))
        spans.append([spans.pop()[0] if spans and start <= spans[-1][1] else start, end])
    return spans


def _end_of_line(text: str, position: int) -> int:
    return text.find("\n", position) + 1 or len(text)


def _blank(match: re.Match[str]) -> str:
    quote = '"' if match[0][len(match[1]) :].startswith('"') else ""  # JSON stays JSON
    return f"{match[1]}{quote}{REMOVED}{quote}"


def _options_with_values(blocks: Iterable[str]) -> Iterator[str]:
    """The same text, with no block ending between an option and its value in indented JSON."""
    held = ""
    for block in blocks:
        text = held + block
        last_line = text.rfind("\n", 0, -1) + 1
        is_option = text.endswith('",\n') and text[last_line:].lstrip().startswith('"--')
        held = text[last_line:] if is_option else ""
        yield text.removesuffix(held)
    if held:
        yield held


def _without_sections(blocks: Iterable[str]) -> Iterator[str]:
    """Drops the inside of `env` lists and private keys, which can span lines and blocks."""
    body: re.Pattern[str] | None = None
    for block in blocks:
        kept, position = [], 0
        while True:
            if body and (inside := body.match(block, position)):
                position = inside.end()
                if position == len(block):
                    break
                if block[position] == "#":  # the section was cut, and a text log goes on
                    kept.append("\n")
                body = None
            possible = '"env' in block or "PRIVATE KEY" in block
            opening = _OPENING.search(block, position) if possible else None
            if not opening:
                kept.append(block[position:])
                break
            kept.append(block[position : opening.end()])
            position = opening.end()
            body = {"env": _ENV_BODY, "escaped": _ESCAPED_ENV_BODY}.get(
                opening.lastgroup or "", _KEY_BODY
            )
        yield "".join(kept)
