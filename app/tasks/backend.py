"""The durable state that servers, workers and job processes share."""

from app.jobs.leases import Leases
from app.jobs.queue import Queue
from app.monitoring.log.store import LogStore
from app.registry.registry import Registry
from app.settings import Settings
from app.storage.blobs import Blobs
from app.storage.database import Database
from app.storage.migrate import migrate


class Backend:
    def __init__(self, settings: Settings) -> None:
        """Creates the data folder and the database's tables if they are missing."""
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        self.settings = settings
        self.database = Database(settings)
        self.blobs = Blobs(self.database, settings)
        self.registry = Registry(self.database, self.blobs, settings)
        self.queue = Queue(
            self.database, self.blobs, settings.max_queued_jobs, settings.max_key_bytes
        )
        self.leases = Leases(self.database, self.blobs, settings.job_lease_seconds)
        self.log = LogStore(self.database.for_log())
        for database in dict.fromkeys([self.database, self.log.database]):
            migrate(database)

    def close(self) -> None:
        self.database.close()
        self.log.database.close()
