"""The `compare` job: the requests that break and the predictions that change between versions."""

from dataclasses import replace

from app.errors import Invalid, validate_json
from app.evaluation.compare import changed_predictions
from app.evaluation.compatibility import breaking_changes
from app.evaluation.evaluate import evaluate
from app.evaluation.schemas import Comparison, ComparisonRequest
from app.jobs.leases import Commit
from app.notices import Notice
from app.tasks.context import TaskContext
from app.tasks.evaluate import find_target, json_commit, load_version, open_reader
from app.tasks.specs import CompareJob
from app.tasks.tables import scoring_table


def compare_versions(spec: CompareJob, context: TaskContext) -> Commit:
    with context.open_input() as file:
        request = validate_json(ComparisonRequest, file.read())
    (first, old), (second, new) = (
        load_version(spec.model, each, context) for each in request.versions
    )
    pipelines = old.pipeline, new.pipeline
    metrics, changed, warnings = [old.report.metrics, new.report.metrics], None, []
    if request.data is not None:
        schemas = [pipeline.schema for pipeline in pipelines]
        table = scoring_table(request.data, request.target, schemas, context.backend)
        target = find_target(table, request.target, schemas)
        try:
            with open_reader(table, 1 if target is None else 3, context, request.weights) as reader:
                changed = changed_predictions(*pipelines, replace(reader, weights=None))
                if target is not None:
                    metrics = [
                        evaluate(each, each.rule, reader, target, request.label_map)[0]
                        for each in pipelines
                    ]
        except Invalid as error:
            if not breaking_changes(*pipelines):
                raise
            message = f"The data does not suit both versions. {error.detail}"
            warnings.append(Notice(code="data_unsuitable", message=message))
    return json_commit(
        Comparison(
            model=spec.model,
            versions=[first, second],
            breaks=breaking_changes(*pipelines),
            changes=changed,
            metrics=metrics,
            warnings=warnings,
        )
    )
