"""What a scored table can have besides its predictions: a ranking, explanations and the version."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np
import orjson
import pyarrow as pa

from app.classifiers.base import check_class_names
from app.classifiers.predictions import Predictions
from app.compute.arrays import Flags, Floats
from app.core.errors import Invalid
from app.core.values import as_text, listed
from app.pipeline.batch import Batch
from app.pipeline.cells import ClassMatcher
from app.pipeline.counterfactuals import Counterfactuals, Found
from app.pipeline.model import Pipeline
from app.pipeline.postprocessing import DecisionRule
from app.pipeline.reasons import Reasons, contrast, reason_columns
from app.registry.artifact import Artifact
from app.serving.redaction import redact_schema
from app.tables.files.sorting import Scratch, first_rows, sort_tables
from app.tasks.specs import FileScoring, ScoreJob

RANK, INPUT_ROW = "rank", "input_row"
_SORT_KEYS = ("probability", "margin", INPUT_ROW)


@dataclass(frozen=True)
class ScoreOptions:
    pipeline: Pipeline
    version: int | None = None
    """To be written in every row."""
    ranked_class: int | None = None
    reasons: Reasons | None = None
    n_reasons: int = 0
    counterfactuals: Counterfactuals | None = None

    @classmethod
    def of(cls, spec: ScoreJob, artifact: Artifact) -> Self:
        """Raises `Invalid` if the model cannot give what the form asks for."""
        form, pipeline, shown = spec.form, artifact.pipeline, artifact.pipeline.schema
        if spec.is_redacted:
            shown = redact_schema(pipeline, is_weighted=artifact.report.is_weighted, inwards=True)
        ranked = _ranked_class(form, pipeline)
        reasons = Reasons.of(pipeline, shown, ranked) if form.reasons else None
        return cls(
            pipeline,
            spec.version if form.add_version else None,
            ranked,
            reasons,
            min(form.reasons or 0, len(reasons.groups)) if reasons else 0,
            Counterfactuals.of(pipeline, shown, form.changeable) if form.changeable else None,
        )

    @property
    def names(self) -> list[str]:
        """The names of `columns`."""
        names = [name for rank in range(self.n_reasons) for name in reason_columns(rank + 1)]
        if self.counterfactuals:
            names += ["counterfactual", "counterfactual_prediction", "counterfactual_probability"]
        return names if self.version is None else [*names, "version"]

    def columns(
        self, batch: Batch, predictions: Predictions, rule: DecisionRule, failed: Flags
    ) -> Iterator[pa.Array]:
        if self.reasons:
            yield from _tabulate_reasons(self.reasons, self.n_reasons, batch, predictions, failed)
        if self.counterfactuals:
            found = iter(self.counterfactuals.find(batch[~failed], predictions[~failed], rule))
            yield from self._tabulate_changes([None if bad else next(found) for bad in failed])
        if self.version is not None:
            yield pa.repeat(self.version, len(batch))

    def _tabulate_changes(self, found: list[Found | None]) -> Iterator[pa.Array]:
        changes = [each and orjson.dumps(each.changes).decode() for each in found]
        yield pa.array(changes, pa.string())
        labels = pa.array(self.pipeline.classes).type
        yield pa.array([each and each.prediction for each in found], labels)
        yield pa.array([each and each.probability for each in found], pa.float64())

    def strengths(self, predictions: Predictions) -> Floats | None:
        """For each row, the ranked class's probability and its margin over the best other class.

        The margin decides between probabilities that round to 1, and where there are none.
        """
        if self.ranked_class is None:
            return None
        (chosen, rivals), rows = (
            contrast(predictions, self.ranked_class),
            np.arange(len(predictions.choices)),
        )
        with np.errstate(all="ignore"):
            margins = predictions.scores[rows, chosen] - predictions.scores[rows, rivals]
        if predictions.probabilities is None:
            return np.column_stack([margins, margins])
        return np.column_stack([predictions.probabilities[rows, chosen], margins])


def _tabulate_reasons(
    reasons: Reasons, count: int, batch: Batch, predictions: Predictions, failed: Flags
) -> Iterator[pa.Array]:
    _, names, texts = map(pa.array, zip(*reasons.phrases, strict=True))
    ranking = reasons.rank(batch, predictions, count)
    for phrases, contributions in zip(ranking.phrases.T, ranking.contributions.T, strict=True):
        indices = pa.array(phrases, mask=(is_empty := failed | (phrases < 0)))
        yield from (
            names.take(indices),
            pa.array(contributions, mask=is_empty),
            texts.take(indices),
        )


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
