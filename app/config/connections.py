"""The users' databases that the operator lets the service read, and the tables it may write."""

import re
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from app.core.errors import Forbidden, NotFound
from app.core.values import Input, listed, quoted

_SHAPE = '{"NAME": {"url": "postgresql://USER:PASSWORD@HOST/DATABASE", "write": ["TABLE"]}}'


class ConnectionSetting(Input):
    url: str = Field(pattern=r"^[a-z][a-z0-9_]*(\+\w+)?://", repr=False)
    write: list[Annotated[str, Field(pattern=r"^[^\x00]+$")]] = []

    @property
    def kind(self) -> str:
        """SQLAlchemy's name for the dialect."""
        scheme = re.split("[+:]", self.url)[0]
        return "postgresql" if scheme == "postgres" else scheme


def parse_connections(setting: str) -> dict[str, ConnectionSetting]:
    if not setting:
        return {}
    name = Annotated[str, Field(pattern=r"^[\w-]{1,63}$")]
    try:
        return TypeAdapter(dict[name, ConnectionSetting]).validate_json(setting)
    except ValidationError as error:  # Its text and its locations may quote a URL.
        cause = error.errors()[0]["msg"]
        raise ValueError(f"{cause}. Give JSON such as {_SHAPE}") from None


def find_connection(name: str, setting: str) -> ConnectionSetting:
    """The refusal does not quote `name`, since a caller may have sent a URL in its place."""
    known = parse_connections(setting)
    if name not in known:
        raise NotFound(
            "connection_not_found",
            f"`connection` must be a name in CLASSIFYD_CONNECTIONS, which has "
            f"{listed(known) or 'none'}. Have the operator add the database there.",
        )
    return known[name]


def require_writable(name: str, table: str, setting: str) -> None:
    if table not in (allowed := find_connection(name, setting).write):
        raise Forbidden(
            "table_forbidden",
            f"The connection {quoted(name)} may not write to {quoted(table)}. Its `write` list in "
            f"CLASSIFYD_CONNECTIONS has {listed(allowed) or 'no table'}. Have the operator add it.",
        )
