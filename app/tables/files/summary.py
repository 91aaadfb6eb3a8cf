"""A column's profile and checksum, gathered over its typed partitions."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.pipeline.cells import BOOLEANS
from app.tables.cells import texts
from app.tables.files.cleaning import without_markers
from app.tables.files.forms import Form
from app.tables.files.profile import MAX_LEVELS, ColumnProfile
from app.tables.files.readers import Categories, ColumnReader, Dates, Numbers, percent_scale
from app.tables.files.survey import FEW_VALUES, Tally
from app.values import ColumnType

_ALWAYS_SPELLED = 10


@dataclass
class Summary:
    name: str
    type: ColumnType
    tally: Tally
    reader: ColumnReader
    markers: dict[str, int]
    """See `Column.markers`."""
    missing: int = 0
    extremes: list[Any] = field(default_factory=list)
    levels: Counter[str] | None = field(default_factory=Counter)
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def add(self, values: pa.Array) -> None:
        if self.markers and pa.types.is_string(values.type):
            values = without_markers(values, list(self.markers))
        self.missing += values.null_count
        if values.null_count:
            self.digest.update(np.packbits(np.asarray(values.is_null())).data)
            values = values.drop_null()
        if not len(values):
            return
        if pa.types.is_string(values.type):
            self._add_texts(values)
        else:
            numbers = values.to_numpy()
            # 1200 and 1,200.0 are one number, whichever type each was stored as.
            hashed = numbers.astype(np.float64) if numbers.dtype.kind == "i" else numbers
            self.digest.update(hashed.view(np.uint8).data)
            seen = [*self.extremes, numbers.min(), numbers.max()]
            self.extremes = [min(seen), max(seen)]

    def _add_texts(self, values: pa.Array) -> None:
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "\0")
        self.digest.update(joined[0].as_buffer())
        if self.type == "categorical" and self.levels is not None:
            found, counts = values.value_counts()[: MAX_LEVELS + 1].flatten()
            self.levels.update(dict(zip(found.to_pylist(), counts.to_pylist(), strict=True)))
            if len(self.levels) > MAX_LEVELS:
                self.levels = None

    def profile(self) -> ColumnProfile:
        reader, tally = self.reader, self.tally
        minimum, maximum = self._range()
        is_ordered = tally.doubt or tally.count(Form.DAY_FIRST) != tally.count(Form.MONTH_FIRST)
        return ColumnProfile(
            name=self.name,
            type=self.type,
            missing=self.missing,
            minimum=minimum,
            maximum=maximum,
            levels=dict(self.levels.most_common()) if self.levels else None,
            decimal=reader.decimal if isinstance(reader, Numbers) else None,
            unit=reader.unit if isinstance(reader, Numbers) else None,
            percent_scale=percent_scale(reader, tally),
            date_order=reader.order if isinstance(reader, Dates) and is_ordered else None,
        )

    def _range(self) -> list[Any]:
        if not self.extremes:
            return [None, None]
        if self.type == "date":
            return texts(pa.array(np.array(self.extremes)))
        return [extreme.item() for extreme in self.extremes]

    def spellings(self) -> dict[str, str] | None:
        """Where a value is written in several ways, the first stands for all."""
        if isinstance(self.reader, Categories):
            words = reversed(self.tally.words)
            booleans = {word.lower(): word for word in words if word.lower() in BOOLEANS}
            return {text: word for text, word in booleans.items() if text != word} or None
        if not isinstance(self.reader, Numbers | Dates) or not self._could_be_labels():
            return None
        spelled = list(reversed(self.tally.values))
        return dict(zip(texts(self.reader.read(pa.array(spelled))), spelled, strict=True))

    def _could_be_labels(self) -> bool:
        cells = self.tally.count(Form.NUMBER | Form.DATE)
        most = min(FEW_VALUES, max(_ALWAYS_SPELLED, cells // 2))
        most = FEW_VALUES if self.tally.count(Form.MONTH) else most
        return self.tally.has_text and 0 < len(self.tally.values) <= most
