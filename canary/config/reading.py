"""Reads a YAML file into settings, so that a mistake is reported with its key and line."""

import difflib
import io
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from canary.errors import ConfigError
from canary.text import decoded, plain

_Model = TypeVar("_Model", bound=BaseModel)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_FENCE = re.compile(r"^\s*```\w*[ \t]*$", re.MULTILINE)
_MAX_BYTES = 16 << 20


def read_settings(path: Path, model: type[_Model]) -> _Model:
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}", "Check the path.") from None
    if len(raw) > _MAX_BYTES:
        raise ConfigError(f"{path} is larger than 16 MiB", "Check that it is the right file.")
    with decoded(io.BytesIO(raw)) as text:
        return parse_settings(text.read(), model, str(path))


def parse_settings(text: str, model: type[_Model], origin: str) -> _Model:
    loader = _LOADER(_without_markdown(text))
    try:
        root = loader.get_single_node()
        _refuse_repeated_keys(root, origin, set())
        data = loader.construct_document(root) if root else {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{origin}, line {mark.line + 1}" if mark else origin
        problem = getattr(error, "problem", None) or getattr(error, "reason", error)
        raise ConfigError(
            f"{where}: not valid YAML ({problem})", "Indent with spaces, and close every quote."
        ) from None
    try:
        return model.model_validate(data)
    except ValidationError as error:
        mistakes = [_describe(mistake, root, model, origin) for mistake in error.errors()]
        raise ConfigError("\n".join(mistakes)) from None


def _without_markdown(text: str) -> str:
    """The YAML without the quoting, fence and indentation that pasting from a chat adds."""
    text = plain(text).replace("\x1a", "")
    if all(line.startswith(">") for line in text.split("\n") if line.strip()):
        text = re.sub(r"^> ?", "", text, flags=re.MULTILINE)
    return textwrap.dedent(_FENCE.sub("", text))


def _refuse_repeated_keys(node: yaml.Node | None, origin: str, visited: set[int]) -> None:
    """Raises for a repeated key: PyYAML would keep only the last, and lose a rail or a pool."""
    if id(node) in visited:
        return
    visited.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(item, origin, visited)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise ConfigError(
                    f"{origin}, line {key.start_mark.line + 1}: {key.value} is given twice",
                    "Keep one of them.",
                )
            seen.add(str(key.value))
            _refuse_repeated_keys(value, origin, visited)


def _describe(
    mistake: Mapping[str, Any], root: yaml.Node | None, model: type[BaseModel], origin: str
) -> str:
    location = [step for step in mistake["loc"] if step != "[key]"]
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    problem = mistake["msg"].removeprefix("Value error, ")
    if mistake["type"] == "extra_forbidden":
        known = _keys_at(model, location[:-1])
        close = difflib.get_close_matches(str(location[-1]), known, n=1)
        problem = "unknown key; " + (
            f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"
        )
    elif mistake["type"] == "missing":
        problem = "this key is required; add it"
    elif mistake["type"] in ("model_type", "dict_type"):
        problem = "expected keys with values, as `key: value`"
    elif mistake["type"] == "tuple_type":
        problem = "expected a list, with `- ` before each item"
    elif mistake["type"] == "string_type":
        problem = "expected text; put the value in quotes"
    return f"{origin}, line {_line_of(root, location)}: {key.lstrip('.') or 'top level'}: {problem}"


def _line_of(node: yaml.Node | None, location: Sequence[str | int]) -> int:
    line = 0
    for step in location:
        if isinstance(node, yaml.MappingNode):
            entry = next((pair for pair in node.value if pair[0].value == str(step)), None)
            if entry is None:
                break
            line, node = entry[0].start_mark.line, entry[1]
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            node = node.value[step]
            line = node.start_mark.line
    return line + 1


def _keys_at(model: type[BaseModel], location: Sequence[str | int]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for index, step in enumerate(location):
        if step in fields and (inner := _model_within(fields[str(step)].annotation)):
            rest = location[index + 1 :]
            is_collection = fields[str(step)].annotation not in (inner, inner | None)
            return _keys_at(inner, rest[1:] if is_collection else rest)
    return list(fields)


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)
