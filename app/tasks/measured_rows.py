"""The request and the rows of an `evaluate`, `drift` or `compare` job, from wherever they are."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from app.core.errors import validate_json
from app.core.notices import Notice
from app.core.values import Label
from app.evaluation.schemas import ComparisonRequest, EvaluationRequest
from app.monitoring.schemas import DriftRequest
from app.pipeline.schema import Schema
from app.registry.datasets import StoredDataset
from app.tables.request_data import CombinedData, external_data
from app.tables.table import Table
from app.tasks.context import TaskContext
from app.tasks.inputs import open_files
from app.tasks.specs import FileRows, MeasureJob
from app.tasks.tables import UPLOAD, remove_partitions, scoring_table, store_partitions

Request = TypeVar("Request", EvaluationRequest, DriftRequest, ComparisonRequest)


def read_request(
    spec: MeasureJob, context: TaskContext, shape: type[Request], form: type[Request]
) -> Request:
    if spec.form is not None:
        return form.model_validate_json(spec.form)
    with context.open_input() as file:
        return validate_json(shape, file.read())


@contextmanager
def open_rows(
    spec: MeasureJob,
    context: TaskContext,
    request: EvaluationRequest | DriftRequest | ComparisonRequest,
    schemas: Sequence[Schema],
) -> Iterator[tuple[Table, list[Notice]]]:
    """Yield the request's rows, and the warnings from reading its file.

    A file, a query or a location is converted to partitions that last only for the block.
    """
    target: str | None = getattr(request, "target", None)
    label_map: Mapping[str, Label] = getattr(request, "label_map", {})
    open_table = partial(
        scoring_table,
        target=target,
        schemas=schemas,
        backend=context.backend,
        model=spec.model,
        label_map=label_map,
        labelled=isinstance(request, EvaluationRequest),
    )
    source = external_data(request.data)
    if request.data is not None and source is None:
        yield open_table(request.data), []
        return
    form = request if isinstance(request, FileRows) else FileRows()
    used = [feature for schema in schemas for feature in schema.features if feature.used]
    vectors = {feature.name: feature.type for feature in used if feature.type == "vector"}
    options = form.model_copy(update={"types": vectors | form.types})
    with open_files(source, context) as found:
        progress = context.stage("reading", 0, 0)
        profile, parts = store_partitions(found, options, context.backend, progress)
    try:
        data = CombinedData(datasets=[*form.datasets, UPLOAD], log=form.log)
        upload = StoredDataset(profile, [part.key for part in parts])
        read = {None, target, *(each.target for each in schemas), *(each.name for each in used)}
        warnings = [warning for warning in profile.warnings if warning.feature in read]
        yield open_table(data, pending={UPLOAD: upload}), warnings
    finally:
        remove_partitions(parts, context.backend)
