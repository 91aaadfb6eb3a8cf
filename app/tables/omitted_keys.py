"""Scoring JSON files whose writer leaves out the key of a null.

If no record has a value for a feature, such a file lacks the column. Its rows must still score as
they would beside a record that has one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial

import pyarrow as pa

from app.core.notices import Notice
from app.core.values import quoted
from app.pipeline.cells import loose_key
from app.pipeline.schema import Feature, Schema
from app.tables.casts import nulls
from app.tables.files.formats.header import match_columns
from app.tables.table import Column, Partition, Table

OMITTED_KEY = "omitted_key"


def omitted_features(schema: Schema, names: Sequence[str], *, has_nested: bool) -> list[Feature]:
    """The used features that these columns lack.

    There are none, so that the file is refused, if their values seem to be elsewhere in it: under
    misspelt keys, under other keys altogether, or inside objects, as `address.city` would be.
    """
    found = match_columns(dict.fromkeys([*schema.names, *schema.ignored]), names)
    used = [feature for feature in schema.features if feature.used]
    absent = [feature for feature in used if found[feature.name] is None]
    known = set(found.values())
    new = [loose_key(name) for at, name in enumerate(names) if at not in known]
    is_misspelled = any(get_close_matches(loose_key(each.name), new, 1, 0.8) for each in absent)
    is_replaced = len(absent) == len(used) and bool(new or has_nested)
    is_nested = has_nested and any("." in feature.name for feature in absent)
    return [] if is_misspelled or is_replaced or is_nested else absent


def omitted_notice(feature: Feature) -> Notice:
    message = f"No record has the key {quoted(feature.name)}, so it is missing in every row."
    return Notice(code=OMITTED_KEY, message=message, feature=feature.name)


def with_omitted_features(table: Table, schema: Schema) -> Table:
    """A dataset with an empty column for each omitted feature.

    A vector is never added: more likely its column was left out, for want of `types`.
    """
    names = [column.name for column in table.columns]
    has_nested = any(warning.code == "nested_column" for warning in table.warnings)
    omitted = omitted_features(schema, names, has_nested=has_nested)
    omitted = [feature for feature in omitted if feature.type != "vector"]
    if not omitted:
        return table
    added = [Column(name=each.name, type=each.type, is_empty=True) for each in omitted]
    warnings = [*table.warnings, *map(omitted_notice, omitted)]
    return replace(with_empty_columns(table, added), warnings=warnings)


def with_empty_columns(table: Table, empty: Sequence[Column]) -> Table:
    """Each takes the place of the table's column of its name, or else comes last."""
    columns = {column.name: column for column in (*table.columns, *empty)}
    partitions = [Partition(p.rows, partial(_load, p.load, empty)) for p in table.partitions]
    return replace(table, columns=list(columns.values()), partitions=partitions)


def _load(
    load: Callable[[Sequence[str]], pa.Table], added: Sequence[Column], names: Sequence[str]
) -> pa.Table:
    absent = {column.name for column in added}
    table = load([name for name in names if name not in absent])
    for column in added:
        table = table.append_column(column.name, nulls(column.type, len(table)))
    return table.select(names)
