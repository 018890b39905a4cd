"""Finds the folders that ship inside the wheel and lie beside the package in a checkout."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parent


def shipped(folder: Literal["baselines", "manifests", "migrations", "platforms"]) -> Path:
    in_wheel = _PACKAGE / "shipped" / folder
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / folder
