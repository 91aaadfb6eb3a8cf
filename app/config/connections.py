"""The users' databases that the operator lets the service read, and the tables it may write."""

import re
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from app.config.principal import PRINCIPAL
from app.config.roles import MODEL_PATTERN
from app.core.errors import Forbidden, NotFound
from app.core.values import Input, listed, quoted

_SHAPE = '{"NAME": {"url": "postgresql://USER:PASSWORD@HOST/DATABASE", "write": ["TABLE"]}}'


class ConnectionSetting(Input):
    url: str = Field(pattern=r"^[a-z][a-z0-9_]*(\+\w+)?://", repr=False)
    write: list[Annotated[str, Field(pattern=r"^[^\x00]+$")]] = []
    models: list[Annotated[str, Field(pattern=f"^{MODEL_PATTERN}$")]] = []
    """A role for these models may use it, as any role for all models may."""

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


def usable_connections(setting: str) -> dict[str, ConnectionSetting]:
    may_use = PRINCIPAL.get().may_use
    return {name: one for name, one in parse_connections(setting).items() if may_use(one.models)}


def find_connection(name: str, setting: str) -> ConnectionSetting:
    """The refusal does not quote `name`, since a caller may have sent a URL in its place."""
    known = usable_connections(setting)
    if name not in known and PRINCIPAL.get().limited_roles:
        raise Forbidden(
            "connection_forbidden",
            "A role for some models may use only the connections whose `models` name them. This "
            f"key or token may use {listed(known) or 'none'}. Have the operator add its models in "
            "CLASSIFYD_CONNECTIONS.",
        )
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
