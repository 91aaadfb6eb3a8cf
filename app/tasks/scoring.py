"""Predicting every row of a table, a piece at a time."""

from collections.abc import Iterator

import pyarrow as pa

from app.jobs.job import File
from app.jobs.leases import Commit
from app.partitions import Partitions
from app.tables.files.formats import open_source
from app.tables.files.precedent import Precedent
from app.tables.files.results import write_results
from app.tables.files.retyping import row_loaders
from app.tables.files.scan import scan
from app.tasks.context import Context
from app.tasks.forms import MEDIA_TYPES, FileScoring
from app.tasks.orders import Score
from app.tasks.placement import runner_for
from app.tasks.tables import table_in
from app.tasks.verdicts import Judge


def score_table(order: Score, context: Context) -> Commit:
    backend, form = context.backend, order.form
    context.progress(0, "loading")
    stored = backend.registry.versions.locate(order.model, str(order.version))
    artifact = backend.registry.artifacts.load(stored)
    pipeline, precedent = artifact.pipeline, Precedent.of(artifact.report.warnings)
    judge = Judge(pipeline, pipeline.rule_with(form.threshold))
    if order.dataset is None:
        results = _of_upload(judge, precedent, form, context)
    else:
        results = _of_dataset(judge, precedent, order.dataset, form, context)
    with backend.blobs.scratch() as file:
        write_results(results, file, form.format)
        context.progress(1, "saving")
        blob = backend.blobs.put(file)
    filename = f"{order.model}-{order.version}-predictions.{form.format}"
    return lambda _: File(blob=blob, media_type=MEDIA_TYPES[form.format], filename=filename)


def _of_upload(
    judge: Judge, precedent: Precedent, form: FileScoring, context: Context
) -> Iterator[pa.Table]:
    precedent.check_options(form.interpretations(), "with the file")
    progress = context.stage("scoring", 0, 1)
    with context.open_input() as file:
        source = open_source(file, form, context.backend.settings)
        keep = judge.kept(form.keep, source.names)
        for rows in scan(source, form, judge.types, keep, progress, precedent):
            yield from map(judge, rows.cut(judge.most_rows))


def _of_dataset(
    judge: Judge, precedent: Precedent, dataset: str, form: FileScoring, context: Context
) -> Iterator[pa.Table]:
    progress = context.stage("scoring", 0, 1)
    contents = context.backend.registry.datasets.contents(dataset)
    precedent.check_dataset(contents.profile)
    table = table_in(contents, context.backend)
    keep = judge.kept(form.keep, [column.name for column in table.columns])
    loaders = row_loaders(table, judge.types, keep, judge.most_rows)
    with runner_for(table, context.backend.settings) as runner:
        for done, result in enumerate(Partitions(loaders, runner).map(judge), 1):
            yield result
            progress(done / len(loaders))
