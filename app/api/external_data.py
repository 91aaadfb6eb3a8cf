"""Refusing, before a job is queued, a source or an output that the service may not use."""

from app.config.connections import find_connection, require_writable
from app.config.locations import require_allowed
from app.settings import Settings
from app.tables.request_data import Data, LocationData, OutputTable, QueryData


def require_permitted(
    data: Data | None, settings: Settings, output: OutputTable | None = None
) -> None:
    if isinstance(data, QueryData):
        find_connection(data.connection, settings.connections)
    if isinstance(data, LocationData):
        require_allowed(data.name, settings.dataset_prefixes)
    if output is not None:
        require_writable(output.connection, output.table, settings.connections)
