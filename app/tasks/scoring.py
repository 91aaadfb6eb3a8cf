"""Predicting every row of a table, a piece at a time."""

from collections.abc import Iterator

from app.jobs.job import File
from app.jobs.leases import Commit
from app.partitions import Partitions
from app.pipeline.model import Pipeline
from app.tables.features import FeatureColumns, check_options
from app.tables.files.formats import open_source
from app.tables.files.results import write_results
from app.tables.files.scan import FileScan, dataset_rows
from app.tables.sources import StoredData
from app.tasks.context import Context
from app.tasks.forms import MEDIA_TYPES, FileScoring
from app.tasks.orders import Score
from app.tasks.placement import runner_for
from app.tasks.tables import scoring_table
from app.tasks.verdicts import Judge, ResultCounts, Scored


def score_table(order: Score, context: Context) -> Commit:
    backend, form = context.backend, order.form
    context.progress(0, "loading")
    stored = backend.registry.versions.locate(order.model, str(order.version))
    pipeline, counts = backend.registry.artifacts.load(stored).pipeline, ResultCounts()
    pipeline.rule_with(form.threshold)  # Refused before the table is read.
    score = _score_upload if order.dataset is None else _score_dataset
    with backend.blobs.scratch() as file:
        write_results(map(counts.add, score(pipeline, form, counts, context)), file, form.format)
        context.progress(1, "saving")
        blob = backend.blobs.put(file)
    filename = f"{order.model}-{order.version}-predictions.{form.format}"
    media_type, summary = MEDIA_TYPES[form.format], counts.summary()
    return lambda _: File(blob=blob, media_type=media_type, filename=filename, summary=summary)


def _score_upload(
    pipeline: Pipeline, form: FileScoring, counts: ResultCounts, context: Context
) -> Iterator[Scored]:
    check_options(pipeline.schema, form.interpretations(), "with the file")
    with context.open_input() as file:
        source = open_source(file, form, context.backend.settings)
        scan = FileScan(source, form, pipeline.schema, context.stage("scoring", 0, 1))
        judge = Judge(pipeline, pipeline.rule_with(form.threshold), scan.features)
        for rows in scan.rows(judge.kept(form.keep, source.names), form.types_kept):
            yield from map(judge, rows.cut(judge.most_rows))
        counts.notices += scan.warnings


def _score_dataset(
    pipeline: Pipeline, form: FileScoring, counts: ResultCounts, context: Context
) -> Iterator[Scored]:
    assert form.dataset is not None
    progress, schema = context.stage("scoring", 0, 1), pipeline.schema
    table = scoring_table(StoredData(dataset=form.dataset), None, [schema], context.backend)
    features = FeatureColumns.match(schema, table.columns)
    counts.notices += features.warnings
    judge = Judge(pipeline, pipeline.rule_with(form.threshold), features)
    keep = judge.kept(form.keep, [column.name for column in table.columns])
    loaders = dataset_rows(table, features, keep, form.types_kept, judge.most_rows)
    with runner_for(table, context.backend.settings) as runner:
        for done, result in enumerate(Partitions(loaders, runner).map(judge), 1):
            yield result
            progress(done / len(loaders))
