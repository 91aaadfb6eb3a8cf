"""Who is calling: the holder of a key, or of a cookie for which a key was exchanged."""

import hashlib
import hmac
import time
from typing import NamedTuple

from starlette.types import Scope

from app.roles import Role, parse_keys

COOKIE = "classifyd_session"
SESSION_SECONDS = 12 * 3600


class Caller(NamedTuple):
    role: Role
    id: str = ""
    """Differs by key, and does not show it."""


GUEST = Caller(Role.GUEST)
OPERATOR = Caller(Role.ADMIN)
"""Whoever is let in when there are no keys."""


def caller_of(scope: Scope) -> Caller:
    caller: Caller = scope["caller"]
    return caller


class Keyring:
    """A session is `EXPIRY.SIGNATURE`, signed with its key.

    So every replica honours it with nothing stored, and removing the key ends it.
    """

    def __init__(self, api_keys: str) -> None:
        self._callers = {
            _digest(key.encode()): Caller(role, _digest(key.encode()))
            for key, role in parse_keys(api_keys).items()
        }

    def __bool__(self) -> bool:
        return bool(self._callers)

    def holder(self, key: bytes) -> Caller | None:
        """Looked up by digest, so that the time taken says nothing of the keys."""
        return self._callers.get(_digest(key))

    def session(self, caller: Caller) -> str:
        return _signed(caller, str(int(time.time()) + SESSION_SECONDS))

    def resume(self, session: str) -> Caller | None:
        expiry = session.partition(".")[0]
        for caller in self._callers.values():
            if hmac.compare_digest(_signed(caller, expiry).encode(), session.encode()):
                return caller if time.time() < int(expiry) else None
        return None


def _digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def _signed(caller: Caller, expiry: str) -> str:
    return f"{expiry}.{hmac.digest(caller.id.encode(), expiry.encode(), 'sha256').hex()}"
