"""The `score` job: predicts every row of a table, one chunk at a time."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import IO

import pyarrow as pa
from sqlalchemy import Connection

from app.compute.partitions import Partitions
from app.compute.threads import map_in_threads
from app.core.errors import TooLarge
from app.core.notices import Notice
from app.jobs.job import FileResult, JobResult, JsonResult
from app.jobs.leases import Commit
from app.monitoring.count_store import Slot, add_totals
from app.pipeline.schema import Feature
from app.registry.models import read_state
from app.tables.features import FeatureColumns, check_options
from app.tables.files.results import write_results
from app.tables.files.scan import FileScan, dataset_rows
from app.tables.omitted_keys import OMITTED_KEY
from app.tables.request_data import StoredData
from app.tasks.context import TaskContext
from app.tasks.inputs import open_as_one
from app.tasks.runners import runner_for
from app.tasks.score.chunks import ChunkPredictor, ResultCounts, ScoredChunk
from app.tasks.score.ids import find_ids, lost_id_notices
from app.tasks.score.log import ScoreLog
from app.tasks.score.options import INPUT_ROW, ScoreOptions, top_rows
from app.tasks.score.output import OutputKey, ScoredKeys, hold_if_suspect, write_output
from app.tasks.score.preview import PreviewCollector
from app.tasks.score.times import TimeReader
from app.tasks.score.top_by import AmountReader
from app.tasks.specs import MEDIA_TYPES, FileScoring, ScoreJob
from app.tasks.tables import scoring_table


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
