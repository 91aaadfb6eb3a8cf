"""Bearer tokens that the configured OpenID Connect issuer has signed, and the caller of each.

Only a server that has an issuer imports this module.
"""

import asyncio
import logging
import math
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

import jwt
from anyio import to_thread

from app.api.auth.issuer import ALGORITHMS, IssuerError, fetch_signing_keys
from app.api.auth.keys import Caller, UnknownSigningKey
from app.api.http.problems import Unauthorized
from app.config.oidc import parse_claim_roles
from app.config.roles import Roles
from app.core.errors import Unavailable
from app.core.values import quoted
from app.jobs.periodic import Periodic
from app.settings import Settings

log = logging.getLogger(__name__)

REFRESH_SECONDS = 60
SECONDS_BETWEEN_FETCHES = 1
"""So that made-up tokens cannot make the service flood the issuer."""
CLOCK_SKEW_SECONDS = 60
"""How far the issuer's clock may be ahead. An expiry gets no such allowance."""
MAX_REMEMBERED = 10_000
MAX_SUBJECT_LENGTH = 255
ROLE_CLAIMS = ("groups", "roles")


class _Verified(NamedTuple):
    caller: Caller
    expiry: float


class _KeySet:
    """The issuer's keys, with the tokens that they have verified. The two are replaced together."""

    def __init__(self, published: list[dict[str, Any]]) -> None:
        self.published = published
        self.keys = [jwt.PyJWK(key) for key in published]
        self.verified: dict[bytes, _Verified] = {}


class TokenVerifier:
    """Checking a token does no I/O, so it can run on the event loop."""

    def __init__(self, settings: Settings) -> None:
        self._issuer = settings.oidc_issuer
        self._audiences = [name.strip() for name in settings.oidc_audience.split(",")]
        self._roles = parse_claim_roles(settings.oidc_roles)
        self._key_set = _KeySet([])
        self._fetched_at = -math.inf
        """The start of the last fetch that has ended."""
        self._fetching = threading.Lock()
        self._waiting = asyncio.Lock()

    def recall(self, token: bytes) -> Caller | None:
        """The caller of a token that was verified before, and has not expired."""
        known = self._key_set.verified.get(token)
        return known.caller if known and time.time() < known.expiry else None

    def verify(self, token: bytes) -> Caller:
        key_set = self._key_set
        try:
            claims = self._decode(token, key_set.keys)
        except jwt.InvalidAudienceError as error:
            raise _invalid("Its audience is not in CLASSIFYD_OIDC_AUDIENCE.") from error
        except jwt.PyJWTError as error:
            raise _invalid(f"{str(error)[:200].rstrip('.')}.") from error
        expiry, subject = claims["exp"], claims["sub"]
        if not isinstance(expiry, int | float) or not time.time() < expiry:
            raise _invalid("It has expired. Get a new one.")
        if not (0 < len(subject) <= MAX_SUBJECT_LENGTH and subject.isprintable()):
            raise _invalid(f"Its subject must be 1 to {MAX_SUBJECT_LENGTH} printable characters.")
        roles = self._roles_of(claims)
        caller = Caller(roles.highest, roles, f"token {subject}", subject, has_token=True)
        if len(key_set.verified) >= MAX_REMEMBERED:
            key_set.verified.clear()
        key_set.verified[token] = _Verified(caller, expiry)
        return caller

    def _decode(self, token: bytes, keys: list[jwt.PyJWK]) -> dict[str, Any]:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        header, issuer = unverified["header"], unverified["payload"].get("iss")
        if issuer != self._issuer:
            raise _invalid(f"Its issuer is {quoted(str(issuer))}, and not CLASSIFYD_OIDC_ISSUER.")
        if header.get("alg") not in ALGORITHMS:
            raise _invalid(f"Its algorithm must be one of {', '.join(ALGORITHMS)}.")
        for key in keys:
            if header.get("kid") in (None, key.key_id) and header["alg"] == key.algorithm_name:
                with suppress(jwt.InvalidSignatureError):
                    return jwt.decode(
                        token,
                        key,
                        [key.algorithm_name],
                        options={"require": ["exp", "sub"], "verify_exp": False},
                        audience=self._audiences,
                        leeway=CLOCK_SKEW_SECONDS,
                    )
        raise UnknownSigningKey("invalid_token", "None of the issuer's keys signed this token.")

    def _roles_of(self, claims: dict[str, Any]) -> Roles:
        values = [claims.get(name) for name in ROLE_CLAIMS]
        held = [one for value in values for one in (value if isinstance(value, list) else [value])]
        return Roles.union(roles for name, roles in self._roles.items() if name in held)

    def refreshing(self) -> Periodic:
        return Periodic("issuer", REFRESH_SECONDS, self.fetch_keys)

    async def wait_for_fresh_keys(self) -> None:
        """Return after a fetch that started after this call. Those who wait together share one."""
        called = time.monotonic()
        async with self._waiting:
            if self._fetched_at < called:
                await asyncio.sleep(self._fetched_at + SECONDS_BETWEEN_FETCHES - time.monotonic())
                await to_thread.run_sync(self.fetch_keys)
        if not self._key_set.keys:
            detail = "The issuer's keys could not be fetched. The server's log has the cause."
            raise Unavailable("issuer_unavailable", detail)

    def fetch_keys(self) -> None:
        """If the issuer does not answer, its last keys stay."""
        with self._fetching:
            started = time.monotonic()
            try:
                if (published := fetch_signing_keys(self._issuer)) != self._key_set.published:
                    self._key_set = _KeySet(published)
            except IssuerError as error:
                log.warning("The keys of the issuer %s cannot be fetched: %s", self._issuer, error)
            finally:
                self._fetched_at = started


def _invalid(cause: str) -> Unauthorized:
    return Unauthorized("invalid_token", f"The token is not valid. {cause}")
