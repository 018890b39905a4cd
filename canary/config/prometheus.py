"""How to reach Prometheus. Secrets are named by file, so the configuration holds none."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from canary.config.base import Duration, Settings, matching

LabelName = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "a Prometheus label's name")]


class Prometheus(Settings):
    url: str = Field(description="The address of the query API, without `/api/v1`.")
    bearer_token_file: Path | None = Field(
        default=None, description="A file that holds a token. It is read for each query."
    )
    username: str | None = Field(default=None, description="For basic authentication.")
    password_file: Path | None = Field(
        default=None, description="A file that holds the password of `username`."
    )
    ca_file: Path | None = Field(
        default=None, description="The certificates to trust, in place of the public ones."
    )
    tenant: Annotated[str, matching(r"[!-~]+", "a tenant's id")] | None = Field(
        default=None, description="Sent as `X-Scope-OrgID`, for Mimir and Cortex."
    )
    match_labels: dict[LabelName, str] = Field(
        default={}, description="The labels of this cluster's series, where several share a server."
    )
    timeout: Duration = Field(
        default=timedelta(seconds=30), gt=timedelta(0), description="For one query."
    )

    @field_validator("url")
    @classmethod
    def _is_a_bare_address(cls, url: str) -> str:
        # No message repeats the address, which may hold a secret.
        if any(mark in url for mark in "@?#"):
            raise ValueError(
                "the address may hold no user, password or query; "
                "use `bearerTokenFile`, or `username` and `passwordFile`"
            )
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or " " in url or not url.isprintable():
            raise ValueError("write the address as http://prometheus.monitoring:9090")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _has_one_kind_of_credentials(self) -> Self:
        if (self.username is None) != (self.password_file is None):
            raise ValueError("`username` and `passwordFile` go together")
        if self.password_file and self.bearer_token_file:
            raise ValueError("give either `bearerTokenFile` or `passwordFile`")
        return self
