"""The sessions that were ended by logging out. Every replica polls them into memory."""

import math
import threading
import time
from collections import defaultdict

from sqlalchemy import delete, select

from app.api.auth.keys import Session
from app.core.errors import Unavailable
from app.serving.predictor_cache import STALE_SECONDS
from app.storage.database import Database, Now, insert_if_absent
from app.storage.schema import logouts

MAX_PER_ACTOR = 1_000
"""Bounds what is polled. An actor's sessions that are older than this many ended ones end too."""
CLOCK_SKEW_SECONDS = 3_600


class Logouts:
    """Checking a session does no I/O, so it can run on the event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._ended: frozenset[str] = frozenset()
        self._ended_before: dict[str | None, int] = {}
        self._last_refresh = -math.inf
        # Held while the table is read and stored, so that an older copy never replaces a newer one.
        self._lock = threading.Lock()

    def has_ended(self, session: Session) -> bool:
        oldest_allowed = self._ended_before.get(session.caller.actor, 0)
        return session.id in self._ended or session.expiry < oldest_allowed

    def require_current(self) -> None:
        """A replica that has lost the database may have missed a logout on another."""
        if time.monotonic() - self._last_refresh >= STALE_SECONDS:
            detail = "The database does not answer, so a session cannot be checked. Try again soon."
            raise Unavailable("database_unavailable", detail)

    def add(self, session: Session) -> None:
        """End the session: here at once, and on the other replicas when they next poll."""
        actor, expiry = session.caller.actor, logouts.c.expiry
        own = logouts.c.actor == actor
        last_kept = select(expiry).where(own).order_by(expiry.desc()).offset(MAX_PER_ACTOR - 1)
        with self._database.write() as connection:
            insert_if_absent(
                connection, logouts, session=session.id, actor=actor, expiry=session.expiry
            )
            surplus = own & (expiry < last_kept.limit(1).scalar_subquery())
            expired = expiry < Now() - CLOCK_SKEW_SECONDS
            connection.execute(delete(logouts).where(surplus | expired))
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            with self._database.read() as connection:
                rows = connection.execute(select(logouts).order_by(logouts.c.expiry.desc())).all()
            expiries: dict[str | None, list[int]] = defaultdict(list)
            for row in rows:
                expiries[row.actor].append(row.expiry)
            self._ended_before = {
                actor: latest_first[MAX_PER_ACTOR - 1]
                for actor, latest_first in expiries.items()
                if len(latest_first) >= MAX_PER_ACTOR
            }
            self._ended = frozenset(row.session for row in rows)
            self._last_refresh = time.monotonic()
