"""Typed settings from `CLASSIFYD_*` environment variables: passed in, never global."""

from pathlib import Path
from typing import Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.limits import GB, MB, Limits
from app.locations import parse_prefixes
from app.roles import parse_keys
from app.webhook_urls import parse_webhook_prefixes


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(
        env_prefix="CLASSIFYD_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path = Path("classifyd-data")
    database_url: str | None = Field(default=None, repr=False)
    storage_url: str | None = Field(default=None, repr=False)
    root_path: str = Field(default="", pattern=r"^(/[A-Za-z0-9._~-]+)*$")
    api_keys: str = Field(default="", repr=False)
    no_auth: bool = False
    allowed_hosts: str = ""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    shutdown_seconds: PositiveFloat = 25
    request_timeout_seconds: PositiveFloat = 30
    max_unfinished_body_bytes: PositiveInt = 256 * MB
    database_timeout_seconds: PositiveFloat = 5
    threads: PositiveInt | None = None

    max_queued_predictions: PositiveInt = 256
    max_queued_prediction_bytes: PositiveInt = 256 * MB
    model_cache_bytes: PositiveInt = 1 * GB
    array_cache_bytes: PositiveInt = 10 * GB
    mapped_array_bytes: PositiveInt = 16 * MB
    blob_grace_seconds: NonNegativeFloat = 3600

    job_slots: NonNegativeInt = 1
    job_attempts: int = Field(default=5, ge=5)
    job_lease_seconds: float = Field(default=15, ge=1)
    job_timeout_seconds: PositiveFloat = 6 * 3600
    job_idle_seconds: NonNegativeFloat = 30
    job_keep_seconds: PositiveFloat = 7 * 24 * 3600
    max_queued_jobs: PositiveInt = 1000
    max_key_bytes: PositiveInt = 20 * GB

    monitoring_buffer_bytes: PositiveInt = 64 * MB
    alert_check_seconds: PositiveFloat = 10
    webhook_prefixes: str = ""

    dataset_prefixes: str = ""
    dask_scheduler: str | None = None
    dask_min_bytes: NonNegativeInt = 1 * GB
    dask_wait_seconds: PositiveFloat = 10

    @field_validator("api_keys")
    @classmethod
    def _are_keys(cls, text: str) -> str:
        parse_keys(text)
        return text

    @field_validator("dataset_prefixes")
    @classmethod
    def _are_locations(cls, text: str) -> str:
        parse_prefixes(text)
        return text

    @field_validator("webhook_prefixes")
    @classmethod
    def _are_urls(cls, text: str) -> str:
        parse_webhook_prefixes(text)
        return text
