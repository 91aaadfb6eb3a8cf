"""From a piece of a table to its rows of the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from app.errors import Invalid
from app.pipeline.batch import Batch
from app.pipeline.decision import Rule
from app.pipeline.doubts import Expectations
from app.pipeline.model import Pipeline
from app.tables.files.levels import respelled
from app.tables.files.scan import Rows
from app.training.pieces import Piece
from app.values import ColumnType, as_text, listed, quoted

MAX_CELLS = 4_000_000
MAX_WARNINGS_A_ROW = 10

Texts = NDArray[np.object_]


@dataclass(frozen=True)
class Judge:
    """A function of `Rows` that pickles, and so can run wherever a partition is."""

    pipeline: Pipeline
    rule: Rule

    @property
    def types(self) -> dict[str, ColumnType]:
        """The columns that the model reads."""
        return {f.name: f.type for f in self.pipeline.schema.features if f.used}

    @property
    def most_rows(self) -> int:
        """How many rows to judge at once."""
        return max(1, MAX_CELLS // (len(self.pipeline.classes) + len(self.pipeline.schema.names)))

    @property
    def added(self) -> list[str]:
        """The result's own columns."""
        classes = self.pipeline.classes if self.pipeline.probabilistic else []
        return ["prediction", *(f"probability_{as_text(c)}" for c in classes), "warnings", "error"]

    def kept(self, asked: Sequence[str] | None, present: Sequence[str]) -> list[str]:
        """The columns to copy: those asked for, or else the identifiers that are present."""
        if asked is None:
            features = self.pipeline.schema.features
            usable = {name.casefold() for name in present} - set(self.added)
            identifiers = [f.name for f in features if f.unused_because == "identifier"]
            return [name for name in identifiers if name.casefold() in usable]
        if taken := sorted(set(asked) & set(self.added)):
            detail = f"`keep` names {listed(taken)}, which the result has itself. Leave it out."
            raise Invalid.at(["keep"], "invalid_request", detail)
        return list(dict.fromkeys(asked))

    def __call__(self, rows: Rows) -> pa.Table:
        columns = dict(zip(rows.values.column_names, rows.values.columns, strict=True))
        schema = self.pipeline.schema
        for feature in schema.features:
            if feature.used and feature.type == "categorical":
                known = [*(feature.categories or ()), *schema.pooled.get(feature.name, ())]
                columns[feature.name] = respelled(columns[feature.name], known)
        positions = np.arange(len(rows.errors))
        batch = Piece(columns, positions, [], positions).batch(schema)
        verdict = self.pipeline.predict(batch, self.rule)
        errors = np.array(rows.errors.to_pylist(), object)
        warnings = self._warn(batch, errors)
        overflow = "The row lies so far from the training data that its scores overflow."
        _blame(errors, ~np.isfinite(np.abs(verdict.scores).max(axis=1)), overflow)
        failed = errors.astype(bool)
        probabilities = [] if verdict.probabilities is None else list(verdict.probabilities.T)
        added = [
            pa.array(self.pipeline.classes).take(pa.array(verdict.choices, mask=failed)),
            *(pa.array(column, mask=failed) for column in probabilities),
            pa.array(warnings, pa.string(), mask=failed | (warnings == "")),
            pa.array(errors, pa.string()),
        ]
        return pa.table([*rows.kept.columns, *added], [*rows.kept.column_names, *self.added])

    def _warn(self, batch: Batch, errors: Texts) -> Texts:
        """Each row's warnings. A missing value goes to `errors` if the model refuses those."""
        schema = self.pipeline.schema
        warnings, counts = np.full(len(batch), "", object), np.zeros(len(batch), np.int64)
        for doubt in Expectations.of(schema).doubts(batch):
            name = doubt.feature.name
            if doubt.code == "imputed" and schema.refuses_missing:
                _blame(
                    errors, doubt.rows, f"{quoted(name)} has no value, and this model needs one."
                )
            counts += doubt.rows
            warnings[doubt.rows & (counts > 1) & (counts <= MAX_WARNINGS_A_ROW)] += "; "
            warnings[doubt.rows & (counts <= MAX_WARNINGS_A_ROW)] += f"{doubt.code}: {name}"
        warnings[counts > MAX_WARNINGS_A_ROW] += "; and more"
        return warnings


def _blame(errors: Texts, rows: NDArray[np.bool_], error: str) -> None:
    """A row keeps its first error."""
    errors[rows & ~errors.astype(bool)] = error
