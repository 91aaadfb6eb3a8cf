"""The route that lists the databases which the service may read."""

from fastapi import APIRouter

from app.api.services import ServicesDep
from app.config.connections import usable_connections
from app.core.values import Value
from app.storage.pagination import Page

router = APIRouter(tags=["Datasets"])


class DatabaseConnection(Value):
    name: str
    kind: str
    """Such as `postgresql` or `sqlite`."""
    write: list[str]
    """The tables to which scores may be written."""


@router.get("/connections")
def list_connections(services: ServicesDep) -> Page[DatabaseConnection]:
    """The databases in CLASSIFYD_CONNECTIONS that the caller may use. No URL is shown."""
    known = usable_connections(services.settings.connections)
    items = [DatabaseConnection(name=x, kind=known[x].kind, write=known[x].write) for x in known]
    return Page(items=items, next=None)
