"""Reasons: the features that count most towards a class in a row, each with a sentence on how.

A feature counts towards the class if its contribution is above that of an average training row.
JSON answers and scored files list what `Reasons.rank` finds. The SQL export prints the same tables.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.classifiers.base import Linear
from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats, Ints
from app.core.errors import Invalid
from app.core.values import as_text
from app.pipeline.batch import Batch
from app.pipeline.effects import Effects
from app.pipeline.layout import LOWEST_SLOT
from app.pipeline.model import Pipeline
from app.pipeline.rows import RowFormat, RowValidator
from app.pipeline.schema import CalendarPart, Feature, Schema
from app.pipeline.terms.calendar import LABELS, find_part

MAX_REASONS = 100
NEGLIGIBLE = 1e-9
"""A smaller contribution is a rounding error, such as that of an imputed mean."""
PROBED_ALONE = 32
"""Past so many numbers, several are varied in the same row to find their pivots."""
WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
MONTHS = "January February March April May June July August September October November December"
CALENDAR_STATES: dict[CalendarPart, list[str]] = {
    "hour": [f"is between {hour:02}:00 and {hour + 1:02}:00 UTC" for hour in range(24)],
    "weekday": [f"is on a {day}" for day in WEEKDAYS.split()],
    "month": [f"is in {month}" for month in MONTHS.split()],
}


class Wording(NamedTuple):
    """What can be said of one feature."""

    name: str
    """The feature's, or its group's."""
    texts: list[str]
    """A category has one for each slot. Any other feature has one for a missing value, for a value
    up to its pivot, for one above, and then for each of `exact`, or for each hour, weekday and
    month that a date uses."""
    exact: list[float]


class DatePart(NamedTuple):
    """What a date's hour, weekday or month adds towards the class, or the date itself."""

    part: CalendarPart | None
    knots: Floats
    effects: Floats
    texts: Floats
    """At each knot, the index among the feature's texts."""


class RankedReasons(NamedTuple):
    """Rows by reasons, the largest first."""

    phrases: Ints
    """Indices into `Reasons.phrases`, or -1 past a row's last reason."""
    contributions: Floats


class Phrase(NamedTuple):
    feature: int
    name: str
    text: str


@dataclass(frozen=True, eq=False)
class Reasons:
    pipeline: Pipeline
    shown: Schema
    """A text names only the levels that this lists."""
    towards: int | None
    """The class that is explained. None is each row's prediction."""

    @classmethod
    def of(cls, pipeline: Pipeline, shown: Schema, towards: int | None = None) -> "Reasons":
        """By default, the reasons are for the positive class."""
        if not pipeline.estimator.has_contributions:
            detail = (
                f"This model cannot give `reasons`: the scores of `{pipeline.algorithm}` are not "
                "a sum over features."
            )
            raise Invalid.at(["reasons"], "not_supported", detail)
        return cls(pipeline, shown, pipeline.rule.positive if towards is None else towards)

    def rank(self, batch: Batch, predictions: Predictions, count: int) -> RankedReasons:
        by_feature = self._contributions(batch, *contrast(predictions, self.towards))
        leaders, totals = self._sum_groups(by_feature)
        largest = (-totals).argsort(axis=1, kind="stable")[:, :count]
        features = self._firsts.take(largest) if leaders is None else _pick(leaders, largest)
        phrases = self._phrase(features, _pick(batch.values, features))
        totals = _pick(totals, largest)
        return RankedReasons(np.where(totals > NEGLIGIBLE, phrases, -1), totals)

    def _contributions(self, batch: Batch, chosen: Ints, rivals: Ints) -> Floats:
        _, by_feature = self.pipeline.estimator.contributions(batch, chosen, rivals)
        if (averages := self.averages) is not None:
            by_feature -= averages[chosen] - averages[rivals]
        return by_feature

    @cached_property
    def averages(self) -> Floats | None:
        """The mean contributions of the training rows, as classes by features. None if they are 0,
        as they are unless a method leaves its indicators uncentred."""
        encoder, classifier = self.pipeline.estimator.encoder, self.pipeline.classifier
        if encoder.layout.encoding.categories != "indicators" or not isinstance(classifier, Linear):
            return None
        averages = np.zeros((len(self.pipeline.classes), len(self.pipeline.schema.features)))
        for each in encoder.layout.categories:
            shares = encoder.means[each.terms] * encoder.gains[each.terms]
            averages[:, each.feature] = shares @ classifier.weights[each.terms]
        return averages

    @cached_property
    def groups(self) -> list[list[int]]:
        """The positions of the features that make each reason."""
        by_name: dict[str, list[int]] = {}
        for position, wording in self.wordings.items():
            by_name.setdefault(wording.name, []).append(position)
        return list(by_name.values())

    @cached_property
    def _firsts(self) -> Ints:
        return np.array([group[0] for group in self.groups])

    def _sum_groups(self, by_feature: Floats) -> tuple[Ints | None, Floats]:
        """Return as rows by groups their largest features, if any has several, and their sums."""
        totals = by_feature.take(self._firsts, 1)
        if len(self.groups) == len(self.wordings):
            return None, totals
        leaders = np.tile(self._firsts, (len(totals), 1))
        for index, group in enumerate(self.groups):
            if len(group) > 1:
                own = by_feature.take(group, 1)
                leaders[:, index], totals[:, index] = np.take(group, own.argmax(1)), own.sum(1)
        return leaders, totals

    @cached_property
    def wordings(self) -> dict[int, Wording]:
        """By the position of each used feature."""
        schema = self.pipeline.schema
        return {
            position: _word(feature, schema.levels(feature), shown.categories or [])
            for position, (feature, shown) in enumerate(
                zip(schema.features, self.shown.features, strict=True)
            )
            if feature.used
        }

    @cached_property
    def phrases(self) -> list[Phrase]:
        """The texts of all features, end to end."""
        return [Phrase(at, w.name, text) for at, w in self.wordings.items() for text in w.texts]

    @cached_property
    def starts(self) -> Ints:
        """By feature, the index of its first phrase."""
        sizes = np.zeros(len(self.pipeline.schema.features), np.int64)
        sizes[list(self.wordings)] = [len(each.texts) for each in self.wordings.values()]
        return np.asarray(sizes.cumsum() - sizes)

    @cached_property
    def _exact(self) -> list[Floats]:
        """Each feature's first exact value, each one's second, and so on. NaN is none."""
        width = max(len(each.exact) for each in self.wordings.values())
        table = np.full((width, len(self.starts)), np.nan)
        for position, wording in self.wordings.items():
            table[: len(wording.exact), position] = wording.exact
        return list(table)

    def _phrase(self, features: Ints, values: Floats) -> Ints:
        pivots = self.pivots.take(features)
        found = np.where(np.isnan(pivots), values - LOWEST_SLOT, (values > pivots) + 1)
        for index, exact in enumerate(self._exact, 3):
            found[values == exact.take(features)] = index
        for feature, parts in self.date_parts.items():
            own = (features == feature) & ~np.isnan(values)
            found[own] = _find_leading_part(parts, values[own])
        found[np.isnan(values)] = 0
        return np.asarray(found.astype(np.int64) + self.starts.take(features))

    @cached_property
    def date_parts(self) -> dict[int, list[DatePart]]:
        """By each date with calendar terms, for one of two classes. The date itself comes first,
        and leads unless another part counts more, and counts towards the class."""
        encoder, model = self.pipeline.estimator.encoder, self.pipeline.classifier
        if not (self._has_one_rival and encoder.layout.calendar and isinstance(model, Linear)):
            return {}
        effects, found = Effects(encoder, model), dict[int, list[DatePart]]()
        signs = np.where(np.arange(2) == self.towards, 1, -1)
        for (at, part), shape in zip(
            encoder.layout.calendar, effects.calendar_shapes(), strict=True
        ):
            if at not in found:
                numbers = encoder.layout.number_features
                knots = np.unique(encoder.ramps.knots[numbers == at] if at in numbers else 0.0)
                trend = (effects.own_effects(at, knots) @ signs).clip(NEGLIGIBLE)
                found[at] = [DatePart(None, knots, trend, np.full(len(knots), 2.0))]
            values, first = np.arange(len(LABELS[part]), dtype=float), found[at][-1].texts[-1] + 1
            found[at].append(DatePart(part, values, (signs @ shape.overall)[:-1], first + values))
        return found

    @property
    def _has_one_rival(self) -> bool:
        return self.towards is not None and len(self.pipeline.classes) == 2

    @cached_property
    def pivots(self) -> Floats:
        """By feature, the value that parts low from high. A category has NaN.

        For one of two classes it lies where the number counts least towards the class. So a move
        towards it would help, and a small bump in a falling curve is not called high.
        """
        features, encoder = self.pipeline.schema.features, self.pipeline.estimator.encoder
        numbers, deciles = encoder.layout.number_features, self.pipeline.reference.edges
        pivots = np.where([each.type == "categorical" for each in features], np.nan, 0.0)
        if not len(numbers):
            return pivots
        lows, highs = np.array([features[at].bounds for at in numbers]).T
        points = np.column_stack([lows, deciles[numbers], highs]).T.clip(lows, highs)
        if self.towards is not None and self._has_one_rival:
            effects = self._probe(numbers, points, self.towards)
            found = points[_choose_pivots(effects), np.arange(len(numbers))]
        elif encoder.layout.expand is None:
            found = encoder.means[encoder.layout.number_terms]
        else:
            found = points[len(points) // 2]
        pivots[numbers] = np.minimum(found, highs - (highs - lows) * NEGLIGIBLE)
        return pivots

    def _probe(self, numbers: Ints, points: Floats, towards: int) -> Floats:
        """Return each number's contribution at each of its points, in an otherwise typical row."""
        schema = self.pipeline.schema
        typical = RowValidator(schema).batch([schema.example()], RowFormat())
        chosen, effects = np.full(len(points), towards), np.empty(points.shape)
        points = np.column_stack(
            [schema.features[at].avoid_codes(x) for at, x in zip(numbers, points.T, strict=True)]
        )
        for first in range(min(len(numbers), PROBED_ALONE)):
            own, batch = slice(first, None, PROBED_ALONE), typical[np.zeros(len(points), np.int64)]
            batch.values[:, numbers[own]] = points[:, own]
            effects[:, own] = self._contributions(batch, chosen, 1 - chosen)[:, numbers[own]]
        return effects


def _choose_pivots(effects: Floats) -> Ints:
    """`effects` is at the lower end, the deciles and the upper end, by numbers. Go from the point
    that counts least towards the median, and stop before one that counts towards the class."""
    effects, middle = effects.round(9), len(effects) // 2
    effects[[0, -1]] = effects[[0, -1]].clip(0)  # An end may be an outlier.
    distances = np.abs(np.arange(len(effects)) - middle)[:, None] + np.zeros(effects.shape)
    best, counts = np.lexsort([distances, effects], axis=0)[0], effects > 0
    stretches, numbers = counts.cumsum(axis=0), np.arange(len(best))
    reached = (stretches == stretches[best, numbers]) & ~counts
    reached[best, numbers] = True
    return np.asarray(np.where(reached, distances, np.inf).argmin(axis=0))


def _find_leading_part(parts: list[DatePart], days: Floats) -> Floats:
    """Return for each date the text of the part that counts most."""
    values = [days if each.part is None else find_part(each.part, days) for each in parts]
    effects = [np.interp(x, p.knots, p.effects) for x, p in zip(values, parts, strict=True)]
    texts = [np.interp(x, p.knots, p.texts) for x, p in zip(values, parts, strict=True)]
    return np.asarray(np.choose(np.argmax(effects, axis=0), texts))


def contrast(predictions: Predictions, towards: int | None) -> tuple[Ints, Ints]:
    """Return for each row this class, or else the predicted one, and the best of the others."""
    if towards is not None:
        predictions = Predictions(
            predictions.scores, np.array(towards).repeat(len(predictions.scores))
        )
    return predictions.choices, predictions.runners_up()


def _pick(table: NDArray[Any], columns: Ints) -> NDArray[Any]:
    """Take these columns of each row. For one row, indexing would take several times longer."""
    return table.take(columns) if len(table) == 1 else np.take_along_axis(table, columns, 1)


def reason_columns(rank: int) -> list[str]:
    """In a table, the columns of one reason: its feature, its contribution and its text."""
    return [f"{part}_{rank}" for part in ("reason", "contribution", "explanation")]


def _word(feature: Feature, levels: list[str], shown: list[str]) -> Wording:
    options, exact = feature.options, list[float]()
    if feature.type == "categorical":
        named = set(shown)
        states = ["has a value that training never met"]
        states += [f"is {level}" if level in named else "has a rare value" for level in levels]
    elif feature.type in ("text", "vector"):
        states = [f"counts by its {'words' if feature.type == 'text' else 'components'}"] * 2
    elif feature.calendar:
        states = [
            f"counts by its {' or '.join(['date'] * feature.trend + [*feature.calendar])}"
        ] * 2
        states += [state for part in feature.calendar for state in CALENDAR_STATES[part]]
    elif feature.type == "date":
        states = ["is early", "is late"]
    else:
        flags = [0.0, 1.0] * feature.is_flag
        states = ["is low", "is high", *(f"is {as_text(flag)}" for flag in flags)]
        states += [f"has the special value {as_text(code)}" for code in options.special_values]
        exact = flags + options.special_values
    subject = f"{options.group}: " * bool(options.group) + (options.label or feature.name)
    texts = [f"{subject} {state}" for state in ["was not given", *states]]
    return Wording(options.group or feature.name, texts, exact)
