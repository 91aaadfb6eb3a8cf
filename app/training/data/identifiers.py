"""Finding and reading the column that identifies the training rows."""

from functools import partial

import pyarrow as pa

from app.pipeline.identifiers import Identifiers
from app.pipeline.schema import Schema
from app.tables import casts
from app.tables.reader import Chunk, TableReader
from app.training.data.columns import is_named_as_key


def read_identifiers(reader: TableReader, schema: Schema) -> Identifiers | None:
    """Read the id, or else the first column that was found to be an identifier or is named as one.

    A name such as `customer_id` comes before one such as `row`.
    """
    found = [f.name for f in schema.features if f.unused_because == "identifier"]
    found = sorted(found, key=lambda name: not is_named_as_key(name))
    names = (
        [schema.id_column]
        if schema.id_column
        else found or list(filter(is_named_as_key, schema.others))
    )
    return reader.read(None, names[:1]).map_reduce(partial(_read, names[0])) if names else None


def _read(name: str, chunk: Chunk) -> Identifiers:
    cells = chunk.columns[name]
    if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        return Identifiers.of(casts.strings(cells))
    numbers = cells.to_pylist()
    return Identifiers.of(
        int(n) if n is not None and n % 1 == 0 and abs(n) < 2**63 else n for n in numbers
    )
