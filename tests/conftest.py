"""Fixtures for every layer. `client` and `server` are shared, so a test takes its own `name`."""

import os
from contextlib import closing
from uuid import uuid4

import pytest

from app.settings import Settings
from app.storage.blobs import Blobs
from app.storage.database import Database
from app.storage.migrate import migrate
from tests.servers import Server
from tests.service import running


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_the_shell():
    """Else a developer's CLASSIFYD_DATABASE_URL would send the tests to a real database."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in [key for key in os.environ if key.upper().startswith("CLASSIFYD_")]:
            patch.delenv(variable)
        yield


@pytest.fixture
def settings(tmp_path):
    return Settings(data_dir=tmp_path, blob_grace_seconds=0)


@pytest.fixture
def database(settings):
    with closing(Database(settings)) as database:
        migrate(database)
        yield database


@pytest.fixture
def blobs(database, settings):
    return Blobs(database, settings)


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """The whole product in this process. Paths are relative to `/api/v1`."""
    with running(tmp_path_factory.mktemp("service"), job_idle_seconds=600) as client:
        yield client


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """`classifyd serve` on loopback, with its `url` and a `client`."""
    with Server(tmp_path_factory.mktemp("server"), job_idle_seconds=600) as server:
        yield server


@pytest.fixture
def name():
    """A model name that no other test uses."""
    return f"model-{uuid4().hex[:12]}"
