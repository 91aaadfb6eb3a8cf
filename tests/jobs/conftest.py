import pytest

from app.jobs.leases import Leases
from app.jobs.queue import Queue


@pytest.fixture
def queue(database, blobs, settings):
    return Queue(database, blobs, settings.max_queued_jobs, settings.max_key_bytes)


@pytest.fixture
def leases(database, blobs):
    return Leases(database, blobs, seconds=600)


@pytest.fixture
def expiring(database, blobs):
    """Leases that expire as soon as they are claimed."""
    return Leases(database, blobs, seconds=-1)
