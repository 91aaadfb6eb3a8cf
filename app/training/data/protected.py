"""The groups of a training table's protected columns, and the features that give them away."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import NormalDist

import numpy as np

from app.classifiers.sample import hash_uniform
from app.classifiers.weights import or_ones, sum_by
from app.compute.arrays import Floats, Ints
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.evaluation.fairness import count_cells, not_measured
from app.evaluation.segments import group_key
from app.pipeline.cells import MissingMarkers
from app.pipeline.protected import ProtectedColumn, Proxy
from app.pipeline.schema import Feature, Schema
from app.tables.reader import TableReader
from app.tables.table import Column
from app.training.data.training_data import Examples
from app.training.request import TrainingSpec

MAX_UNBANDED = 20
"""Numbers or dates with more distinct values are put in four bands."""
FOLDS, BINS = 5, 20
MAX_PROXIES = 5
FALSE_ALARMS = 0.01
STRONG_PROXY = 0.9


def read_protected(reader: TableReader, columns: Sequence[Column]) -> list[ProtectedColumn]:
    counts, found = count_cells(reader, [column.name for column in columns]), []
    for column in columns:
        each = ProtectedColumn(name=column.name, is_date=column.type == "date")
        if column.type in ("numeric", "date") and len(counts[column.name]) > MAX_UNBANDED:
            each = each.model_copy(update={"cuts": _quartiles(each, counts[column.name])})
        # The table has already made nulls of its missing markers.
        found.append(each.with_levels(counts[column.name], MissingMarkers([])))
    return found


def _quartiles(column: ProtectedColumn, counts: Counter[str]) -> list[float]:
    """Rounded to whole days, or to the digits that the middle half of the numbers differ in."""
    values, sizes = np.array([(column.number(text), rows) for text, rows in counts.items()]).T
    if not (known := np.isfinite(values)).any():
        return []
    values, sizes = values[known], sizes[known]
    cuts = np.quantile(values, [0.25, 0.5, 0.75], weights=sizes, method="inverted_cdf")
    if not len(above := values[values > values.min()]):
        return []
    cuts = cuts.clip(above.min())  # Otherwise a common least value would leave a band empty.
    digits = 0 if column.is_date else 1 - int(np.floor(np.log10(np.ptp(cuts) or np.ptp(values))))
    return sorted({round(cut, digits) for cut in cuts.tolist()})


def with_protected(schema: Schema, columns: Sequence[ProtectedColumn], sample: Examples) -> Schema:
    """Add the columns, with their proxies. Their keys are the last of the sample's `segments`."""
    if not columns or sample.segments is None:
        return schema
    keys = sample.segments.T[-len(columns) :]
    protected = [
        column.model_copy(update={"proxies": _find_proxies(schema, sample, column, own)})
        for column, own in zip(columns, keys, strict=True)
    ]
    return schema.model_copy(update={"protected": protected})


def _find_proxies(
    schema: Schema, sample: Examples, column: ProtectedColumn, keys: Ints
) -> dict[str, list[Proxy]]:
    """For each group, the features whose ROC AUC against the other groups is beyond chance."""
    members = keys[:, None] == [group_key(column.name, group) for group in column.groups]
    sample, members = sample[members.any(axis=1)], members[members.any(axis=1)]
    groups = members.argmax(axis=1)
    features = {
        at: feature
        for at, feature in enumerate(schema.features)
        if feature.used and feature.type not in ("text", "vector")
    }
    if not (features and len(sample)):
        return {}
    # Negative keys make the folds independent of the sample, which hashes row positions.
    units = -1 - sample.rows if sample.groups is None else sample.groups
    folds, areas = (FOLDS * hash_uniform(units)).astype(np.int64), []
    for at, feature in features.items():
        bins = _bin(feature, sample.batch.values[:, at])
        shape = FOLDS, int(bins.max()) + 1, len(column.groups)
        cells = np.ravel_multi_index((folds, bins, groups), shape)
        counts = sum_by(cells, sample.batch.weights, int(np.prod(shape))).reshape(shape)
        areas.append(_cross_validated_auc(counts))
    weights = or_ones(sample.batch.weights, len(sample))
    # The variance of a ROC AUC by chance is (1/m + 1/n) / 12, here with Kish's effective sizes.
    inverses = [weights**2 @ x / (weights @ x).clip(1e-100) ** 2 for x in (members, ~members)]
    errors = np.sqrt(np.add(*inverses) / 12)
    least = 0.5 + errors * NormalDist().inv_cdf(1 - FALSE_ALARMS / len(features))
    names = [feature.name for feature in features.values()]
    return {
        group: [
            Proxy(feature=names[at], roc_auc=own[at])
            for at in np.argsort(-own, kind="stable")[:MAX_PROXIES]
            if own[at] > needed
        ]
        for group, own, needed in zip(column.groups, np.array(areas).T, least, strict=True)
    }


def _bin(feature: Feature, values: Floats) -> Ints:
    """Number the levels, or the steps between quantiles. Missing values are a bin of their own."""
    if feature.type != "categorical" and (known := ~np.isnan(values)).any():
        edges = np.quantile(values[known], np.arange(1, BINS) / BINS)
        # A value on an edge, such as a common 0, is apart from those on either side.
        steps = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
        values = np.where(known, steps, np.nan)
    return np.unique(values, return_inverse=True)[1]


def _cross_validated_auc(counts: Floats) -> Floats:
    """By group, where each fold ranks the bins by the group's share of them in the other folds.

    `counts` is folds by bins by groups.
    """
    rest, totals = counts.sum(axis=0) - counts, counts.sum(axis=2, keepdims=True)
    prior = counts.sum(axis=(0, 1)) / counts.sum()
    typical = counts[counts > 0].min()
    shares = (rest + typical * prior) / (rest.sum(axis=2, keepdims=True) + typical)
    order = shares.argsort(axis=1)
    inside, outside = (np.take_along_axis(x, order, axis=1) for x in (counts, totals - counts))
    wins = (inside * (outside.cumsum(axis=1) - outside / 2)).sum(axis=(0, 1))
    pairs = (inside.sum(axis=1) * outside.sum(axis=1)).sum(axis=0)
    return np.where(pairs > 0, wins / np.where(pairs > 0, pairs, 1), 0.5)


def protection_warnings(schema: Schema, spec: TrainingSpec, *, is_validated: bool) -> list[Notice]:
    notices = [each for column in schema.protected for each in _warn_of_proxies(column)]
    if named := [
        column.name for column in schema.protected if column.name in (spec.features or ())
    ]:
        message = f"Not used, although `features` names it, since it is protected: {listed(named)}."
        notices.append(Notice(code="protected_feature", message=message))
    if schema.protected and not is_validated:
        notices.append(not_measured("no rows were held out. Use `evaluate`"))
    return notices


def warn_of_lost_protection(protected: Sequence[str], schema: Schema) -> Iterator[Notice]:
    """`protected` are the columns that the serving version protects."""
    keys = {name.strip().casefold() for name in protected}
    for feature in schema.features:
        if feature.used and feature.name.strip().casefold() in keys:
            message = (
                f"This version uses {quoted(feature.name)}, which is protected in the version that "
                "served when it was trained. To keep it out, name it in `protected`, or use `like`."
            )
            yield Notice(code="no_longer_protected", message=message, feature=feature.name)


def _warn_of_proxies(column: ProtectedColumn) -> Iterator[Notice]:
    strongest: dict[str, float] = {}
    for proxy in sorted(chain(*column.proxies.values()), key=lambda proxy: -proxy.roc_auc):
        strongest.setdefault(proxy.feature, proxy.roc_auc)
    for name, area in list(strongest.items())[:MAX_PROXIES]:
        if area >= STRONG_PROXY:
            message = (
                f"{quoted(name)} alone nearly gives away a group of the protected column "
                f"{quoted(column.name)} (ROC AUC {area:.2f}), so the model can learn the same "
                "from it. Unless it is needed in its own right, name it in `exclude`."
            )
            yield Notice(code="proxy_feature", message=message, feature=name)
