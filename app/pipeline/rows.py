"""Rows from a request, validated by a Pydantic schema generated from the model's features."""

import weakref
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from pydantic import ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import CoreSchema, ErrorDetails, SchemaValidator
from pydantic_core import core_schema as core

from app.compute.arrays import Floats
from app.core.errors import MAX_FAULTS, Fault, Invalid
from app.core.values import listed, quoted
from app.pipeline import dates
from app.pipeline.batch import Batch
from app.pipeline.cells import MissingMarkers, flag_as_number, string_as_number
from app.pipeline.schema import Feature, Schema

MAX_UNKNOWN_NAME_CHARS = 2_000

_REMEDIES = {
    "missing": 'is missing. Send it, or set "missing_keys": "impute"',
    "extra_forbidden": 'is not a feature of this model. Remove it, or set "unknown_keys": "ignore"',
}


class RowFormat(NamedTuple):
    """How a request lays out its rows."""

    columns: tuple[str, ...] | None = None
    ignores_unknown: bool = False
    imputes_missing: bool = False


class RawRows(Struct, gc=False):
    """Valid rows, as their request had them."""

    rows: Sequence[Any] | Floats
    columns: Sequence[str] | None = None
    """The names of the values in each array, if they are not the features in order."""

    def as_lists(self) -> Sequence[Any]:
        return self.rows.tolist() if isinstance(self.rows, np.ndarray) else self.rows

    def column(self, name: str, schema: Schema) -> list[Any]:
        """Each row's cell, or None where the row lacks the column."""
        names = self.columns or schema.names
        at = names.index(name) if name in names else None
        if isinstance(self.rows, np.ndarray):
            return [None] * len(self.rows) if at is None else self.rows[:, at].tolist()
        return [
            row.get(name) if type(row) is dict else None if at is None else row[at]
            for row in self.rows
        ]


class RowValidator:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        date = core.no_info_after_validator_function(partial(days_or_none, schema.markers), _TEXT)
        self._types = _CELLS | {"date": _expecting(date, "an ISO 8601 date")}
        self._cells = {feature.name: self._cell(feature) for feature in schema.features}
        self._name_chars = sum(map(len, [*schema.names, *schema.ignored]))
        # Through a proxy, so that an evicted model is freed at once, and not by the collector.
        self._validator = lru_cache(maxsize=4)(partial(RowValidator._build, weakref.proxy(self)))

    def batch(self, rows: Sequence[Any], form: RowFormat) -> Batch:
        """Raises `Invalid` at the first bad row."""
        names = self.schema.names
        try:
            build = self._validator if self.is_worth_keeping(form) else self._build
            valid = build(form).validate_python(rows)
        except ValidationError as error:
            raise self._refusal(error, rows, form.columns or names) from None
        if form.columns is not None:
            valid = [
                r if type(r) is dict else dict(zip(form.columns, r, strict=True)) for r in valid
            ]
        valid = [list(map(row.get, names)) if type(row) is dict else row for row in valid]
        if self.schema.all_numeric:
            batch = Batch(self.schema.mask_markers(np.array(valid, np.float64)))
        else:
            batch = self.schema.batch(list(zip(*valid, strict=True)))
        if (refused := self.schema.find_refused(batch)) is not None:
            raise self._refuse_cell(batch, *np.argwhere(refused)[0].tolist())
        return batch

    def is_worth_keeping(self, form: RowFormat) -> bool:
        """A kept validator's size must depend on the model, not on a caller's `columns`."""
        return sum(map(len, form.columns or ())) <= self._name_chars + MAX_UNKNOWN_NAME_CHARS

    def _refuse_cell(self, batch: Batch, row: int, column: int) -> Invalid:
        """The row schema has refused nulls already, but knows nothing of markers or levels."""
        name, fault = self.schema.names[column], "is blank or a missing marker, and needs a value."
        if not np.isnan(batch.values[row, column]):
            fault = "holds a category that training never met, which this model refuses."
        detail = f"Row {row}: {quoted(name)} {fault}"
        return Invalid.at(["rows", row, name], "invalid_rows", detail)

    def json_schema(self, *, array: bool = False) -> dict[str, Any]:
        """Of one row, as an object or as an array."""
        row = self._array(self.schema.names) if array else self._object(RowFormat())
        generated = GenerateJsonSchema().generate(row)
        if not array:  # the generator sorts keys; a reader wants the table's order
            names = self.schema.names + self.schema.ignored
            generated["properties"] = {
                name: generated["properties"][name] | {"title": name} for name in names
            }
        return generated

    def _build(self, form: RowFormat) -> SchemaValidator:
        if form.columns is not None:
            self.check_columns(form.columns, form)
        row = core.tagged_union_schema(
            {True: self._object(form), False: self._array(form.columns or self.schema.names)},
            discriminator=lambda row: isinstance(row, dict),
        )
        return SchemaValidator(core.list_schema(row, fail_fast=True))

    def _array(self, names: Sequence[str]) -> CoreSchema:
        return core.tuple_schema([self._cells.get(name, core.any_schema()) for name in names])

    def _object(self, form: RowFormat) -> CoreSchema:
        fields = {
            f.name: core.typed_dict_field(self._cells[f.name], required=self.requires(f, form))
            for f in self.schema.features
        }
        ignored = core.typed_dict_field(
            _describe(core.any_schema(), description="Ignored."), required=False
        )
        return core.typed_dict_schema(
            fields | dict.fromkeys(self.schema.ignored, ignored),
            extra_behavior="ignore" if form.ignores_unknown else "forbid",
        )

    def requires(self, feature: Feature, form: RowFormat) -> bool:
        return self.schema.needs_value(feature) or (feature.used and not form.imputes_missing)

    def _cell(self, feature: Feature) -> CoreSchema:
        kind = feature.cell_type
        cell = _vector(feature.length) if kind == "vector" else self._types[kind]
        cell = _FLAG if feature.is_flag else cell
        if feature.accepts_strings and kind == "numeric":
            cell = _or_in_a_string(cell, self.schema.markers)
        if not self.schema.needs_value(feature):
            cell = core.nullable_schema(cell)
        return _describe(cell, description=_description(feature), examples=[feature.example_cell])

    def check_columns(self, columns: Sequence[str], form: RowFormat) -> None:
        counts, known = Counter(columns), {*self.schema.names, *self.schema.ignored}
        absent = [f for f in self.schema.features if f.name not in counts]
        for fault, names in {
            "is named twice": [name for name, count in counts.items() if count > 1],
            _REMEDIES["extra_forbidden"]: [] if form.ignores_unknown else counts.keys() - known,
            _REMEDIES["missing"]: [f.name for f in absent if self.requires(f, form)],
        }.items():
            if names:
                detail = f"In `columns`, {listed(sorted(names))} {fault}."
                raise Invalid.at(["columns"], "invalid_rows", detail)

    def _refusal(
        self, error: ValidationError, rows: Sequence[Any], names: Sequence[str]
    ) -> Invalid:
        found = error.errors(include_url=False, include_context=False)
        position = int(found[0]["loc"][0])
        row = rows[position]
        if not isinstance(row, dict | list):
            detail = f"Row {position} is {quoted(row)}, not an array or an object."
            return Invalid.at(["rows", position], "invalid_rows", detail)
        if isinstance(row, list) and len(row) != len(names):
            detail = (
                f"Row {position} has {len(row)} values, but needs {len(names)}: {listed(names)}."
            )
            return Invalid.at(["rows", position], "invalid_rows", detail)
        # A misspelt key is both unknown and missing, and the unknown one is the better clue.
        found.sort(key=lambda one: one["type"] != "extra_forbidden")
        faults = [_fault(one, position, names) for one in found[:MAX_FAULTS]]
        detail = " ".join(fault.message for fault in faults[:3])
        return Invalid("invalid_rows", f"Row {position}: {detail}", faults)


def _fault(error: ErrorDetails, row: int, names: Sequence[str]) -> Fault:
    key = error["loc"][2]
    name = names[key] if isinstance(key, int) else key
    given = error["input"]
    found = f"{len(given):,} values, {quoted(given, 40)}" if type(given) is list else quoted(given)
    fault = _REMEDIES.get(error["type"]) or f"must be {error['msg']}, not {found}"
    return Fault(loc=["rows", row, name], message=f"{quoted(name)} {fault}.")


def _describe(schema: CoreSchema, **words: Any) -> CoreSchema:
    described: Any = {**schema, "metadata": {"pydantic_js_updates": words}}
    return described  # type: ignore[no-any-return]


def _description(feature: Feature) -> str:
    if not feature.used:
        return f"Not used ({feature.unused_because})."
    if feature.categories is not None:
        return f"Trained on {listed(feature.categories, 30) or 'rare categories only'}."
    if feature.length:
        return f"A vector of {feature.length:,} numbers."
    if feature.range is None:
        return "Text."
    scale = {"percent": " Send 12% as 12.", "fraction": " Send 12% as 0.12.", None: ""}
    return "Trained on {} to {}.".format(*feature.range) + scale[feature.percent_scale]


def days_or_none(markers: MissingMarkers, text: str) -> float | None:
    if text in markers or (moment := dates.microseconds(text)) in markers.microseconds:
        return None
    return float(moment) / dates.MICROSECONDS_PER_DAY


def _expecting(schema: CoreSchema, what: str) -> CoreSchema:
    return core.custom_error_schema(schema, "unexpected", custom_error_message=what)


def _or_in_a_string(number: CoreSchema, markers: MissingMarkers) -> CoreSchema:
    parse = core.no_info_after_validator_function(partial(string_as_number, markers), _TEXT)
    string = core.chain_schema([parse, core.nullable_schema(_NUMBER)])
    return _expecting(core.union_schema([number, string]), "a finite number, or a string of one")


def _vector(length: int | None) -> CoreSchema:
    numbers = core.list_schema(_NUMBER, min_length=length, max_length=length, fail_fast=True)
    return _expecting(numbers, f"an array of {length or 'some'} finite numbers")


_NUMBER = core.float_schema(strict=True, allow_inf_nan=False)
_TEXT = core.str_schema(strict=True)
_SCALAR = core.union_schema(
    [_TEXT, core.bool_schema(strict=True), core.int_schema(strict=True), _NUMBER]
)
_FLAG = _expecting(
    core.union_schema([_NUMBER, core.no_info_before_validator_function(flag_as_number, _NUMBER)]),
    "a finite number or a boolean",
)
_CELLS = {
    "numeric": _expecting(_NUMBER, "a finite number"),
    "categorical": _expecting(_SCALAR, "a string, a number or a boolean"),
    "text": _expecting(_TEXT, "a string"),
}
