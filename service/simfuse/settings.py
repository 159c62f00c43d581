"""Every setting, read from `SIMFUSE_*` environment variables."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from simfuse.core.utils.parallel import get_core_count
from simfuse.limits import GIB, Limits
from simfuse.memory_limit import get_default_cache_bytes, get_default_working_bytes

# URLs whose responses cannot be altered in transit: HTTPS, or HTTP on the loopback interface.
SECURE_URL_PATTERN = re.compile(r"https://|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/|$)")


class Settings(Limits, BaseSettings):
    """The settings. Each field is the environment variable `SIMFUSE_{NAME}`."""

    model_config = SettingsConfigDict(env_prefix="SIMFUSE_", env_ignore_empty=True, frozen=True)

    data: Path = Path("simfuse-data")
    admin_key: SecretStr | None = None
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    storage_url: str | None = None

    threads: int = Field(default_factory=get_core_count, ge=1)
    lease_seconds: float = Field(default=20, gt=0)
    max_attempts: int = Field(default=5, ge=1)
    cache_bytes: int = Field(default_factory=get_default_cache_bytes, ge=0)
    max_working_memory_bytes: int = Field(default_factory=get_default_working_bytes, ge=1)
    disk_cache_bytes: int = Field(default=20 * GIB, ge=0)
    database_connections: int = Field(default=12, ge=2)
    housekeeping_seconds: float = Field(default=2, gt=0)
    auto_store_bytes: int = Field(default=GIB, ge=0)
    auto_store_seconds: float = Field(default=900, ge=0)
    follow_seconds: float = Field(default=10, ge=0)
    warm_up: bool = True
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    oidc_issuer: str | None = None
    oidc_audience: str | None = None
    oidc_scope_claim: str = "scope,scp,roles"
    oidc_datasets_claim: str = "simfuse_datasets"

    audit_seconds: float = Field(default=1, gt=0)
    audit_days: float | None = Field(default=None, gt=0)
    retention_days: float | None = Field(default=None, ge=0)
    vacuum_full: bool = True

    @property
    def disk_cache_directory(self) -> Path:
        """The directory in which this machine caches the files of S3."""
        return self.data / "copies"

    @model_validator(mode="after")
    def _validate_stores(self) -> Self:
        url = self.database_url.get_secret_value() if self.database_url else "sqlite:///file"
        if not re.match(r"postgres(ql)?(\+\w+)?://|sqlite:///(?!:memory:).", url):
            raise ValueError("SIMFUSE_DATABASE_URL must be postgresql://... or sqlite:///FILE")
        if re.match(r"(?!s3://.|file://)\w+://", self.storage_url or ""):
            raise ValueError("SIMFUSE_STORAGE_URL must be a directory, or s3://BUCKET/PREFIX")
        if self.broker_url and not self.storage_url and not url.startswith("sqlite"):
            raise ValueError(
                "SIMFUSE_STORAGE_URL must name a directory or bucket shared by servers and workers"
            )
        return self

    @model_validator(mode="after")
    def _validate_issuer(self) -> Self:
        if self.oidc_issuer is not None and not SECURE_URL_PATTERN.match(self.oidc_issuer):
            raise ValueError(
                f"SIMFUSE_OIDC_ISSUER must begin with https://, got {self.oidc_issuer!r}"
            )
        if (self.oidc_issuer is None) != (self.oidc_audience is None):
            raise ValueError("Set SIMFUSE_OIDC_ISSUER and SIMFUSE_OIDC_AUDIENCE together")
        return self
