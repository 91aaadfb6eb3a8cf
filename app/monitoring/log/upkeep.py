"""The background thread that compacts every model's log."""

import logging

from sqlalchemy import select

from app.jobs.periodic import Periodic
from app.monitoring.log.store import LogStore
from app.storage.blobs import Damaged
from app.storage.schema import log_layouts

log = logging.getLogger(__name__)

PAUSE_SECONDS = 5


def compactor(store: LogStore) -> Periodic:
    def compact_all() -> None:
        with store.database.read() as connection:
            models = connection.scalars(select(log_layouts.c.model).distinct()).all()
        if not models:
            return
        from app.monitoring.log.compaction import compact, tidy

        for model in models:
            try:
                if not thread.stopping and compact(store, model):
                    thread.wake()
            except Damaged as error:
                log.error("The log of %s cannot be compacted. %s", model, error)
        tidy(store)

    thread = Periodic("compactor", PAUSE_SECONDS, compact_all)
    return thread
