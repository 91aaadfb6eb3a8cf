"""What a caller may do, to which models, and the keys that grant it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from app.core.errors import Forbidden

MODEL_PATTERN = r"[a-z0-9_*-]{1,63}"
"""A model's name, in which `*` stands for any text."""
_ROLE = rf"(?:predict|train|admin)(?:/{MODEL_PATTERN})?"
_ROLES = rf"{_ROLE}(?:\+{_ROLE})*"
_ROLE_SYNTAX = "predict, train or admin, for all models or for some, as in predict/churn-*"
# A name has no colon, so `admin:a=train:b` is a key with no name.
_ENTRY = re.compile(rf"(?:([A-Za-z0-9._@-]{{1,64}})=)?({_ROLES}):([!-~]+)")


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


@dataclass(frozen=True)
class Roles:
    """All that one caller holds, written as in `predict+train/churn-*`."""

    everywhere: Role = Role.GUEST
    limited: tuple[tuple[Role, str], ...] = ()
    """The higher roles that it has for the models which match a pattern."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(_ROLES, text):
            raise ValueError(f"{text!r} is not a role: {_ROLE_SYNTAX}")
        parts = [part.partition("/") for part in text.split("+")]
        held = {(Role[role.upper()], pattern or "*") for role, _, pattern in parts}
        everywhere = max((role for role, pattern in held if pattern == "*"), default=Role.GUEST)
        return cls(everywhere, tuple(sorted(pair for pair in held if pair[0] > everywhere)))

    @classmethod
    def union(cls, several: Iterable[Self]) -> Self:
        text = "+".join(map(str, several))
        return cls.parse(text) if text else cls()

    def __str__(self) -> str:
        limited = [f"{role}/{pattern}" for role, pattern in self.limited]
        return "+".join([str(self.everywhere), *limited] if self.everywhere else limited)

    @property
    def highest(self) -> Role:
        return self.limited[-1][0] if self.limited else self.everywhere

    def for_model(self, name: str) -> Role:
        matching = (role for role, pattern in reversed(self.limited) if fnmatchcase(name, pattern))
        return next(matching, self.everywhere)

    def patterns(self, needed: Role) -> list[str]:
        """Of the models for which it has that role or a higher one."""
        if self.everywhere >= needed:
            return ["*"]
        return [pattern for role, pattern in self.limited if role >= needed]


class Grant(NamedTuple):
    """What is configured for one key."""

    roles: Roles
    name: str | None


def parse_keys(text: str) -> dict[str, Grant]:
    """From `role:key,name=role:key`. A message names an entry by position, as it is a secret."""
    keys: dict[str, Grant] = {}
    for position, entry in enumerate(text.split(",") if text else [], 1):
        if not (parts := _ENTRY.fullmatch(entry.strip())):
            raise ValueError(
                f"entry {position} is not ROLE:KEY or NAME=ROLE:KEY. A role is {_ROLE_SYNTAX}. A "
                "key has ASCII characters without spaces, and a name up to 64 letters, digits and "
                "`._@-`"
            )
        name, roles, key = parts.groups()
        if key in keys:
            raise ValueError(f"entry {position} repeats an earlier key")
        keys[key] = Grant(Roles.parse(roles), name)
    for position, grant in enumerate(keys.values(), 1):
        if grant.name in keys:
            raise ValueError(f"entry {position} has a key as its name, and names are not secret")
    return keys
