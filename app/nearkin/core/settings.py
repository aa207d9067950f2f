"""Settings of one installation, read from NEARKIN_* environment variables."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

HOURS_PER_YEAR = 24 * 366


def _validate_issuer_url(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or not (parts.scheme == "https" or parts.hostname in ("127.0.0.1", "::1", "localhost")):
        raise ValueError("it must be the provider's https:// address")
    return url


class Settings(BaseSettings):
    """The configuration of a server and its worker. docs/deployment.md describes each field."""

    model_config = SettingsConfigDict(env_prefix="NEARKIN_", env_ignore_empty=True, hide_input_in_errors=True)

    data_dir: Path = Path("nearkin-data")
    database_url: str | None = None
    public_url: str | None = Field(None, pattern=r"^https?://[^/?#\s]+(/[A-Za-z0-9._~-]+)*/?$")
    trusted_proxies: str = "127.0.0.1,::1"
    session_hours: float = Field(12, gt=0, le=HOURS_PER_YEAR)
    link_hours: float = Field(72, gt=0, le=HOURS_PER_YEAR)
    lease_minutes: float = Field(15, gt=0, le=60 * HOURS_PER_YEAR)
    requests_per_minute: int = Field(60_000, gt=0)
    anonymous_requests_per_minute: int = Field(600, gt=0)
    log_every_request: bool = False
    metrics_token: SecretStr | None = Field(None, min_length=16)
    oidc_issuer: Annotated[str, AfterValidator(_validate_issuer_url)] | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None

    @property
    def path_prefix(self) -> str:
        """The path of `public_url` without a trailing slash, or "" if the server is at the root."""
        return urlsplit(self.public_url or "").path.rstrip("/")

    @model_validator(mode="after")
    def _validate_oidc_settings(self) -> Self:
        if bool(self.oidc_issuer) != bool(self.oidc_client_id):
            raise ValueError("set both NEARKIN_OIDC_ISSUER and NEARKIN_OIDC_CLIENT_ID, or neither")
        return self
