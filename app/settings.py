"""Typed settings from `CLASSIFYD_*` environment variables: passed in, never global."""

import os
from pathlib import Path
from typing import Literal, Self

import psutil
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.compute import cgroup
from app.config.connections import parse_connections
from app.config.limits import GB, MB, Limits
from app.config.locations import parse_prefixes
from app.config.oidc import parse_claim_roles, require_secure_url
from app.config.roles import parse_keys
from app.config.webhook_urls import parse_webhook_prefixes

WORKERS_VARIABLE = "WEB_CONCURRENCY"
"""uvicorn's name for the number of server processes."""


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(
        env_prefix="CLASSIFYD_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path = Path("classifyd-data")
    database_url: str | None = Field(default=None, repr=False)
    storage_url: str | None = Field(default=None, repr=False)
    root_path: str = Field(default="", pattern=r"^(/[A-Za-z0-9._~-]+)*$")
    api_keys: str = Field(default="", repr=False)
    oidc_issuer: str = ""
    oidc_audience: str = ""
    oidc_roles: str = ""
    second_approver: bool = False
    no_auth: bool = False
    allowed_hosts: str = ""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    drain_seconds: NonNegativeFloat = 0
    shutdown_seconds: PositiveFloat = 25
    keep_alive_seconds: PositiveInt = 75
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

    connections: str = Field(default="", repr=False)
    dataset_prefixes: str = ""
    dask_scheduler: str | None = None
    dask_min_bytes: NonNegativeInt = 1 * GB
    dask_wait_seconds: PositiveFloat = 10

    @property
    def has_credentials(self) -> bool:
        """Whether callers must send a key or a token."""
        return bool(self.api_keys or self.oidc_issuer)

    @model_validator(mode="after")
    def _fit_budgets_to_memory(self) -> Self:
        """Unless they are set, jobs share half of the memory, and loaded versions an eighth."""
        machine, limit = psutil.virtual_memory().total, cgroup.memory_limit()
        memory = min(machine, limit or machine)
        workers = os.environ.get(WORKERS_VARIABLE, "")
        per_process = memory // max(1, int(workers) if workers.isdecimal() else 1)
        per_job = per_process // 2 // max(1, self.job_slots)
        # A container's memory is all the service's own. A machine's may be shared.
        budgets = {
            "job_memory_bytes": per_job
            if memory < machine
            else min(per_job, self.job_memory_bytes),
            "model_cache_bytes": min(per_process // 8, self.model_cache_bytes),
        }
        vars(self).update({name: budgets[name] for name in budgets.keys() - self.model_fields_set})
        return self

    @field_validator("api_keys")
    @classmethod
    def _are_keys(cls, text: str) -> str:
        parse_keys(text)
        return text

    @field_validator("oidc_issuer")
    @classmethod
    def _is_an_issuer(cls, url: str) -> str:
        return url and require_secure_url(url)

    @field_validator("oidc_audience", "oidc_roles")
    @classmethod
    def _goes_with_the_issuer(cls, text: str, info: ValidationInfo) -> str:
        if bool(text) != bool(info.data.get("oidc_issuer", text)):
            raise ValueError("it and CLASSIFYD_OIDC_ISSUER must be set together")
        if text and info.field_name == "oidc_roles":
            parse_claim_roles(text)
        return text

    @field_validator("connections")
    @classmethod
    def _are_connections(cls, text: str) -> str:
        parse_connections(text)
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
