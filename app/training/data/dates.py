"""Decide what a model may use of each date: its trend, its hour, its weekday and its month."""

from collections.abc import Iterator, Sequence

import numpy as np

from app.compute.arrays import Floats
from app.pipeline import dates
from app.pipeline.schema import CalendarPart, Feature, Schema
from app.pipeline.terms.calendar import find_part
from app.training.data.columns import MIN_ROWS
from app.training.data.features import mark_unused, require_one_used
from app.training.request import TrainingSpec

MAX_OUT_OF_ORDER = 0.02
MIN_CYCLES = 2
"""A part must come round this often. Otherwise it is the trend under another name."""
MIN_MOMENTS = 60
"""Fewer distinct times are snapshots, whose weekdays mean nothing."""
CYCLE_DAYS: dict[CalendarPart, float] = {"hour": 1, "weekday": 7, "month": 360}


def resolve_dates(
    schema: Schema, sample: Floats, spec: TrainingSpec, serving: Sequence[Feature]
) -> Schema:
    """`sample` has the values of some rows, in the table's order.

    A time that the serving version does not use stays unused, since its clients need not send it.
    """
    columns = list(zip(schema.features, sample.T, strict=True))
    # A database gives rows in any order, so the order of their times counts too.
    orders = [np.arange(len(sample))]
    orders += [np.argsort(x, kind="stable") for f, x in columns if f.name == schema.time_column]
    times = {
        each.name
        for each, values in columns
        if any(_is_time(each, values[order], schema, spec) for order in orders)
    }
    has_others = any(each.is_predictor and each.name not in times for each in schema.features)
    if not (has_others or schema.time_column):
        times = set()
    has_ramps = spec.preprocess.expand.ramps if spec.preprocess.expand else spec.algorithm == "auto"
    optional, features = {each.name for each in serving if not each.used}, []
    for feature, values in columns:
        if has_ramps and feature.used and feature.type == "date" and not feature.is_constrained:
            feature = feature.model_copy(update={"calendar": list(_list_parts(values))})
        if (
            feature.name in times
            and feature.calendar
            and has_others
            and feature.name not in optional
        ):
            feature = feature.model_copy(update={"trend": False, "range": None})
        elif feature.name in times:
            feature = mark_unused(feature.model_copy(update={"calendar": []}), "time")
        features.append(feature)
    require_one_used(features)
    return schema if features == schema.features else schema.with_features(features)


def _is_time(feature: Feature, values: Floats, schema: Schema, spec: TrainingSpec) -> bool:
    """Whether the feature only tells when a row was made, so that new rows will lie beyond it.

    A date that the request does not name does so if the table is in its order.
    """
    if not feature.used or feature.is_constrained or feature.name in (spec.features or ()):
        return False
    if feature.name == schema.time_column:
        return True
    if feature.name in schema.amounts:
        return False
    is_date = feature.type == "date" or (feature.type == "numeric" and dates.are_in_digits(values))
    if not is_date or feature.name in spec.types or len(values) < MIN_ROWS:
        return False
    steps = np.diff(values[~np.isnan(values)])
    fewer, more = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
    return bool(more and fewer <= MAX_OUT_OF_ORDER * more)


def _list_parts(days: Floats) -> Iterator[CalendarPart]:
    moments = np.unique(days[~np.isnan(days)])
    for part, cycle in CYCLE_DAYS.items() if len(moments) >= MIN_MOMENTS else ():
        if np.ptp(moments) >= MIN_CYCLES * cycle and len(np.unique(find_part(part, moments))) > 2:
            yield part
