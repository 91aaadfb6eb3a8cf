"""What a comparison needs to know of a stored version, and of the table that it is put to."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import ColumnType, quoted
from app.evaluation.data_check import DataCheck
from app.evaluation.new_rows import SeenRows
from app.evaluation.pairing import ComparedVersion, Keys
from app.registry.artifact import Artifact
from app.tables.files.formats.header import match_columns
from app.tables.table import Column, Table
from app.training.report import Report


def prepare_version(
    name: str, artifact: Artifact, table: Table, time: Column | None = None
) -> ComparedVersion:
    report, pipeline = artifact.report, artifact.pipeline
    asked = (report.request or report.model_dump(include={"decision"})).get("decision") or {}
    return ComparedVersion(
        name,
        pipeline,
        find_seen_rows(artifact, table, time),
        DataCheck(pipeline, report.metrics, report.rows),
        {field: value for field, value in asked.items() if value is not None},
        _validated_by(report, "group_by"),
    )


def find_seen_rows(artifact: Artifact, table: Table, time: Column | None = None) -> SeenRows:
    """A version knows its datasets by their checksums, which also find a copy.

    `time` is the table's, for a version that has no time column because it saw only one time.
    """
    report, datasets = artifact.report, table.sources.datasets
    trained = {
        report.checksum,
        *(d.checksum for d in (report.data.datasets if report.data else ())),
    }
    ends = pairwise(accumulate((dataset.rows for dataset in datasets), initial=0))
    spans = [range(*span) for d, span in zip(datasets, ends, strict=True) if d.checksum in trained]
    return SeenRows(
        artifact.pipeline.schema,
        artifact.record.fitted_on if artifact.record else None,
        [range(table.rows)] if table.checksum in trained else spans,
        *_find_newest(artifact, table, time),
    )


def find_keys(
    artifacts: Sequence[Artifact],
    table: Table,
    group_by: str | None = None,
    order_by: str | None = None,
) -> tuple[Keys, list[Notice]]:
    """The columns of groups and of times: the request's, or else the newest version's that the
    table has."""
    group = None if group_by is None else _find_column(table, group_by)
    time = None if order_by is None else _find_time(table, order_by)
    for field, name, column in ("group_by", group_by, group), ("order_by", order_by, time):
        if name is not None and column is None:
            raise Invalid.at([field], "unknown_column", _lack(field, name))
    for artifact in reversed(artifacts):
        report = artifact.report
        group = group or _find_column(table, _validated_by(report, "group_by") or report.id_column)
        time = time or _own_time(artifact, table)
    if group or time:
        return Keys(group, time), []
    lacks = [
        _lack(field, name)
        for artifact in artifacts
        for field in ("group_by", "order_by")
        if (name := _validated_by(artifact.report, field))
    ]
    outcome = "The rows count as independent, so the interval may be too narrow."
    return Keys(), [
        Notice(code="independence_assumed", message=f"{x} {outcome}") for x in lacks[-1:]
    ]


def _lack(field: str, name: str) -> str:
    kind = "column" if field == "group_by" else "column of numbers or dates"
    return f"`{field}` is {quoted(name)}, and the data has no such {kind}."


def _validated_by(report: Report, field: str) -> str | None:
    """A table of one time has no folds, and so no metrics. Its request still names the column."""
    if report.metrics is not None:
        return getattr(report.metrics.method, field)  # type: ignore[no-any-return]
    return ((report.request or {}).get("validation") or {}).get(field)


def _find_column(table: Table, name: str | None) -> Column | None:
    at = name and match_columns([name], [column.name for column in table.columns])[name]
    return table.columns[at] if isinstance(at, int) else None


def _find_time(table: Table, name: str | None, kind: ColumnType | None = None) -> Column | None:
    """With a `kind`, the column is read as that type, so that its times compare with training's."""
    column = _find_column(table, name)
    if column and kind:
        return column.model_copy(update={"type": kind})
    return column if column and column.type in ("numeric", "date") else None


def _own_time(artifact: Artifact, table: Table) -> Column | None:
    if time := artifact.pipeline.schema.time:
        return _find_time(table, time.name, time.type)
    return _find_time(table, _validated_by(artifact.report, "order_by"))


def _find_newest(
    artifact: Artifact, table: Table, time: Column | None
) -> tuple[Column | None, float]:
    """A column of times, and the latest of them on which the version was trained."""
    if artifact.record and (own := _own_time(artifact, table)):
        for newest in artifact.record.fitted_on.newest.tolist():
            return own, newest
    for feature in artifact.pipeline.schema.features:
        if time and (feature.name, feature.type) == (time.name, time.type) and feature.bounds:
            return time, feature.bounds[1]
    return None, float("inf")
