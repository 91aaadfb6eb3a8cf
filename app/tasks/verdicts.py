"""From a piece of a table to its rows of the result."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from app.errors import Invalid
from app.jobs.job import ErrorCount, ScoringSummary
from app.notices import Notice
from app.pipeline.batch import Batch
from app.pipeline.decision import Rule
from app.pipeline.doubts import Doubt, Expectations
from app.pipeline.model import Pipeline
from app.tables.features import FeatureColumns
from app.tables.files.scan import Rows
from app.values import as_text, listed, quoted

MAX_CELLS = 4_000_000
MAX_WARNINGS_A_ROW = 10
MAX_NOTICES = 50
MAX_ERROR_KINDS = 1_000
ERRORS_SHOWN = 5

_PLACE_OR_CELL = re.compile(r"(?i)\b(?:line|row|has) \d+|: ['\"].* is not", re.DOTALL)

Texts = NDArray[np.object_]


class Scored(NamedTuple):
    result: pa.Table
    hints: list[Notice]
    """The unseen categories that are near a known level."""


@dataclass(frozen=True)
class Judge:
    """A function of `Rows` that pickles, and so can run wherever a partition is."""

    pipeline: Pipeline
    rule: Rule
    features: FeatureColumns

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

    def __call__(self, rows: Rows) -> Scored:
        columns = dict(zip(rows.values.column_names, rows.values.columns, strict=True))
        batch, faults = self.features.read(columns)
        verdict = self.pipeline.predict(batch, self.rule)
        errors = np.array(rows.errors.to_pylist(), object)
        for row, fault in faults.items():
            errors[row] = errors[row] or f"In row {rows.first + row}, {fault}."
        doubts = Expectations.of(self.pipeline.schema).doubts(batch)
        warnings = self._warn(batch, doubts, errors)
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
        names = [*rows.kept.column_names, *self.added]
        return Scored(pa.table([*rows.kept.columns, *added], names), _hints(doubts))

    def _warn(self, batch: Batch, doubts: Sequence[Doubt], errors: Texts) -> Texts:
        """Each row's warnings. A missing value goes to `errors` if the model refuses those."""
        schema = self.pipeline.schema
        warnings, counts = np.full(len(batch), "", object), np.zeros(len(batch), np.int64)
        for doubt in [*self._assumptions(batch), *doubts]:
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

    def _assumptions(self, batch: Batch) -> list[Doubt]:
        """A warning about how a whole column was read goes to each row that has a value there."""
        schema, found = self.pipeline.schema, []
        for warning in self.features.warnings:
            at = schema.names.index(warning.feature or "")
            found.append(Doubt(warning.code, schema.features[at], ~np.isnan(batch.values[:, at])))
        return found


def _hints(doubts: Sequence[Doubt]) -> list[Notice]:
    return [
        Notice(
            code=doubt.code,
            message=f"{quoted(doubt.feature.name)} holds a category that training never met.{hint}",
            feature=doubt.feature.name,
        )
        for doubt in doubts
        if (hint := doubt.hint())
    ]


@dataclass
class ResultCounts:
    """Counts the rows of a result as it is written, for the job's summary."""

    rows: int = 0
    errors: int = 0
    warnings: int = 0
    kinds: Counter[str] = field(default_factory=Counter)
    """The errors, by their text without its line number and cell."""
    examples: dict[str, str] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    hints: dict[str | None, Notice] = field(default_factory=dict)

    def add(self, scored: Scored) -> pa.Table:
        result = scored.result
        self.rows += len(result)
        self.warnings += len(result) - result["warnings"].null_count
        for error in result["error"].drop_null().to_pylist():
            self.errors += 1
            kind = _PLACE_OR_CELL.sub("", error)
            if kind in self.kinds or len(self.kinds) < MAX_ERROR_KINDS:
                self.kinds[kind] += 1
                self.examples.setdefault(kind, error)
        self.hints = {hint.feature: hint for hint in scored.hints} | self.hints
        return result

    def summary(self) -> ScoringSummary:
        return ScoringSummary(
            rows=self.rows,
            errors=self.errors,
            warnings=self.warnings,
            commonest_errors=[
                ErrorCount(message=self.examples[kind], rows=rows)
                for kind, rows in self.kinds.most_common(ERRORS_SHOWN)
            ],
            notices=[*self.notices, *self.hints.values()][:MAX_NOTICES],
        )


def _blame(errors: Texts, rows: NDArray[np.bool_], error: str) -> None:
    """A row keeps its first error."""
    errors[rows & ~errors.astype(bool)] = error
