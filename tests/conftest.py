"""Fixtures for every layer. `client` and `server` are shared, so a test takes its own `name`.

They keep their state in SQLite and a folder; under `make test-services`, in PostgreSQL and S3.
"""

import gc
import os
import sys
from contextlib import closing
from uuid import uuid4

import pytest

from app.settings import Settings
from app.storage.blobs import Blobs
from app.storage.database import Database
from app.storage.migrate import migrate
from tests.backends import S3, Postgres
from tests.servers import Server
from tests.service import running

WITH_SERVICES = os.environ.get("CLASSIFYD_TEST_SERVICES") == "1"
collect_ignore = [] if WITH_SERVICES else ["services"]


def pytest_configure():
    """Saves CPU time in this process, in xdist's workers and in the processes that tests start."""
    # Dozens of processes import the service, and each would otherwise compile it again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    # Idle BLAS and OpenMP threads sleep at once, and do not spin on the other worker's core.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Collecting the tests imports large libraries, whose objects never become garbage.
    gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_the_shell():
    """Else a developer's CLASSIFYD_DATABASE_URL would send the tests to a real database."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in [
            key for key in os.environ if key.upper().startswith(("CLASSIFYD_", "OTEL_"))
        ]:
            patch.delenv(variable)
        yield


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(scope="session")
def s3():
    with S3() as s3:
        yield s3


@pytest.fixture(scope="session")
def new_backend(request):
    """Gives the settings of an empty registry: none for SQLite and a folder."""
    if not WITH_SERVICES:
        return dict
    postgres, s3 = request.getfixturevalue("postgres"), request.getfixturevalue("s3")
    return lambda: {"database_url": postgres.new_database(), "storage_url": s3.new_storage()}


@pytest.fixture
def settings(tmp_path, new_backend):
    return Settings(data_dir=tmp_path, blob_grace_seconds=0, **new_backend())


@pytest.fixture
def database(settings):
    with closing(Database(settings)) as database:
        migrate(database)
        yield database


@pytest.fixture
def blobs(database, settings):
    return Blobs(database, settings)


@pytest.fixture(scope="session")
def client(tmp_path_factory, new_backend):
    """The whole product in this process. Paths are relative to `/api/v1`."""
    with running(
        tmp_path_factory.mktemp("service"), job_idle_seconds=600, **new_backend()
    ) as client:
        yield client


@pytest.fixture(scope="session")
def server(tmp_path_factory, new_backend):
    """`classifyd serve` on loopback, with its `url` and a `client`."""
    with Server(tmp_path_factory.mktemp("server"), job_idle_seconds=600, **new_backend()) as server:
        yield server


@pytest.fixture
def name():
    """A model name that no other test uses."""
    return f"model-{uuid4().hex[:12]}"
