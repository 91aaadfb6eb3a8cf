"""The `drift` job: what the monitor would say if a version had served these rows."""

from functools import partial, reduce
from operator import add

from app.core.errors import Invalid
from app.evaluation.evaluate import batch_slices
from app.jobs.leases import Commit
from app.monitoring.counts import Binner, Counts
from app.monitoring.schemas import DriftReport, DriftRequest
from app.monitoring.summary import Summarizer
from app.pipeline.model import Pipeline
from app.tables.features import FeatureColumns
from app.tables.reader import Chunk
from app.tasks.context import TaskContext
from app.tasks.evaluate import json_commit, load_version, open_reader
from app.tasks.measured_rows import open_rows, read_request
from app.tasks.specs import DriftJob, FileDrift


def measure_drift(spec: DriftJob, context: TaskContext) -> Commit:
    request = read_request(spec, context, DriftRequest, FileDrift)
    _, artifact = load_version(spec.model, spec.version, context)
    pipeline = artifact.pipeline
    with open_rows(spec, context, request, [pipeline.schema]) as (table, warnings):
        if not table.rows:
            raise Invalid.at(["data"], "too_few_rows", "The data has no rows.")
        features = FeatureColumns.match(pipeline.schema, table.columns)
        with open_reader(table, 1, context) as reader:
            counts = reader.read(None, features.names).map_reduce(
                partial(_count, pipeline, features)
            )
    ignore = context.backend.registry.models.state(spec.model).monitoring.ignore
    summary = Summarizer(artifact, ignore).summarize(counts)
    warnings = [*features.warnings, *warnings]
    return json_commit(
        DriftReport(**dict(summary), model=spec.model, version=spec.version, warnings=warnings)
    )


def _count(pipeline: Pipeline, features: FeatureColumns, chunk: Chunk) -> Counts:
    if not len(chunk.rows):
        return Counts.empty(pipeline)
    whole, binner = features.batch(chunk.columns), Binner(pipeline)
    batches = (whole[rows] for rows in batch_slices(pipeline, whole))
    return reduce(
        add,
        (binner.count([each.values], pipeline.predict(each).mask_overflow()) for each in batches),
    )
