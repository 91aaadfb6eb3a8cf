"""API keys and session cookies, and the caller that each identifies."""

import hashlib
import hmac
import secrets
import time
from functools import cache
from typing import NamedTuple

from starlette.types import Scope

from app.api.http.problems import Unauthorized
from app.config.roles import Role, Roles, parse_keys

COOKIE = "classifyd_session"
SESSION_SECONDS = 12 * 3600


class Caller(NamedTuple):
    role: Role
    """For the model that the request's path names. If it names none, the highest of `roles`."""
    roles: Roles
    id: str = ""
    """Whose idempotency keys these are. A key's also signs its cookies, so it is never shown."""
    actor: str | None = None
    """How records name the caller: a key's name or else its fingerprint, or a token's subject."""
    has_token: bool = False


GUEST = Caller(Role.GUEST, Roles())
OPERATOR = Caller(Role.ADMIN, Roles(Role.ADMIN))
"""The caller of every permitted request when no keys are configured."""


class UnknownSigningKey(Unauthorized):
    """No key that the issuer is known to have signed a token. It may have a new one."""


class Session(NamedTuple):
    caller: Caller
    id: str
    expiry: int


def caller_of(scope: Scope) -> Caller:
    caller: Caller = scope["caller"]
    return caller


class Keyring:
    """The configured API keys, and the session cookies made from them.

    A cookie is `EXPIRY.ID.SIGNATURE`, signed with its key. Logging in therefore stores nothing,
    every replica can verify the cookie at once, and removing the key ends the session.
    """

    def __init__(self, api_keys: str) -> None:
        self._callers = {
            _digest(key.encode()): Caller(
                roles.highest, roles, _digest(key.encode()), name or _fingerprint(key)
            )
            for key, (roles, name) in parse_keys(api_keys).items()
        }

    def __bool__(self) -> bool:
        return bool(self._callers)

    def authenticate(self, key: bytes) -> Caller | None:
        """Look up a key by its digest, so that timing reveals nothing about the keys."""
        return self._callers.get(_digest(key))

    def create_session(self, caller: Caller) -> str:
        return _signed(caller, f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(16)}")

    def read_session(self, cookie: str) -> Session | None:
        """The session, if its cookie is genuine and has not expired. It may be logged out."""
        if cookie.count(".") != 2:
            return None
        expiry, session_id, _ = cookie.split(".")
        for caller in self._callers.values():
            expected = _signed(caller, f"{expiry}.{session_id}")
            if hmac.compare_digest(expected.encode(), cookie.encode()):
                session = Session(caller, session_id, int(expiry))
                return session if time.time() < session.expiry else None
        return None


def _digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


@cache
def _fingerprint(key: str) -> str:
    """Any caller can read it, so it is unrelated to `Caller.id`, and slow to test guesses on."""
    return "key:" + hashlib.pbkdf2_hmac("sha256", key.encode(), b"classifyd actor", 50_000, 4).hex()


def _signed(caller: Caller, text: str) -> str:
    return f"{text}.{hmac.digest(caller.id.encode(), text.encode(), 'sha256').hex()}"
