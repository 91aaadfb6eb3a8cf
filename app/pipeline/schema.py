"""The input contract of a model: its features, and how their cells become a batch."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from app.classifiers.arrays import Floats
from app.pipeline import dates
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.words import word_counts
from app.values import Cell, ColumnType, Value, as_text

_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})\.\d+")


class Feature(Value):
    name: str
    type: ColumnType
    used: bool = True
    unused_because: Literal["constant", "identifier", "empty", "no_words"] | None = None
    range: tuple[float, float] | tuple[str, str] | None = None
    """The least and greatest training value of a number or date."""
    categories: list[str] | None = None
    """Sorted. Rare ones that were pooled are not listed."""
    missing: int = 0
    """How many training rows had no value."""
    example: Cell = None
    """The median, or the commonest category."""

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The range in numbers."""
        if self.range is None:
            return None
        low, high = (dates.days(end) if isinstance(end, str) else end for end in self.range)
        return low, high


class Schema(Value):
    features: list[Feature]
    target: str | None = None
    others: list[str] = []
    """The training table's columns that are neither features nor the target."""
    refuses_missing: bool = False
    pooled: dict[str, list[str]] = {}
    """By feature, the rare categories that share the code after the last listed one."""
    vocabularies: dict[str, list[str]] = {}
    """By text feature."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        used = [feature for feature in self.features if feature.used]
        if not used or len(set(self.names)) < len(self.names):
            raise ValueError("features must have distinct names, and one must be used")
        if list(self.vocabularies) != [feature.name for feature in used if feature.type == "text"]:
            raise ValueError("each text feature needs a vocabulary")
        return self

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def ignored(self) -> list[str]:
        """Columns that a row may carry to no effect."""
        return self.others + ([] if self.target is None else [self.target])

    @cached_property
    def all_numeric(self) -> bool:
        return all(f.type == "numeric" and f.unused_because != "empty" for f in self.features)

    def example(self) -> dict[str, Cell]:
        return {feature.name: feature.example for feature in self.features if feature.used}

    def levels(self, feature: Feature) -> list[str]:
        """What each of a category's codes stands for."""
        return (feature.categories or []) + ["(other)"] * (feature.name in self.pooled)

    def codes(self, feature: Feature, cells: Iterable[Cell]) -> list[float]:
        known, numbers = self._codes[feature.name]
        codes = []
        for cell in cells:
            if cell is None:
                codes.append(np.nan)
            else:
                text = as_text(cell)
                spare = UNSEEN if isinstance(cell, str) else numbers.get(text, UNSEEN)
                codes.append(known.get(text, spare))
        return codes

    @cached_property
    def _codes(self) -> dict[str, tuple[dict[str, int], dict[str, int]]]:
        """By text; and for JSON numbers, which cannot be written "2.50", by value."""
        tables = {}
        for feature in self.features:
            if feature.type == "categorical":
                listed = feature.categories or []
                known = dict.fromkeys(self.pooled.get(feature.name, ()), len(listed))
                known |= {text: code for code, text in enumerate(listed)}
                for text, code in list(known.items()):
                    if text.lower() in ("true", "false"):  # as JSON, Python and R write them
                        known = (
                            dict.fromkeys([text.lower(), text.title(), text.upper()], code) | known
                        )
                numbers = {as_text(float(t)): c for t, c in known.items() if _DECIMAL.fullmatch(t)}
                tables[feature.name] = known, numbers
        return tables

    @cached_property
    def _positions(self) -> dict[str, dict[str, int]]:
        return {
            name: {word: position for position, word in enumerate(vocabulary)}
            for name, vocabulary in self.vocabularies.items()
        }

    def batch(self, columns: Sequence[Floats | Sequence[Any]]) -> Batch:
        """From one column for each feature: numbers, days, codes or texts; None is missing."""
        values = np.empty((len(columns[0]), len(columns)), order="F")
        counts = []
        for position, (feature, cells) in enumerate(zip(self.features, columns, strict=True)):
            if feature.used and feature.type == "text":
                values[:, position] = [np.nan if text is None else len(text) for text in cells]
                counts.append(word_counts(list(cells), self._positions[feature.name]))
            else:
                values[:, position] = cells if feature.used else np.nan
        if not counts:
            return Batch(values)
        from scipy import sparse

        return Batch(values, sparse.hstack(counts, format="csr"))
