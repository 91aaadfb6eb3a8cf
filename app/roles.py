"""What a caller may do, and the keys that grant it."""

import re
from enum import IntEnum

from app.errors import Forbidden

_ENTRY = re.compile(r"(predict|train|admin):([!-~]+)")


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
            detail = f"{what} needs a key with the role `{needed}`, and this one has `{self}`."
            raise Forbidden("role_too_low", detail)


def parse_keys(text: str) -> dict[str, Role]:
    """From `role:key,role:key`. A message names an entry by its position, as it is a secret."""
    keys: dict[str, Role] = {}
    for position, entry in enumerate(text.split(",") if text else [], 1):
        if not (parts := _ENTRY.fullmatch(entry.strip())):
            raise ValueError(
                f"entry {position} is not ROLE:KEY, with the role predict, train or admin "
                "and a key of ASCII characters without spaces"
            )
        if parts[2] in keys:
            raise ValueError(f"entry {position} repeats an earlier key")
        keys[parts[2]] = Role[parts[1].upper()]
    return keys
