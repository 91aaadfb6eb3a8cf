"""A table's columns as a model's features, for training, scoring and evaluation alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from app.compute.arrays import Floats, Ints
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import PercentScale, quoted
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.cells import flag_as_number
from app.pipeline.schema import Distinct, Feature, Schema
from app.tables import casts, dictionaries, vectors
from app.tables.files.formats.header import find_columns
from app.tables.files.inference.numbers import may_be_one_unit
from app.tables.table import Column

_TWELVE_PERCENT: dict[PercentScale, float] = {"percent": 12, "fraction": 0.12}


@dataclass(frozen=True)
class FeatureColumns:
    """Which column holds each used feature, and how its values become the model's."""

    schema: Schema
    columns: Mapping[str, Column]
    """By the feature's name, which may differ from the column's in letter case."""
    rescaled: Mapping[str, PercentScale]
    """The features whose percentages are converted, and the scale that they are converted to."""
    warnings: Sequence[Notice]

    @classmethod
    def match(cls, schema: Schema, columns: Sequence[Column]) -> Self:
        """Refuses columns that are absent, or were read in a way that lost what the model needs."""
        used = [feature for feature in schema.features if feature.used]
        names = [column.name for column in columns]
        positions = find_columns(
            dict.fromkeys(f.name for f in used), names, "which the model needs"
        )
        matched, rescaled, warnings = {}, {}, []
        for feature, position in zip(used, positions, strict=True):
            matched[feature.name] = column = columns[position]
            if feature.type == "categorical":
                check_markers_kept(column, feature.categories or [])
            elif feature.type == "numeric":
                _check_unit(feature, column)
                if scale := scale_to_convert_to(feature, column):
                    rescaled[feature.name] = scale
                    warnings += [] if feature.percent_scale else [_scale_notice(feature, scale)]
        return cls(schema, matched, rescaled, warnings)

    @classmethod
    def of_training(cls, schema: Schema, columns: Sequence[Column]) -> Self:
        """The schema was made from these columns, so nothing is converted."""
        pairs = zip(schema.features, columns, strict=True)
        return cls(
            schema, {feature.name: column for feature, column in pairs if feature.used}, {}, []
        )

    @cached_property
    def names(self) -> list[str]:
        """The columns to load."""
        return [column.name for column in self.columns.values()]

    def batch(self, data: Mapping[str, pa.ChunkedArray], rows: Ints | None = None) -> Batch:
        """Refuses a cell that is not of its feature's type. `rows` gives the rows' positions."""
        batch, faults = self.read(data)
        if not faults:
            return batch
        first = min(faults)
        if rows is None:
            raise Invalid("invalid_data", f"In {faults[first]}.")
        detail = f"In row {rows[first]} (from 0), {faults[first]}."
        raise Invalid.at(["data", "rows", int(rows[first])], "invalid_data", detail)

    def read(self, data: Mapping[str, pa.ChunkedArray]) -> tuple[Batch, dict[int, str]]:
        """The batch, and by row the first cell that is not of its feature's type."""
        nothing = np.zeros(len(data[self.names[0]]))
        faults: dict[int, str] = {}
        values = [
            self._values(feature, data, faults) if feature.used else nothing
            for feature in self.schema.features
        ]
        if self._are_plain_numbers and (matrix := _view_as_matrix(values)) is not None:
            return Batch(matrix), faults
        return self.schema.batch(values), faults

    @cached_property
    def _are_plain_numbers(self) -> bool:
        """Whether a batch holds each column's numbers as they are."""
        return not self.schema.markers.numbers and all(
            feature.used and feature.type == "numeric" for feature in self.schema.features
        )

    def _values(
        self, feature: Feature, data: Mapping[str, pa.ChunkedArray], faults: dict[int, str]
    ) -> Any:
        column = self.columns[feature.name]
        if feature.type == "text":
            return casts.strings(data[column.name])
        if feature.type == "categorical":
            return self._categories(feature, column, data[column.name])
        if feature.is_flag and dictionaries.value_type(data[column.name].type) == pa.string():
            numbers, unread = casts.parse_numbers(self._flag_digits(data[column.name]), "numeric")
        elif feature.length:
            numbers, unread = vectors.parse(data[column.name], feature.length)
        else:
            numbers, unread = casts.parse_numbers(data[column.name], feature.type)
        for row, fault in unread.items():
            faults.setdefault(row, f"column {quoted(column.name)}: {fault}")
        if (scale := self.rescaled.get(feature.name)) is None:
            return numbers
        numbers = self.schema.mask_markers(numbers)
        return numbers * 100 if scale == "percent" else numbers / 100

    def _flag_digits(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """With 1 and 0 in place of the words for true and false."""
        values, positions = casts.distinct(cells)
        markers, texts = self.schema.markers, values.to_pylist()
        digits = pa.array([None if x in markers else str(flag_as_number(x)) for x in texts], "str")
        return pa.chunked_array([digits.take(pa.array(positions, mask=positions < 0))])

    def _categories(self, feature: Feature, column: Column, data: pa.ChunkedArray) -> Distinct:
        """A column that was typed as numbers or dates also matches as its file wrote it."""
        values, positions = casts.distinct(data)
        texts, levels = casts.texts(values), self.schema.matchers[feature.name]
        if spellings := column.spellings:
            texts = [spellings.get(t, t) if levels.code(t) == UNSEEN else t for t in texts]
        return Distinct(texts, positions)


def _view_as_matrix(columns: Sequence[Floats]) -> Floats | None:
    """Return a read-only matrix over columns that lie end to end in memory, or else None.

    A stored partition's floats do, if none is missing. Copying them would take longer than most
    passes over them, and as much memory again.
    """
    start, size = columns[0].ctypes.data, columns[0].nbytes
    if not size or not all(
        column.flags.c_contiguous and column.ctypes.data == start + position * size
        for position, column in enumerate(columns)
    ):
        return None
    memory = pa.foreign_buffer(start, size * len(columns), base=columns)
    return np.frombuffer(memoryview(memory).toreadonly()).reshape(len(columns), -1).T


def check_options(schema: Schema, given: Sequence[str], where: str) -> None:
    """Refuse a file that lacks a read option which the training file needed."""
    for name, value in schema.needed_options.items():
        if name not in given:
            detail = (
                f"The training file was read with `{name}` {quoted(value)}, so scoring a file "
                f"needs that option too. Give it {where}, with that value or the one that suits "
                "this file."
            )
            others = {"decimal": [".", ","]}.get(name, [])
            values = {f"{quoted(value)}, as in training": value}
            values |= {quoted(other): other for other in others if other != value}
            raise Invalid.asking(name, "missing_option", detail, values)


def check_markers_kept(column: Column, levels: Sequence[str]) -> None:
    """Refuse a numeric or date column that lost a cell, such as NA, which is a model's level."""
    if column.type in ("numeric", "date") and (lost := sorted(column.markers.keys() & levels)):
        detail = (
            f"The dataset's column {quoted(column.name)} is {column.type}, so {quoted(lost[0])} "
            "was read as missing, but to the model it is a category. Upload the file again, naming "
            "the column as categorical in `types`."
        )
        answer = {f"Read {quoted(column.name)} as categories": {column.name: "categorical"}}
        raise Invalid.asking("types", "missing_option", detail, answer)


def scale_to_convert_to(feature: Feature, column: Column) -> PercentScale | None:
    """A spreadsheet writes 12% into a CSV file, but stores 0.12 in a workbook."""
    largest = max(map(abs, column.bounds or [0]))
    if column.percent_scale is None:
        if feature.percent_scale == "percent" and 0 < largest <= 1:
            raise Invalid(
                "ambiguous_number",
                f"The model read 12% as 12 in column {quoted(feature.name)}, and these cells may "
                "be fractions such as 0.12. Write them with a percent sign, as in a CSV export.",
            )
        return None
    scale = feature.percent_scale
    if scale is None:  # The training numbers were bare, so only their size shows their scale.
        as_percent = largest * (100 if column.percent_scale == "fraction" else 1)
        trained = max(map(abs, feature.bounds or [0]))
        scale = "fraction" if trained <= 10 and as_percent > 2 * trained else "percent"
    return None if scale == column.percent_scale else scale


def _check_unit(feature: Feature, column: Column) -> None:
    if feature.unit and column.unit and not may_be_one_unit(feature.unit, column.unit):
        raise Invalid(
            "column_mismatch",
            f"The column {quoted(column.name)} is in {column.unit}, but was in {feature.unit} in "
            f"training. Convert the amounts to {feature.unit}. If they need no converting, remove "
            "the sign.",
        )


def _scale_notice(feature: Feature, scale: PercentScale) -> Notice:
    message = (
        f"{quoted(feature.name)} holds percentages, and the model was trained on bare numbers. To "
        f"suit their range, 12% was read as {_TWELVE_PERCENT[scale]}."
    )
    return Notice(code="percent_scale_assumed", message=message, feature=feature.name)
