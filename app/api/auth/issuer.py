"""An OpenID Connect issuer's signing keys, found by discovery."""

import ssl
from typing import Any

import httpx
import jwt

from app.config.oidc import require_secure_url
from classifyd.proxies import find_proxy

TIMEOUT_SECONDS = 3
ALGORITHMS = (
    *("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    *("ES256", "ES384", "ES512", "EdDSA"),
)
"""Only those with a public key. Anyone who read a published HMAC key could sign with it."""


class IssuerError(Exception):
    """The keys could not be fetched. The message is for the operator."""


def fetch_signing_keys(issuer: str) -> list[dict[str, Any]]:
    """The issuer's JSON Web Keys that may sign a token."""
    try:
        metadata = _get_json(f"{issuer.removesuffix('/')}/.well-known/openid-configuration")
        if metadata["issuer"] != issuer:
            named = metadata["issuer"]
            raise IssuerError(f"it calls itself {named!r}, so set CLASSIFYD_OIDC_ISSUER to that")
        published = _get_json(require_secure_url(metadata["jwks_uri"]))["keys"]
        if keys := list(filter(_is_signing_key, published)):
            return keys
    except (httpx.HTTPError, httpx.InvalidURL, LookupError, TypeError, ValueError) as error:
        raise IssuerError(f"{type(error).__name__}: {error}") from error
    raise IssuerError(f"it publishes no key for any of {', '.join(ALGORITHMS)}")


def _get_json(url: str) -> Any:
    response = httpx.get(
        url,
        timeout=TIMEOUT_SECONDS,
        verify=ssl.create_default_context(),
        proxy=find_proxy(httpx.URL(url)),
        trust_env=False,
    )
    return response.raise_for_status().json()


def _is_signing_key(published: Any) -> bool:
    try:
        key = jwt.PyJWK(dict(published))
    except jwt.PyJWTError:  # A set may also hold kinds of key that PyJWT does not know.
        return False
    return key.algorithm_name in ALGORITHMS and key.public_key_use in (None, "sig")
