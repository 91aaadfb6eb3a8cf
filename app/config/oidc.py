"""The settings for tokens: the issuer's URL, and the roles that their claims give."""

import json
from urllib.parse import urlsplit

from app.config.loopback import is_loopback
from app.config.roles import Roles


def require_secure_url(url: str) -> str:
    """Whoever could alter the issuer's keys on their way could sign tokens of their own."""
    parts = urlsplit(url)
    schemes = ("https", "http") if is_loopback(parts.hostname or "") else ("https",)
    if parts.scheme not in schemes or not parts.hostname:
        raise ValueError("it must be an https:// URL, or an http:// one on this machine")
    return url


def parse_claim_roles(text: str) -> dict[str, Roles]:
    """From JSON that maps a value of the `groups` or `roles` claim to a role."""
    try:
        roles = json.loads(text)
    except ValueError:
        roles = None
    if not (roles and isinstance(roles, dict) and all(isinstance(r, str) for r in roles.values())):
        raise ValueError('it must be a JSON object such as {"ml-admins": "admin"}')
    return {claim: Roles.parse(role) for claim, role in roles.items()}
