"""Predicting one chunk of a scored table, and counting the chunks' results."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats, Ints
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import as_text, listed, quoted
from app.evaluation.data_check import BadCells, DataCheck
from app.jobs.job import ErrorCount, ScoringSummary
from app.monitoring.count_store import Totals, split_by_slot
from app.monitoring.counts import Binner
from app.monitoring.log.store import SECOND, LogRow, now
from app.pipeline.batch import Batch
from app.pipeline.input_warnings import InputBounds, InputWarning
from app.pipeline.model import Pipeline
from app.pipeline.postprocessing import DecisionRule
from app.tables.features import FeatureColumns
from app.tables.files.scan import ScannedRows
from app.tasks.score.log import RowEncoder
from app.tasks.score.options import INPUT_ROW, RANK, ScoreOptions
from app.tasks.score.output import OutputKey
from app.tasks.score.times import NO_TIME, TimeReader
from app.tasks.score.top_by import AmountReader

MAX_CELLS = 4_000_000
MAX_WARNINGS_PER_ROW = 10
MAX_NOTICES = 50
MAX_ERROR_KINDS = 1_000
ERRORS_SHOWN = 5

_PLACE_OR_CELL = re.compile(r"(?i)\b(?:line|row|has) \d+|: ['\"].* is not", re.DOTALL)


class ScoredChunk(NamedTuple):
    result: pa.Table
    hints: list[Notice]
    """The unseen categories that are near a known level."""
    totals: dict[tuple[int, int], Totals]
    """Of the rows that were predicted, by the monitor's slot."""
    bad_cells: BadCells
    logged: Sequence[LogRow]
    strengths: Floats | None
    """What the rows are ranked by, if they are."""


@dataclass(frozen=True)
class ChunkPredictor:
    """A function of `ScannedRows` that pickles, and so can run wherever a partition is."""

    pipeline: Pipeline
    rule: DecisionRule
    features: FeatureColumns
    options: ScoreOptions
    times: TimeReader = field(default_factory=TimeReader)
    encoder: RowEncoder | None = None
    """None unless the log is on."""
    is_numbered: bool = False
    """Whether the result starts with each row's position in the input."""
    key: OutputKey | None = None
    """None unless the result goes to a database."""
    amounts: AmountReader | None = None
    """None without `top_by`."""

    @cached_property
    def _check(self) -> DataCheck:
        return DataCheck(self.pipeline)

    @property
    def max_rows(self) -> int:
        """How many rows to predict at once."""
        return max(1, MAX_CELLS // (len(self.pipeline.classes) + len(self.pipeline.schema.names)))

    @property
    def result_columns(self) -> list[str]:
        """The result's own columns."""
        classes = self.pipeline.classes if self.pipeline.probabilistic else []
        probabilities = [f"probability_{as_text(label)}" for label in classes]
        expected = [self.amounts.result_column] if self.amounts else []
        return ["prediction", *probabilities, *expected, *self.options.names, "warnings", "error"]

    def columns_to_keep(
        self, asked: Sequence[str], present: Sequence[str], ids: Sequence[str] = ()
    ) -> list[str]:
        """The columns to copy: the model's id and any of `ids` that can be, then those asked."""
        own = {
            *self.result_columns,
            *(() if self.options.ranked_class is None else (RANK, INPUT_ROW)),
        }
        schema, usable = self.pipeline.schema, {name.casefold() for name in present} - own
        usual = [*filter(None, [schema.id_column]), *ids]
        usable -= {name.casefold() for name in asked}
        if taken := sorted(set(asked) & own):
            detail = f"`keep` names {listed(taken)}, which the result has itself. Leave it out."
            raise Invalid.at(["keep"], "invalid_request", detail)
        return list(dict.fromkeys([*(x for x in usual if x.casefold() in usable), *asked]))

    def __call__(self, rows: ScannedRows) -> ScoredChunk:
        columns = dict(zip(rows.values.column_names, rows.values.columns, strict=True))
        batch, faults = self.features.read(columns)
        predictions = self.pipeline.predict(batch, self.rule)
        errors = dict(rows.errors)
        times, bad_times = self.times(rows.values)
        strengths, expected = self.options.strengths(predictions), []
        if self.amounts is not None and strengths is not None:
            amounts, bad_amounts = self.amounts(rows.values)
            strengths[:, 0] *= amounts
            expected, faults = [strengths[:, 0]], bad_amounts | faults
        for row, fault in (bad_times | faults).items():
            errors.setdefault(row, f"In row {rows.positions[row]}, {fault}.")
        input_warnings = InputBounds.of(self.pipeline.schema).warnings(batch)
        warnings = self._warn(batch, input_warnings, errors)
        overflow = "The row lies so far from the training data that its scores overflow."
        if not np.isfinite(predictions.scores).all():
            _set_error(errors, ~np.isfinite(np.abs(predictions.scores).max(axis=1)), overflow)
        failed = np.isin(np.arange(len(rows)), list(errors))
        probabilities = (
            [] if predictions.probabilities is None else list(predictions.probabilities.T)
        )
        added = [
            pa.array(self.pipeline.classes).take(pa.array(predictions.choices, mask=failed)),
            *(pa.array(column, mask=failed) for column in [*probabilities, *expected]),
            *self.options.columns(batch, predictions, self.rule, failed),
            pc.if_else(failed, None, warnings),
            _scatter(list(errors.values()), list(errors), len(rows)),
        ]
        kept, logged = rows.kept, list[LogRow]()
        if self.encoder is not None:
            kept, logged = self.encoder(rows, self.features, batch, predictions, times, ~failed)
        shown = {INPUT_ROW: pa.array(rows.positions)} if self.is_numbered else {}
        shown |= zip(kept.column_names, kept.columns, strict=True)
        if rows.typed:
            shown |= {name: rows.typed[name] for name in rows.typed.column_names if name in shown}
        if self.key is not None:
            shown = self.key.fill(shown, times)
        bad_cells = self._check.count_cells(batch)
        if failed.any():
            batch, predictions, times = batch[~failed], predictions[~failed], times[~failed]
        return ScoredChunk(
            pa.table([*shown.values(), *added], [*shown, *self.result_columns]),
            _hints(input_warnings),
            self._count(batch, predictions, times),
            bad_cells,
            logged,
            strengths,
        )

    def _count(
        self, batch: Batch, predictions: Predictions, times: Ints
    ) -> dict[tuple[int, int], Totals]:
        binner, served_at = Binner(self.pipeline), now()
        slots = split_by_slot(np.where(times == NO_TIME, served_at, times), served_at / SECOND)
        if not slots:
            return {}
        order = np.concatenate([*slots.values()]) if len(slots) > 1 else slice(None)
        sizes = np.array([len(rows) for rows in slots.values()])
        counts = binner.count_runs([batch.values[order]], predictions[order], sizes)
        return {
            slot: Totals.of(found, served_at / SECOND)
            for slot, found in zip(slots, counts, strict=True)
        }

    def _warn(
        self, batch: Batch, input_warnings: Sequence[InputWarning], errors: dict[int, str]
    ) -> pa.Array:
        """Each row's warnings. A value that the model refuses goes to `errors`."""
        # Rows with the same warnings share a text, so each text is joined once.
        texts: list[tuple[str, ...]] = [()]
        codes = np.zeros(len(batch), np.intp)
        for warning in [*self._assumptions(batch), *input_warnings]:
            name = warning.feature.name
            if warning.is_refused(self.pipeline.schema):
                fault = "has no value, and this model needs one"
                if warning.code != "imputed":
                    fault = "holds a category that training never met, which this model refuses"
                _set_error(errors, warning.rows, f"{quoted(name)} {fault}.")
            earlier, positions = np.unique(codes[warning.rows], return_inverse=True)
            codes[warning.rows] = len(texts) + positions
            texts += [_with_warning(texts[at], f"{warning.code}: {name}") for at in earlier]
        return pa.array(["; ".join(each) or None for each in texts], pa.string()).take(codes)

    def _assumptions(self, batch: Batch) -> list[InputWarning]:
        """A warning about how a whole column was read goes to each row that has a value there."""
        schema, found = self.pipeline.schema, []
        for warning in self.features.warnings:
            at = schema.names.index(warning.feature or "")
            found.append(
                InputWarning(warning.code, schema.features[at], ~np.isnan(batch.values[:, at]))
            )
        return found


def _with_warning(warnings: tuple[str, ...], added: str) -> tuple[str, ...]:
    if len(warnings) < MAX_WARNINGS_PER_ROW:
        return *warnings, added
    return *warnings[:MAX_WARNINGS_PER_ROW], "and more"


def _scatter(texts: Sequence[str], rows: Sequence[int], length: int) -> pa.Array:
    """A column with each text in its row, and null in the others."""
    return pc.scatter(
        pa.array(texts, pa.string()), pa.array(rows, pa.int64()), max_index=length - 1
    )


def _hints(input_warnings: Sequence[InputWarning]) -> list[Notice]:
    return [
        Notice(
            code=warning.code,
            message=f"{quoted(warning.feature.name)} holds a category that training never "
            f"met.{hint}",
            feature=warning.feature.name,
        )
        for warning in input_warnings
        if (hint := warning.hint())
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
    totals: defaultdict[tuple[int, int], Totals] = field(
        default_factory=lambda: defaultdict(Totals)
    )
    bad_cells: BadCells | None = None
    key: OutputKey | None = None

    def add(self, scored: ScoredChunk) -> pa.Table:
        result = scored.result
        self.rows += len(result)
        for slot, totals in scored.totals.items():
            self.totals[slot] += totals
        self.bad_cells = scored.bad_cells + self.bad_cells if self.bad_cells else scored.bad_cells
        self.warnings += len(result) - result["warnings"].null_count
        for error in result["error"].drop_null().to_pylist():
            self.errors += 1
            kind = _PLACE_OR_CELL.sub("", error)
            if kind in self.kinds or len(self.kinds) < MAX_ERROR_KINDS:
                self.kinds[kind] += 1
                self.examples.setdefault(kind, error)
        self.hints = {hint.feature: hint for hint in scored.hints} | self.hints
        return result

    def summary(self, pipeline: Pipeline) -> ScoringSummary:
        return ScoringSummary(
            rows=self.rows,
            errors=self.errors,
            warnings=self.warnings,
            commonest_errors=[
                ErrorCount(message=self.examples[kind], rows=rows)
                for kind, rows in self.kinds.most_common(ERRORS_SHOWN)
            ],
            notices=[*self.notices, *self.hints.values()][:MAX_NOTICES],
            checks=DataCheck(pipeline).check_cells(self.bad_cells) if self.bad_cells else [],
        )


def _set_error(errors: dict[int, str], rows: NDArray[np.bool_], error: str) -> None:
    """A row keeps its first error."""
    for row in np.flatnonzero(rows).tolist():
        errors.setdefault(row, error)
