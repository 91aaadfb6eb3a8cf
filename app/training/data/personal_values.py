"""The values that only a few ids hold. Where ids recur, many rows may all be one person's."""

from collections import defaultdict
from functools import partial

import numpy as np

from app.compute.arrays import Floats, Ints
from app.evaluation.segments import Segmentation
from app.pipeline.schema import MIN_PEOPLE, Schema
from app.tables import casts
from app.tables.reader import Chunk, TableReader
from app.training.data.training_data import Examples


def with_personal_values(
    schema: Schema, segmentation: Segmentation, sample: Examples, reader: TableReader
) -> Schema:
    """The ids are counted in the sample, so a large table's values are taken to be rarer."""
    listed = {at: x for at, x in enumerate(schema.features) if x.used and x.categories}
    if schema.id_column is None or not (listed or segmentation.columns):
        return schema
    chunks = reader.select(np.sort(sample.rows)).read(None, [schema.id_column])
    rows, ids = chunks.map_reduce(partial(_read_ids, schema.id_column), np.append).reshape(-1, 2).T
    people = np.unique(ids, return_inverse=True)[1][np.searchsorted(rows, sample.rows)]
    found = defaultdict[str, set[str]](set)
    for at, feature in listed.items():
        shared = _held_by_many(np.nan_to_num(sample.batch.values[:, at], nan=-1), people)
        levels = enumerate(feature.categories or ())
        found[feature.name] |= {level for code, level in levels if code not in shared}
    if sample.segments is not None:
        shared = set().union(*(_held_by_many(keys, people) for keys in sample.segments.T))
        for (column, value), key in segmentation.list_keys():
            if value is not None and key not in shared:
                found[column].add(value)
    personal = {column: sorted(values) for column, values in found.items() if values}
    return schema.model_copy(update={"personal_values": personal})


def _read_ids(name: str, chunk: Chunk) -> Ints:
    """Each row's position, and then the hash of its id. A row without one is someone else's."""
    cells = chunk.columns[name]
    ids = np.where(cells.is_valid().to_numpy(), casts.hashes(cells), chunk.rows)
    return np.column_stack([chunk.rows, ids]).ravel()


def _held_by_many(keys: Floats | Ints, people: Ints) -> set[float]:
    values, positions = np.unique(keys, return_inverse=True)
    pairs = np.unique(positions * len(people) + people)
    return set(values[np.bincount(pairs // len(people)) >= MIN_PEOPLE].tolist())
