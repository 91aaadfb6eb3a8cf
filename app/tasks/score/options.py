"""What a scored table can have besides its predictions: a ranking, reasons and the version."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np
import pyarrow as pa

from app.classifiers.base import SupportsContributions, check_class_names
from app.classifiers.predictions import Predictions
from app.compute.arrays import Flags, Floats, Ints
from app.core.errors import Invalid
from app.core.values import as_text, listed
from app.pipeline.batch import Batch
from app.pipeline.cells import ClassMatcher
from app.pipeline.model import Pipeline
from app.tables.files.sorting import Scratch, first_rows, sort_tables
from app.tasks.specs import FileScoring

RANK, INPUT_ROW = "rank", "input_row"
_SORT_KEYS = ("probability", "margin", INPUT_ROW)


@dataclass(frozen=True)
class ScoreOptions:
    pipeline: Pipeline
    version: int | None = None
    """To be written in every row."""
    reasons: int = 0
    ranked_class: int | None = None

    @classmethod
    def of(cls, form: FileScoring, pipeline: Pipeline, version: int) -> Self:
        """Raises `Invalid` if the model cannot give what the form asks for."""
        if form.reasons and not isinstance(pipeline.classifier, SupportsContributions):
            detail = (
                f"This model cannot give `reasons`: the scores of `{pipeline.algorithm}` are not "
                "a sum over features."
            )
            raise Invalid.at(["reasons"], "not_supported", detail)
        reasons = min(form.reasons or 0, sum(feature.used for feature in pipeline.schema.features))
        shown = version if form.add_version else None
        return cls(pipeline, shown, reasons, _ranked_class(form, pipeline))

    @property
    def names(self) -> list[str]:
        """The names of `columns`."""
        ranks = range(1, self.reasons + 1)
        reasons = [f"{part}_{rank}" for rank in ranks for part in ("reason", "contribution")]
        return reasons if self.version is None else [*reasons, "version"]

    def columns(self, batch: Batch, predictions: Predictions, failed: Flags) -> list[pa.Array]:
        reasons = list(self._reasons(batch, predictions, failed)) if self.reasons else []
        return reasons if self.version is None else [*reasons, pa.repeat(self.version, len(batch))]

    def strengths(self, predictions: Predictions) -> Floats | None:
        """For each row, the ranked class's probability and its margin over the best other class.

        The margin decides between probabilities that round to 1, and where there are none.
        """
        if self.ranked_class is None:
            return None
        (chosen, rivals), rows = self._contrast(predictions), np.arange(len(predictions.choices))
        with np.errstate(all="ignore"):
            margins = predictions.scores[rows, chosen] - predictions.scores[rows, rivals]
        if predictions.probabilities is None:
            return np.column_stack([margins, margins])
        return np.column_stack([predictions.probabilities[rows, chosen], margins])

    def _contrast(self, predictions: Predictions) -> tuple[Ints, Ints]:
        """Each row's class of interest, which is the ranked or the predicted one, and its rival."""
        if self.ranked_class is not None:
            ranked = np.full_like(predictions.choices, self.ranked_class)
            predictions = replace(predictions, choices=ranked)
        return predictions.choices, predictions.runners_up()

    def _reasons(self, batch: Batch, predictions: Predictions, failed: Flags) -> Iterator[pa.Array]:
        features = self.pipeline.schema.features
        names = pa.array([feature.name for feature in features if feature.used], pa.string())
        _, parts = self.pipeline.estimator.contributions(batch, *self._contrast(predictions))
        parts = parts[:, [feature.used for feature in features]]
        for largest in np.argsort(-parts, axis=1, kind="stable")[:, : self.reasons].T:
            yield names.take(pa.array(largest, mask=failed))
            yield pa.array(parts[np.arange(len(parts)), largest], mask=failed)


def _ranked_class(form: FileScoring, pipeline: Pipeline) -> int | None:
    if form.top is None:
        return None
    if form.top_class is not None:
        if (position := ClassMatcher(pipeline.classes).find(form.top_class)) is None:
            check_class_names(["top_class"], [as_text(form.top_class)], pipeline.classes)
        return position
    if pipeline.rule.positive is None:
        detail = (
            "`top` ranks the rows by one class, and this model has no positive class. "
            f"Give `top_class`: one of {listed(pipeline.classes)}."
        )
        raise Invalid.at(["top"], "invalid_request", detail)
    return pipeline.rule.positive


def top_rows(
    chunks: Iterable[tuple[pa.Table, Floats | None]], top: int | float, scratch: Scratch
) -> Iterator[pa.Table]:
    """The strongest rows first, from each chunk's result and `strengths`.

    `top` is a count, or a share of the rows that have a prediction. Ties keep the input's order.
    """
    predicted, empty = 0, pa.table({})

    def keyed() -> Iterator[pa.Table]:
        nonlocal predicted, empty
        for result, strengths in chunks:
            assert strengths is not None
            # A struct keeps the result's column names, which are the user's, apart from the keys.
            columns = [*-strengths.T, result[INPUT_ROW], _without_views(result).to_struct_array()]
            table = pa.table(columns, [*_SORT_KEYS, "result"]).filter(result["error"].is_null())
            predicted, empty = predicted + len(table), table.slice(0, 0)
            yield table

    rows = sort_tables(keyed(), _SORT_KEYS, scratch, top if isinstance(top, int) else None)
    # The share is read as it was written: in floating point, 0.07 * 100 exceeds 7.
    count = top if isinstance(top, int) else math.ceil(Fraction(str(top)) * predicted)
    written = 0
    for table in first_rows(rows, count) if predicted else [empty]:
        ranks = np.arange(written + 1, written + len(table) + 1)
        written += len(table)
        names = [RANK, *(field.name for field in table["result"].type)]
        yield pa.table([ranks, *table["result"].flatten()], names)


def _without_views(table: pa.Table) -> pa.Table:
    """Arrow cannot reorder the view types, which a kept Parquet column may have."""
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    fields = [field.with_type(plain.get(field.type, field.type)) for field in table.schema]
    return table.cast(pa.schema(fields))
