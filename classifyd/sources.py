"""Rows that the service has or can fetch, and that are therefore named and not uploaded."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from classifyd.answers import Dataset


class Query(dict[str, Any]):
    """A read-only query on one of the service's connections. It goes wherever a table does.

    `as_of` is the date that `:as_of` stands for. A schedule supplies its own.
    """

    def __init__(self, connection: str, query: str, as_of: date | str | None = None) -> None:
        super().__init__(connection=connection, query=query, **({"as_of": as_of} if as_of else {}))


def named_data(data: object) -> dict[str, Any]:
    """The API's `data` for what needs no upload. Empty for a table."""
    datasets = [data] if isinstance(data, Dataset) else data
    if isinstance(datasets, list | tuple) and datasets and isinstance(datasets[0], Dataset):
        return {"datasets": [dataset["id"] for dataset in datasets]}
    return dict(data) if isinstance(data, Mapping) else {}


def external_data(data: object) -> dict[str, Any]:
    """The API's `data` for a query or a location. Empty for anything else."""
    named = named_data(data)
    return named if named.keys() & {"query", "location"} else {}
