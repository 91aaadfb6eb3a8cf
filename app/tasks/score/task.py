"""The `score` job: predicts every row of a table, one chunk at a time."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import Connection

from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats, Ints
from app.compute.partitions import Partitions
from app.compute.threads import map_in_threads
from app.core.errors import Invalid, TooLarge
from app.core.notices import Notice
from app.core.values import as_text, listed, quoted
from app.evaluation.data_check import BadCells, DataCheck
from app.jobs.job import ErrorCount, FileResult, JobResult, JsonResult, ScoringSummary
from app.jobs.leases import Commit
from app.monitoring.count_store import Slot, Totals, add_totals, split_by_slot
from app.monitoring.counts import Binner
from app.monitoring.log.store import SECOND, LogRow, now
from app.pipeline.batch import Batch
from app.pipeline.input_warnings import InputBounds, InputWarning
from app.pipeline.model import Pipeline
from app.pipeline.postprocessing import DecisionRule
from app.pipeline.schema import Feature
from app.registry.models import read_state
from app.tables.features import FeatureColumns, check_options
from app.tables.files.results import write_results
from app.tables.files.scan import FileScan, ScannedRows, dataset_rows
from app.tables.omitted_keys import OMITTED_KEY
from app.tables.request_data import StoredData
from app.tasks.context import TaskContext
from app.tasks.inputs import open_as_one
from app.tasks.runners import runner_for
from app.tasks.score.ids import find_ids, lost_id_notices
from app.tasks.score.log import RowEncoder, ScoreLog
from app.tasks.score.options import INPUT_ROW, RANK, ScoreOptions, top_rows
from app.tasks.score.output import OutputKey, ScoredKeys, hold_if_suspect, write_output
from app.tasks.score.preview import PreviewCollector
from app.tasks.score.times import NO_TIME, TimeReader
from app.tasks.score.top_by import AmountReader
from app.tasks.specs import MEDIA_TYPES, FileScoring, ScoreJob
from app.tasks.tables import scoring_table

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


def score_table(spec: ScoreJob, context: TaskContext) -> Commit:
    if spec.form.output is not None:
        as_typed = spec.form.model_copy(update={"format": "parquet", "keep_types": True})
        spec = spec.model_copy(update={"form": as_typed})
    if spec.form.top_by is not None and spec.form.top is None:
        spec = spec.model_copy(update={"form": spec.form.model_copy(update={"top": 1.0})})
    backend, form = context.backend, spec.form
    context.progress(0, "loading")
    stored = backend.registry.versions.locate(spec.model, str(spec.version))
    artifact = backend.registry.artifacts.load(stored)
    pipeline, counts = artifact.pipeline, ResultCounts()
    pipeline.rule_with(form.threshold)  # Refused before the table is read.
    options = ScoreOptions.of(spec, artifact)
    score = _score_upload if spec.dataset is None else _score_dataset
    head = PreviewCollector()
    with (
        backend.blobs.draft() as file,
        backend.blobs.scratch() as logged,
        backend.blobs.scratch() as key_file,
        closing(ScoredKeys(key_file)) as keys,
    ):
        log = ScoreLog(spec, pipeline, context, logged)

        def add_chunk(scored: ScoredChunk) -> pa.Table:
            log.add(scored.logged)
            if form.top and counts.key:
                keys.add(scored.result, counts.key)
            return counts.add(scored)

        chunks = score(options, spec, counts, log, context)
        results: Iterator[pa.Table] = map(add_chunk, chunks)
        if form.top:
            ranked = ((add_chunk(chunk), chunk.strengths) for chunk in chunks)
            results = top_rows(ranked, form.top, backend.blobs.scratch)
        if context.lease.actor is not None:
            results = _within_quota(results, file, backend.settings.max_key_bytes)
        write_results(head.watch(results), file, form.format)
        summary = counts.summary(pipeline)
        if form.output or spec.is_scheduled:
            hold_if_suspect(summary.checks, form)
        if form.output and counts.key:
            written = write_output(form.output, file, counts.key, keys, context)
            summary = summary.model_copy(update={"output": written})
            result: JobResult = JsonResult(text=summary.model_dump_json(), summary=summary)
        else:
            context.progress(1, "saving")
            result = FileResult(
                blob=backend.blobs.put(file),
                media_type=MEDIA_TYPES[form.format],
                filename=f"{spec.model}-{spec.version}-predictions.{form.format}",
                summary=summary,
                preview=head.preview(),
            )
        log.write()

    def commit(connection: Connection) -> JobResult:
        if counts.totals and read_state(connection, spec.model).monitoring.counts:
            key, job = (spec.model, spec.version), context.lease.job_id
            add_totals(connection, {Slot(*key, *at, job): x for at, x in counts.totals.items()})
        return result

    return commit


def _within_quota(results: Iterator[pa.Table], file: IO[bytes], quota: int) -> Iterator[pa.Table]:
    """A small compressed upload can have a result of any size, so it is watched as it grows."""
    for result in results:
        if file.tell() >= quota:
            raise TooLarge(
                "quota_exceeded",
                f"The result alone passes this key's quota of {quota:,} bytes "
                "(CLASSIFYD_MAX_KEY_BYTES). Score fewer rows at a time, or raise the quota.",
            )
        yield result


def _prepare(
    options: ScoreOptions,
    form: FileScoring,
    features: FeatureColumns,
    times: TimeReader,
    amounts: AmountReader | None,
    names: Sequence[str],
    has_gaps: bool,
    log: ScoreLog,
) -> tuple[ChunkPredictor, list[str]]:
    """The predictor, and the columns that it needs besides the features."""
    pipeline = options.pipeline
    predictor = ChunkPredictor(
        pipeline, pipeline.rule_with(form.threshold), features, options, times, amounts=amounts
    )
    ids = find_ids(pipeline.schema, names, form.id_column)
    keep = predictor.columns_to_keep(form.keep or (), names, ids if _keeps_ids(form) else ())
    if form.output is not None:
        key = OutputKey.of(form, pipeline.schema, names, times)
        predictor, taken = replace(predictor, key=key), {name.casefold() for name in key.names}
        predictor.columns_to_keep(key.names, names)  # It refuses the result's own names.
        keep = [
            *(x for x in key.names if x in names),
            *(x for x in keep if x.casefold() not in taken),
        ]
    # Where empty rows are left out, a row's place in the result no longer says which one it is.
    has_id = form.output or not {*ids, INPUT_ROW}.isdisjoint(keep)
    predictor = replace(predictor, is_numbered=bool(form.top) or (has_gaps and not has_id))
    if (encoder := log.encoder(keep, names)) is None:
        return predictor, keep
    return replace(predictor, encoder=encoder), encoder.needs


def _keeps_ids(form: FileScoring) -> bool:
    return form.keep is None or form.keep_ids


def _extra_columns(times: TimeReader, amounts: AmountReader | None) -> list[Feature]:
    """Those that are read whether or not they are features."""
    return list(filter(None, [times.column, amounts.column if amounts else None]))


def _id_notices(
    predictor: ChunkPredictor, form: FileScoring, names: Sequence[str]
) -> Iterator[Notice]:
    """What someone must know in order to join the result to their table."""
    if predictor.is_numbered and not form.top:
        message = (
            f"The file's empty rows were left out, so `{INPUT_ROW}` gives each row's position."
        )
        yield Notice(code="empty_rows", message=message)
    if _keeps_ids(form) and not (form.keep or form.output):
        yield from lost_id_notices(predictor.pipeline.schema, names, form.id_column)


def _score_upload(
    options: ScoreOptions, spec: ScoreJob, counts: ResultCounts, log: ScoreLog, context: TaskContext
) -> Iterator[ScoredChunk]:
    form, pipeline = spec.form, options.pipeline
    check_options(pipeline.schema, form.interpretations(), "with the file")
    vectors = {f.name: f.type for f in pipeline.schema.features if f.length}
    reading = form.model_copy(update={"types": form.types | vectors})
    with open_as_one(form.data, reading, context) as source:
        times = TimeReader.of(form, pipeline.schema, source.names)
        amounts = AmountReader.of(form.top_by, pipeline, source.names)
        progress, extra = context.stage("scoring", 0, 1), _extra_columns(times, amounts)
        scan = FileScan(source, form, pipeline.schema, progress, extra, form.types_kept)
        predictor, keep = _prepare(
            options, form, scan.features, times, amounts, source.names, scan.has_gaps, log
        )
        counts.key = predictor.key
        chunks = (chunk for rows in scan.rows(keep) for chunk in rows.cut(predictor.max_rows))
        yield from map_in_threads(predictor, chunks)
        counts.notices += [*scan.warnings, *_id_notices(predictor, form, source.names)]


def _score_dataset(
    options: ScoreOptions, spec: ScoreJob, counts: ResultCounts, log: ScoreLog, context: TaskContext
) -> Iterator[ScoredChunk]:
    form, pipeline = spec.form, options.pipeline
    assert form.dataset is not None
    progress, schema = context.stage("scoring", 0, 1), pipeline.schema
    table = scoring_table(
        StoredData(dataset=form.dataset), None, [schema], context.backend, spec.model
    )
    features = FeatureColumns.match(schema, table.columns)
    names = [column.name for column in table.columns]
    times = TimeReader.of(form, schema, names)
    amounts = AmountReader.of(form.top_by, pipeline, names)
    predictor, keep = _prepare(
        options, form, features, times, amounts, names, table.has_input_rows, log
    )
    counts.key = predictor.key
    counts.notices += [warning for warning in table.warnings if warning.code == OMITTED_KEY]
    counts.notices += [*features.warnings, *_id_notices(predictor, form, names)]
    extra = [column.name for column in _extra_columns(times, amounts)]
    read = list(dict.fromkeys([*features.names, *extra]))
    loaders = dataset_rows(table, read, keep, form.types_kept, predictor.max_rows)
    with runner_for(table, context.backend.settings) as runner:
        for done, result in enumerate(Partitions(loaders, runner).map(predictor), 1):
            yield result
            progress(done / len(loaders))
