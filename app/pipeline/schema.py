"""The input contract of a model: its features, and how their cells become a batch."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, Literal, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from app.classifiers.predictions import Predictions
from app.compute.arrays import Flags, Floats, Ints, any_true
from app.core.values import Cell, ColumnType, DateOrder, PercentScale, Value
from app.pipeline import dates, vectors
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.cells import USUAL_MISSING, Levels, MissingMarkers, clean_text
from app.pipeline.feature_options import Direction, FeatureOptions
from app.pipeline.protected import ProtectedColumn
from app.pipeline.words import word_counts

MAX_UNSEEN_EXAMPLES = 3

CalendarPart = Literal["hour", "weekday", "month"]
MIN_PEOPLE = 5
"""A value that fewer rows hold, or fewer ids, can point to one person."""


@dataclass(frozen=True)
class Distinct:
    """A long column as its distinct cells, so that each is looked up once."""

    cells: Sequence[Cell]
    positions: Ints
    """Each row's position in `cells`, or -1 where it is missing."""

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> Self:
        """Cells that are equal in Python become one, so true must not be mixed with 1."""
        seen: dict[Cell, int] = defaultdict(count().__next__)
        positions = np.fromiter(map(seen.__getitem__, cells), np.int64, len(cells))
        return cls(list(seen), positions)

    def __len__(self) -> int:
        return len(self.positions)


class Feature(Value):
    name: str
    type: ColumnType
    used: bool = True
    unused_because: Literal["constant", "identifier", "empty", "no_words", "time"] | None = None
    range: tuple[float, float] | tuple[str, str] | None = None
    """The least and greatest training value of a number, a date or a vector's components."""
    categories: list[str] | None = None
    """Sorted. Rare ones that were pooled are not listed."""
    missing: int = 0
    """How many training rows had no value."""
    example: Cell = None
    """The median, or the commonest category."""
    unit: str | None = None
    """The currency or percent sign that the training file's numbers carried."""
    percent_scale: PercentScale | None = None
    """How to send a percentage: 12% is 12 under `percent`, and 0.12 under `fraction`."""
    accepts_strings: bool = False
    """Whether a number may be sent as a string, such as "29.85", as it was in training."""
    date_order: DateOrder | None = None
    """How the training file wrote dates such as 03/04/2025."""
    length: PositiveInt | None = None
    """How many numbers a vector holds."""
    calendar: list[CalendarPart] = []
    """The parts of a date that are terms under `ramps`."""
    trend: bool = True
    """False for a date of which only those parts are used."""
    monotone: Direction | list[str] | None = None
    """How the positive class's probability follows a number, or the levels along which it rises."""
    options: FeatureOptions = FeatureOptions()
    cost_only: bool = False
    """True for a column that the decision's costs name, and that no probability depends on."""

    @property
    def is_predictor(self) -> bool:
        return self.used and not self.cost_only

    @property
    def median(self) -> float:
        if not isinstance(self.example, int | float):
            raise ValueError("only a number has a median")
        return self.example

    @property
    def is_constrained(self) -> bool:
        """Whether a promise about its effect keeps it out of interactions."""
        return bool(self.monotone) or "worst" in (self.options.missing, self.options.unseen)

    @property
    def direction(self) -> int:
        """1 for an increasing number, −1 for a decreasing one, and otherwise 0."""
        return (self.monotone == "increasing") - (self.monotone == "decreasing")

    def avoid_codes(self, numbers: Floats) -> Floats:
        """Move each number that is a special value up, by the least amount."""
        is_code = np.isin(numbers, self.options.special_values)
        return np.where(is_code, np.nextafter(numbers, np.inf), numbers)

    @property
    def ordered_codes(self) -> Ints:
        """The codes of the levels that `monotone` lists."""
        listed = self.monotone if isinstance(self.monotone, list) else []
        return np.array([(self.categories or []).index(level) for level in listed], np.int64)

    @property
    def cell_type(self) -> ColumnType:
        """What a request may send. A column that had no values takes any scalar, as a category
        does, unless it was declared a vector."""
        is_unknown = self.unused_because == "empty" and self.type != "vector"
        return "categorical" if is_unknown else self.type

    @property
    def is_flag(self) -> bool:
        """Whether it is a number that may be sent as a boolean. Only its range and median are
        stored, so a share from 0 to 1 may count too."""
        return self.type == "numeric" and self.range == (0, 1) and self.example in (0, 0.5, 1)

    @property
    def example_cell(self) -> Cell | list[float]:
        return [0.0] * self.length if self.length else self.example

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
    id_column: str | None = None
    time: Feature | None = None
    """How to read the time column. It and the id are among the features, or among the `others`."""
    time_in_digits: bool = False
    """Whether the time column's numbers are dates, such as 202403 or 20240325."""
    others: list[str] = []
    """The training table's columns that are neither features nor the target."""
    protected: list[ProtectedColumn] = []
    """Those of the `others` by whose groups fairness is measured."""
    refuses_missing: bool = False
    amounts: list[str] = []
    """The features that the decision's costs named in training."""
    pooled: dict[str, list[str]] = {}
    """By feature, the rare categories that share the code after the last listed one."""
    personal_values: dict[str, list[str]] = {}
    """By column, the levels, segments and protected groups that under `MIN_PEOPLE` ids hold."""
    vocabularies: dict[str, list[str]] = {}
    """By text feature."""
    missing_values: list[str] = list(USUAL_MISSING)
    """The cells that mean "no value", unless they are a level of their feature."""
    needed_options: dict[str, str] = {}
    """The read options that changed what the training file's cells meant, with their values."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        used = [feature for feature in self.features if feature.used]
        if not used or len(set(self.names)) < len(self.names):
            raise ValueError("features must have distinct names, and one must be used")
        if list(self.vocabularies) != [feature.name for feature in used if feature.type == "text"]:
            raise ValueError("each text feature needs a vocabulary")
        if any(feature.type == "vector" and not feature.length for feature in used):
            raise ValueError("each vector feature needs a length")
        if set(self.amounts) - {feature.name for feature in used if feature.type == "numeric"}:
            raise ValueError("each amount must be a numeric feature")
        return self

    def with_features(self, features: list[Feature]) -> "Schema":
        return Schema(features=features, **self.model_dump(exclude={"features"}))

    @property
    def has_dated_rows(self) -> bool:
        """False if the time column only counts, as in 1, 2, 3, or if there is none."""
        return self.time is not None and (self.time.type == "date" or self.time_in_digits)

    @property
    def time_column(self) -> str | None:
        return self.time.name if self.time else None

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def ignored(self) -> list[str]:
        """Columns that a row may carry to no effect."""
        return self.others + ([] if self.target is None else [self.target])

    @cached_property
    def used_names(self) -> list[str]:
        return [feature.name for feature in self.features if feature.used]

    @cached_property
    def used(self) -> Flags:
        return np.array([feature.used for feature in self.features])

    @cached_property
    def constrained(self) -> Flags:
        return np.array([feature.is_constrained for feature in self.features])

    def needs_value(self, feature: Feature) -> bool:
        policy = feature.options.missing
        return feature.used and (policy == "refuse" if policy else self.refuses_missing)

    @cached_property
    def _refusals(self) -> tuple[Flags, Flags] | None:
        """By feature, whether a missing value is refused, and whether an unseen level is."""
        missing = np.array(list(map(self.needs_value, self.features)))
        unseen = np.array([each.options.unseen == "refuse" for each in self.features]) & self.used
        return (missing, unseen) if missing.any() or unseen.any() else None

    def find_refused(self, batch: Batch) -> Flags | None:
        """Return which cells the model refuses, as rows by features, or None if none."""
        if self._refusals is None:
            return None
        missing, unseen = self._refusals
        refused = (np.isnan(batch.values) & missing) | ((batch.values == UNSEEN) & unseen)
        return refused if any_true(refused) else None

    def attach_amounts(self, predictions: Predictions, batch: Batch) -> Predictions:
        """Add the rows' amounts to their predictions. A missing one is the training median."""
        amounts = {}
        for name in self.amounts:
            values = batch.values[:, (at := self.names.index(name))]
            amounts[name] = np.where(np.isnan(values), self.features[at].median, values)
        return replace(predictions, amounts=amounts) if amounts else predictions

    @cached_property
    def special_values(self) -> list[tuple[int, float]]:
        """Each code of each used number, with the feature's position."""
        used = [(at, each) for at, each in enumerate(self.features) if each.used]
        return [(at, code) for at, each in used for code in each.options.special_values]

    def mask_special(self, values: Floats) -> Floats:
        """Return a batch's values with NaN in place of each code."""
        values = values.copy(order="K") if self.special_values else values
        for at, code in self.special_values:
            values[values[:, at] == code, at] = np.nan
        return values

    @cached_property
    def flags(self) -> set[str]:
        return {feature.name for feature in self.features if feature.is_flag}

    @cached_property
    def all_numeric(self) -> bool:
        return all(feature.cell_type == "numeric" for feature in self.features)

    @cached_property
    def vector_columns(self) -> dict[int, slice]:
        """By a used vector's position, its columns in a batch's `vectors`."""
        columns, start = {}, 0
        for position, feature in enumerate(self.features):
            if feature.used and feature.length:
                columns[position] = slice(start, start := start + feature.length)
        return columns

    @cached_property
    def width(self) -> int:
        """How many numbers a batch holds for each row, besides its words."""
        return sum(1 + (feature.length or 0) for feature in self.features)

    def example(self) -> dict[str, Any]:
        return {feature.name: feature.example_cell for feature in self.features if feature.used}

    def levels(self, feature: Feature) -> list[str]:
        """What each of a category's codes stands for."""
        return (feature.categories or []) + ["(other)"] * (feature.name in self.pooled)

    @cached_property
    def markers(self) -> MissingMarkers:
        return MissingMarkers(self.missing_values)

    @cached_property
    def matchers(self) -> dict[str, Levels]:
        """By categorical feature."""
        matchers = {}
        for feature in self.features:
            if feature.used and feature.type == "categorical":
                listed = feature.categories or []
                codes = {level: code for code, level in enumerate(listed)}
                codes |= dict.fromkeys(self.pooled.get(feature.name, ()), len(listed))
                matchers[feature.name] = Levels(codes, self.markers)
        return matchers

    @cached_property
    def _positions(self) -> dict[str, dict[str, int]]:
        return {
            name: {word: position for position, word in enumerate(vocabulary)}
            for name, vocabulary in self.vocabularies.items()
        }

    def mask_markers(self, numbers: Floats) -> Floats:
        """The numbers, with NaN in place of each missing marker."""
        if not self.markers.numbers:
            return numbers
        return np.where(np.isin(numbers, self.markers.numbers), np.nan, numbers)

    def batch(self, columns: Sequence[Any]) -> Batch:
        """Turn one column for each feature into a batch. None and NaN are missing.

        A column holds numbers, days, texts or vectors. A category's holds cells, or is `Distinct`.
        """
        values = np.empty((len(columns[0]), len(columns)), order="F")
        counts, matrices, unseen = [], [], {}
        for position, (feature, cells) in enumerate(zip(self.features, columns, strict=True)):
            if not feature.used:
                values[:, position] = np.nan
            elif feature.type == "categorical":
                values[:, position], unseen[feature.name] = self._codes(feature, cells)
            elif feature.type == "text":
                texts = list(map(self._text, cells))
                values[:, position] = [np.nan if text is None else len(text) for text in texts]
                counts.append(word_counts(texts, self._positions[feature.name]))
            elif feature.length:
                matrices.append(vectors.as_matrix(cells, feature.length))
                values[:, position] = vectors.summarise(matrices[-1])
            else:
                values[:, position] = cells
                if feature.type == "numeric" and self.markers.numbers:
                    values[:, position] = self.mask_markers(values[:, position])
                elif feature.type == "date" and self.markers.microseconds:
                    days = np.divide(self.markers.microseconds, dates.MICROSECONDS_PER_DAY)
                    values[np.isin(values[:, position], days), position] = np.nan
        components = np.concatenate(matrices, axis=1) if matrices else None
        if len(counts) < 2:
            return Batch(values, next(iter(counts), None), unseen, vectors=components)
        from scipy import sparse

        return Batch(values, sparse.hstack(counts, format="csr"), unseen, vectors=components)

    def _codes(
        self, feature: Feature, column: Sequence[Cell] | Distinct
    ) -> tuple[Floats | list[float], list[Cell]]:
        """Each row's code, and a few of the cells that are unseen."""
        cells = [*column.cells, None] if isinstance(column, Distinct) else column
        codes = list(map(self.matchers[feature.name].code, cells))
        unseen = []
        if UNSEEN in codes:
            pairs = zip(cells, codes, strict=True)
            unseen = unseen_examples(cell for cell, code in pairs if code == UNSEEN)
        return np.array(codes)[column.positions] if isinstance(column, Distinct) else codes, unseen

    def _text(self, text: str | None) -> str | None:
        return None if text is None or (text := clean_text(text)) in self.markers.texts else text


def unseen_examples(cells: Iterable[Cell]) -> list[Cell]:
    return list(dict.fromkeys(cells))[:MAX_UNSEEN_EXAMPLES]
