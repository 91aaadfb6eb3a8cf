"""One loaded version, and the one path from rows to its answers. Knows no protocol."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson

from app.classifiers.base import Linear
from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats, all_true
from app.config.limits import Limits
from app.config.roles import Role
from app.core.errors import Invalid
from app.core.values import as_text
from app.monitoring.counts import Binner
from app.pipeline.batch import Batch
from app.pipeline.counterfactuals import TRIALS_PER_FEATURE
from app.pipeline.input_warnings import InputBounds, InputWarning
from app.pipeline.model import Pipeline
from app.pipeline.reasons import Reasons
from app.pipeline.rows import RowFormat, RowValidator
from app.pipeline.schema import Feature, Schema
from app.serving.extras import extra_width
from app.serving.memory import overhead_bytes
from app.serving.redaction import redact_schema
from app.serving.scheduling import TimeBudget
from app.serving.schemas import NO_OUTPUTS, Outputs
from app.serving.typed_rows import RowDecoders

PRODUCTS_PER_MICROSECOND = 2_000
DERIVED_TERMS_PER_MICROSECOND = 50
SCORES_PER_MICROSECOND = 20
CELLS_PER_MICROSECOND = 4

MAX_ADMITTED = 16

_TO_FILE = "Send fewer rows at a time, or score them with `predict/file`."


class _Admitted(NamedTuple):
    rows: int
    """The most that have passed every limit. Fewer need no check."""
    microseconds: float
    """For each."""


class Predictor:
    def __init__(
        self,
        model: str,
        version: int,
        pipeline: Pipeline,
        limits: Limits,
        *,
        is_weighted: bool = False,
    ) -> None:
        self.model, self.version, self.pipeline, self._limits = model, version, pipeline, limits
        self._is_weighted, schema = is_weighted, pipeline.schema
        self.rows = RowValidator(schema)
        self.binner = Binner(pipeline)
        self.labels = np.array(pipeline.classes, object)
        self._expectations = InputBounds.of(schema)
        self._name_bytes = _name_bytes(pipeline)
        self._admitted: dict[Outputs, _Admitted] = {}
        self._reasons: dict[bool, Reasons] = {}
        self.decoders = RowDecoders(self.rows)
        self._width = schema.width
        self._microseconds_a_row = _microseconds_a_row(pipeline)
        stored = sum(array.nbytes for array in pipeline.arrays().values())
        self.nbytes = stored + overhead_bytes(pipeline)
        # Whatever is built or imported on first use is then ready before the first request.
        pipeline.predict(self.rows.batch([schema.example()], RowFormat()))
        self.decoders.get(RowFormat(), objects=True)

    def admit(self, rows: int, outputs: Outputs = NO_OUTPUTS) -> float:
        """Refuse a request that is past a limit, before any of its work. Otherwise return its
        `microseconds`."""
        if (known := self._admitted.get(outputs)) is None or rows > known.rows:
            self._check_limits(rows, outputs)
            if len(self._admitted) >= MAX_ADMITTED:
                self._admitted.clear()
            known = self._admitted[outputs] = _Admitted(rows, self.microseconds(1, outputs))
        return rows * known.microseconds

    def _check_limits(self, rows: int, outputs: Outputs) -> None:
        limits = self._limits
        values = rows * (1 + len(self.labels) + self._extra_width(outputs))
        limits.enforce("max_predict_rows", rows, "There are {} rows", _TO_FILE)
        # Rows that omit their keys cost no bytes to send, but as much to fill in as any other.
        cells = rows * self._width
        limits.enforce("max_predict_bytes", cells, "The rows would hold {} values", _TO_FILE)
        limits.enforce("max_answer_values", values, "The answer would hold {} values", _TO_FILE)
        repeats = {"reasons": outputs.reasons, "counterfactual": outputs.changeable}
        size = rows * sum(
            self._name_bytes[x] * repeats.get(x, 1) for x in {"predictions", *outputs.include}
        )
        limits.enforce("max_answer_bytes", size, "The answer's names could take {} bytes", _TO_FILE)
        changeable = rows * outputs.changeable
        limits.enforce(
            "max_changeable_values", changeable, "The rows have {} changeable values", _TO_FILE
        )
        work = (rows + changeable * TRIALS_PER_FEATURE) * self.pipeline.classifier.search_work
        limits.enforce("max_knn_work", work, "The search would compare {} values", _TO_FILE)

    def check_word_limit(self, batch: Batch) -> None:
        """Refuse to list more words than an answer may hold. Only the parsed rows tell how many."""
        words = 0 if batch.words is None else int((batch.words > 0).sum())
        self._limits.enforce(
            "max_answer_values",
            words,
            "The answer would hold {} words",
            "Send fewer rows at a time.",
        )

    def microseconds(self, rows: int, outputs: Outputs = NO_OUTPUTS) -> float:
        """Roughly how long it takes to answer these rows and write the answer."""
        searching = outputs.changeable * TRIALS_PER_FEATURE * (self._microseconds_a_row + 4)
        return rows * (self._microseconds_a_row + self._extra_width(outputs) / 2 + searching)

    def _extra_width(self, outputs: Outputs) -> int:
        return sum(extra_width(self.pipeline, extra, outputs) for extra in outputs.include)

    def validate(self, rows: Sequence[Any], form: RowFormat, budget: TimeBudget) -> Batch:
        """Cell by cell. A new `form` builds its own validator, at the cost of about 20 rows."""
        budget.allow((len(rows) + 20) * self._width / CELLS_PER_MICROSECOND)
        widest = max((len(row) for row in rows if type(row) is dict), default=0)
        if (widest := max(widest, len(form.columns or ()))) > self._width:
            self._limits.enforce("max_columns", widest, "A row has {} values", "Send fewer.")
        return self.rows.batch(rows, form)

    def as_batch(self, numbers: Floats, form: RowFormat) -> Batch | None:
        """Finite numbers need no look at each cell, if they are exactly a numeric model's columns.

        None leaves the decision to `validate`.
        """
        schema = self.rows.schema
        if not schema.all_numeric or numbers.shape[1:] != (self._width,):
            return None
        if schema.markers.numbers and np.isin(numbers, schema.markers.numbers).any():
            return None
        if schema.id_column in schema.names and np.abs(numbers).max() >= 2**53:
            return None  # A long id may have been rounded.
        if form.columns is None:
            return Batch(numbers)
        positions = {name: position for position, name in enumerate(form.columns)}
        if len(form.columns) != self._width or positions.keys() != set(schema.names):
            return None
        return Batch(numbers.take([positions[name] for name in schema.names], axis=1))

    def answer(
        self, batch: Batch, threshold: float | None = None
    ) -> tuple[Predictions, list[InputWarning]]:
        """For rows that were admitted."""
        predictions = self.pipeline.predict(batch, self.pipeline.rule_with(threshold))
        _require_finite(predictions.scores)
        return predictions, self._expectations.warnings(batch)

    def coordinates(self, batch: Batch) -> Floats:
        return _require_finite(np.ascontiguousarray(self.pipeline.estimator.project(batch)))

    def warnings(self, batch: Batch) -> list[InputWarning]:
        return self._expectations.warnings(batch)

    def schema_for(self, role: Role) -> Schema:
        """The schema from which to write anything that a caller with this role will read."""
        return self.pipeline.schema if role >= Role.TRAIN else self._redacted_schema

    @cached_property
    def _redacted_schema(self) -> Schema:
        return redact_schema(self.pipeline, is_weighted=self._is_weighted)

    def proposals_for(self, role: Role) -> Schema:
        """The same for a reason or a counterfactual, whose ranges must lie within the true ones."""
        return self.pipeline.schema if role >= Role.TRAIN else self._narrowed_schema

    @cached_property
    def _narrowed_schema(self) -> Schema:
        return redact_schema(self.pipeline, is_weighted=self._is_weighted, inwards=True)

    def reasons_for(self, role: Role) -> Reasons:
        if (found := self._reasons.get(is_trusted := role >= Role.TRAIN)) is None:
            found = self._reasons[is_trusted] = Reasons.of(self.pipeline, self.proposals_for(role))
        return found


def _microseconds_a_row(pipeline: Pipeline) -> float:
    """What a version keeps for its report or for monitoring costs a prediction nothing. Nor does
    a kernel's whitening, which is folded into its weights."""
    classifier, terms = pipeline.classifier, pipeline.estimator.encoder.derived_work
    read = "encoder.", "classifier.weights" if isinstance(classifier, Linear) else "classifier."
    arrays = (
        array
        for name, array in pipeline.arrays().items()
        if name.startswith(read) and ".rules." not in name and not name.endswith(".whitening")
    )
    weights = sum(array.size for array in arrays)
    scores = len(pipeline.classes) * (1 if pipeline.calibrator is None else 2)
    return (
        max(weights, classifier.search_work) / PRODUCTS_PER_MICROSECOND
        + terms / DERIVED_TERMS_PER_MICROSECOND
        + scores / SCORES_PER_MICROSECOND
    )


def _name_bytes(pipeline: Pipeline) -> Counter[str]:
    """By output, the most bytes that names and identifiers can take in one row's entry. Those
    of reasons and counterfactuals are for one feature."""
    classes = [len(orjson.dumps(as_text(label))) for label in pipeline.classes]
    longest, features = max(classes), len(orjson.dumps(pipeline.schema.names))
    known, entry = pipeline.identifiers, max(map(_longest_entry, pipeline.schema.features))
    identifier = 0 if known is None else int(np.diff(known.offsets).max(initial=0))
    return Counter(
        predictions=longest,
        records=longest + sum(classes),
        neighbors=(longest + identifier) * pipeline.classifier.values_per_row,
        contributions=2 * longest + features,
        sets=sum(classes),
        counterfactual=longest + entry,
        reasons=2 * entry,
    )


def _longest_entry(feature: Feature) -> int:
    level = max(feature.categories or [""], key=len)
    return len(orjson.dumps([feature.name, feature.options.label, feature.options.group, level]))


def _require_finite(results: Floats) -> Floats:
    if not all_true(finite := np.isfinite(results)):
        row = int(finite.all(axis=1).argmin())
        detail = f"Row {row} lies so far from the training data that its scores overflow."
        raise Invalid.at(["rows", row], "invalid_rows", detail)
    return results
