"""Lets one configuration serve both an operator's machine and the scheduler's pod.

Each setting that names a file becomes a key of one Secret, and the pod's copy points there.
"""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel

from canary.config.site import Config

CREDENTIALS_SECRET = "nccl-canary-credentials"
_MOUNT = PurePosixPath("/etc/nccl-canary-credentials")
_POD_ACCOUNT = "/var/run/secrets/kubernetes.io"


def credential_files(config: Config) -> dict[str, Path]:
    """The files that settings name, by the setting's dotted name, which is its Secret key."""
    return {key: path for key, path in _paths(config, "") if not path.is_relative_to(_POD_ACCOUNT)}


def pod_settings(config: Config) -> dict[str, Any]:
    settings = config.model_dump(mode="json", by_alias=True, exclude_unset=True)
    for key in credential_files(config):
        *sections, name = key.split(".")
        section = settings
        for step in sections:
            section = section[step]
        section[name] = str(_MOUNT / key)
    return settings


def _paths(model: BaseModel, prefix: str) -> Iterator[tuple[str, Path]]:
    for name, field in type(model).model_fields.items():
        value = getattr(model, name)
        if isinstance(value, BaseModel):
            yield from _paths(value, f"{prefix}{field.alias}.")
        elif isinstance(value, Path):
            yield f"{prefix}{field.alias}", value
