"""A table from the rows of a JSON request."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from app.config.limits import Limits
from app.core.errors import Invalid
from app.core.values import ColumnType, as_text, listed, quoted
from app.pipeline import dates
from app.pipeline.cells import (
    MissingMarkers,
    clean_category,
    clean_text,
    flag_as_number,
    string_as_number,
)
from app.pipeline.schema import Schema
from app.tables.amounts import MARKERS, find_amounts
from app.tables.request_data import InlineData
from app.tables.table import PARTITION_BYTES, Column, Partition, Table
from app.tables.text_detection import WORD_BREAK, is_free_text

LABELS = "\x1flabels"
"""The name of the column that holds a request's `labels`. No user's column may have it."""

_KINDS = {int: "number", float: "number", str: "string", bool: "boolean"}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_INT64 = range(-(1 << 63), 1 << 63)


def inline_table(
    data: InlineData,
    target: str | None,
    types: Mapping[str, ColumnType],
    limits: Limits,
    model: Schema | None = None,
) -> Table:
    """Each column is typed on all of its cells, unless `types` names it.

    For a trained `model`, categories are left as they were sent, since its levels decide on them.
    """
    columns = _transpose(data, limits)
    if data.labels is not None:
        if len(data.labels) != len(data.rows):
            detail = f"There are {len(data.rows):,} rows but {len(data.labels):,} labels."
            raise Invalid.at(["data", "labels"], "invalid_labels", detail)
        columns.append(_Cells(LABELS, data.labels))
    features = {cells.name: cells.cells for cells in columns if cells.name not in (LABELS, target)}
    if model is None:
        amounts, markers = find_amounts(features) - types.keys(), MARKERS
    else:
        amounts, markers = {f.name for f in model.features if f.accepts_strings}, model.markers
    columns = [cells.as_amounts(markers) if cells.name in amounts else cells for cells in columns]
    typed = [
        cells.labels()
        if cells.name in (LABELS, target)
        else cells.feature(types.get(cells.name), model)
        for cells in columns
    ]
    whole = pa.record_batch([array for _, array in typed], names=[c.name for c in columns])
    digest = hashlib.sha256(whole.schema.serialize())
    digest.update(whole.serialize())
    step = max(1, PARTITION_BYTES * len(whole) // max(1, whole.nbytes))
    chunks = [pa.table(whole.slice(start, step)) for start in range(0, len(whole), step)]
    return Table(
        [
            Column(name=cells.name, type=kind, accepts_strings=cells.name in amounts)
            for cells, (kind, _) in zip(columns, typed, strict=True)
        ],
        [Partition(len(chunk), chunk.select) for chunk in chunks],
        f"sha256:{digest.hexdigest()}",
    )


def _transpose(data: InlineData, limits: Limits) -> list["_Cells"]:
    rows, shape = data.rows, dict if isinstance(data.rows[0], dict) else list
    for position, row in enumerate(rows):
        if not isinstance(row, shape):
            raise _bad_row(position, "breaks the rule that rows are all arrays or all objects")
    if shape is dict:
        names = data.columns or list(dict.fromkeys(key for row in rows for key in row))
    else:
        names = data.columns or [f"x{i + 1}" for i in range(len(rows[0]))]
    _check_names(names, len(rows), limits)
    if shape is dict:
        return [_Cells(name, [row.get(name) for row in rows]) for name in names]
    for position, row in enumerate(rows):
        if len(row) != len(names):
            raise _bad_row(position, f"has {len(row)} values for {len(names)} columns")
    return [_Cells(*column) for column in zip(names, zip(*rows, strict=True), strict=True)]


def _bad_row(position: int, fault: str) -> Invalid:
    return Invalid.at(["data", "rows", position], "invalid_data", f"Row {position} {fault}.")


def _check_names(names: Sequence[str], rows: int, limits: Limits) -> None:
    limits.enforce("max_columns", len(names), "The table has {} columns", "Send fewer.")
    limits.enforce(
        "job_memory_bytes", 32 * rows * len(names), "The table would take {} bytes", "Send less."
    )
    seen: set[str] = set()
    for name in names:
        if name in seen or name == LABELS or "\0" in name:
            fault = "is used twice" if name in seen else "holds a control character"
            detail = f"The column name {quoted(name)} {fault}. Rename the column."
            raise Invalid.at(["data", "columns"], "invalid_data", detail)
        seen.add(name)
    if not names:
        raise _bad_row(0, "is empty")


@dataclass(frozen=True)
class _Cells:
    """One column as JSON gave it."""

    name: str
    cells: Sequence[Any]

    def labels(self) -> tuple[ColumnType, pa.Array]:
        rule = "Labels are all strings, all integers or all booleans."
        kinds = self._kinds()
        if len(kinds) > 1:
            raise self._mixed_types_error(rule)
        if kinds == {"number"}:
            whole = self._convert(_whole, f"is no integer of at most 64 bits. {rule}")
            return "numeric", pa.array(whole, pa.int64())
        return "categorical", pa.array(
            self.cells, pa.bool_() if "boolean" in kinds else pa.string()
        )

    def as_amounts(self, markers: MissingMarkers) -> "_Cells":
        return _Cells(self.name, [string_as_number(markers, cell) for cell in self.cells])

    def feature(
        self, wanted: ColumnType | None, model: Schema | None
    ) -> tuple[ColumnType, pa.Array]:
        if wanted == "vector":
            texts = self._convert(_vector, "is not an array of finite numbers.")
            return wanted, pa.array(texts, pa.string())
        kinds = self._kinds()
        if model and kinds - {"number"} and self.name in model.flags:
            return _Cells(self.name, list(map(flag_as_number, self.cells))).feature(wanted, None)
        kind = wanted or self._infer_type(kinds)
        if kind == "numeric":
            if kinds - {"number"}:
                self._convert(_number, "is not a number. Send a JSON number, or null if missing.")
            return kind, self._numbers()
        if kind == "date":
            markers = model.markers if model else MARKERS
            stamps = self._convert(partial(_date, markers), "is not an ISO 8601 date.")
            return kind, pa.array(stamps, pa.timestamp("us"))
        texts = self._convert(_text, "is not finite.")
        if model is None:  # JSON has null for a missing value, so a cell such as "NA" is a level.
            clean = clean_category if kind == "categorical" else clean_text
            cleaned = {text: clean(text) or None for text in set(texts) - {None}}
            texts = list(map(cleaned.get, texts))
        return kind, pa.array(texts, pa.string())

    def _kinds(self) -> set[str]:
        found = set(map(type, self.cells)) - {type(None)}
        if found - _KINDS.keys():
            row = next(i for i, cell in enumerate(self.cells) if isinstance(cell, list | dict))
            hint = " For an embedding, name the column as vector in `types`."
            is_array = isinstance(self.cells[row], list) and self.name != LABELS
            raise self._fault(
                row, f"is not a number, a string, a boolean or null.{hint * is_array}"
            )
        return {_KINDS[kind] for kind in found}

    def _infer_type(self, kinds: set[str]) -> ColumnType:
        if len(kinds) > 1:
            raise self._mixed_types_error(
                "Send null for a missing value, or name the column as categorical in `types`."
            )
        if kinds <= {"number"}:
            return "numeric"
        texts = [cell for cell in self.cells if isinstance(cell, str)]
        if (texts := list(filter(None, map(clean_text, texts)))) and _are_dates(texts):
            return "date"
        words = sum(1 + len(re.findall(WORD_BREAK, text.strip())) for text in texts)
        return "text" if is_free_text(len(texts), len(set(texts)), words) else "categorical"

    def _numbers(self) -> pa.Array:
        try:
            array = pa.array(self.cells, pa.float64())
            if not pc.any(pc.invert(pc.is_finite(array))).as_py():
                return array
        except (OverflowError, pa.ArrowInvalid):  # Arrow will not round a long integer itself
            pass
        return pa.array(self._convert(_number, "is not finite. Send null if it is missing."))

    def _convert(self, convert: Callable[[Any], Any], fault: str) -> list[Any]:
        converted: list[Any] = []
        try:
            for cell in self.cells:
                converted.append(None if cell is None else convert(cell))
        except (ValueError, TypeError, OverflowError):
            raise self._fault(len(converted), fault) from None
        return converted

    def _mixed_types_error(self, remedy: str) -> Invalid:
        kinds = [_KINDS.get(type(cell)) for cell in self.cells]
        usual = max(sorted({kind for kind in kinds if kind}), key=kinds.count)
        row = next(i for i, kind in enumerate(kinds) if kind not in (None, usual))
        others = listed([self.cells[kinds.index(usual)]])
        return self._fault(row, f"is a {kinds[row]} among {usual}s such as {others}. {remedy}")

    def _fault(self, row: int, fault: str) -> Invalid:
        value = quoted(self.cells[row])
        if self.name == LABELS:
            detail = f"The label {value} of row {row} {fault}"
            return Invalid.at(["data", "labels", row], "invalid_labels", detail)
        detail = f"In row {row}, column {quoted(self.name)}: {value} {fault}"
        return Invalid.at(["data", "rows", row, self.name], "invalid_data", detail)


def _number(cell: Any) -> float:
    if isinstance(cell, bool) or not math.isfinite(cell):
        raise ValueError(cell)
    return float(cell)


def _vector(cell: Any) -> str:
    if not (isinstance(cell, list) and cell and set(map(type, cell)) <= {int, float}):
        raise TypeError(cell)
    if not all(map(math.isfinite, cell)):
        raise ValueError(cell)
    return orjson.dumps(list(map(float, cell))).decode()


def _whole(cell: float) -> int:
    if cell != int(cell) or int(cell) not in _INT64:
        raise ValueError(cell)
    return int(cell)


def _are_dates(texts: Sequence[str]) -> bool:
    return all(_ISO_DATE.match(text) or dates.month_start(text) for text in texts)


def _date(markers: MissingMarkers, cell: Any) -> int | None:
    if not isinstance(cell, str):
        raise TypeError(cell)
    return None if cell in markers else dates.microseconds(cell)


def _text(cell: Any) -> str:
    return as_text(_number(cell) if isinstance(cell, float) else cell)
