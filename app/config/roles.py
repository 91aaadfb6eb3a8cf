"""What a caller may do, and the keys that grant it."""

import re
from enum import IntEnum
from typing import NamedTuple

from app.core.errors import Forbidden

# A name has no colon, so `admin:a=train:b` is a key with no name.
_ENTRY = re.compile(r"(?:([A-Za-z0-9._@-]{1,64})=)?(predict|train|admin):([!-~]+)")


class Role(IntEnum):
    """Each may do all that those before it may."""

    GUEST = 0
    PREDICT = 1
    TRAIN = 2
    ADMIN = 3

    def __str__(self) -> str:
        return self.name.lower()

    def require(self, needed: "Role", what: str) -> None:
        if self < needed:
            held = f"`{self}`" if self else "none in CLASSIFYD_OIDC_ROLES"
            detail = f"{what} needs the role `{needed}`, and this key or token has {held}."
            raise Forbidden("role_too_low", detail)


def parse_role(text: str) -> Role:
    if text not in ("predict", "train", "admin"):
        raise ValueError(f"{text!r} is not a role: predict, train or admin")
    return Role[text.upper()]


class Grant(NamedTuple):
    """What is configured for one key."""

    role: Role
    name: str | None


def parse_keys(text: str) -> dict[str, Grant]:
    """From `role:key,name=role:key`. A message names an entry by position, as it is a secret."""
    keys: dict[str, Grant] = {}
    for position, entry in enumerate(text.split(",") if text else [], 1):
        if not (parts := _ENTRY.fullmatch(entry.strip())):
            raise ValueError(
                f"entry {position} is not ROLE:KEY or NAME=ROLE:KEY, with the role predict, train "
                "or admin, a key of ASCII characters without spaces, and a name of up to 64 "
                "letters, digits and `._@-`"
            )
        name, role, key = parts.groups()
        if key in keys:
            raise ValueError(f"entry {position} repeats an earlier key")
        keys[key] = Grant(parse_role(role), name)
    for position, grant in enumerate(keys.values(), 1):
        if grant.name in keys:
            raise ValueError(f"entry {position} has a key as its name, and names are not secret")
    return keys
