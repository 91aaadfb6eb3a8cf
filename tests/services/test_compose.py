"""The Compose files, as far as they can be checked without a Docker engine."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from app.settings import Settings
from tests.backends import program

PROJECT = Path(__file__).parents[2]
SECRETS = {"S3_SECRET": "a", "POSTGRES_PASSWORD": "b", "CLASSIFYD_API_KEYS": "admin:c"}


@pytest.mark.parametrize("file", ["docker-compose.yml", "deploy/docker-compose.yml"])
def test_a_compose_file_is_valid_and_publishes_one_port_on_loopback(file):
    command = [program("docker-compose"), "--file", PROJECT / file, "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, env=os.environ | SECRETS))["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"]
    for environment in (service.get("environment", {}) for service in services.values()):
        assert "CLASSIFYD_NO_AUTH" not in environment or "CLASSIFYD_ALLOWED_HOSTS" in environment
    given = {key for service in services.values() for key in service.get("environment", {})}
    known = {f"CLASSIFYD_{name.upper()}" for name in Settings.model_fields}
    assert {key for key in given if key.startswith("CLASSIFYD_")} <= known
