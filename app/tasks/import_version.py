"""Adding an exported model as a version."""

from dataclasses import replace

from app.jobs.leases import Commit
from app.registry.artifact import read_artifact
from app.tasks.context import TaskContext
from app.tasks.specs import ImportJob


def import_version(spec: ImportJob, context: TaskContext) -> Commit:
    context.progress(0, "checking")
    with context.open_input() as file:
        artifact = read_artifact(file, context.backend.settings)
    # Version numbers belong to the model that it was exported from.
    origin = {"parent": None, "promotion": None}
    people = {"created_by": context.lease.actor, "earlier_authors": artifact.report.authors}
    report = artifact.report.model_copy(update=origin | people)
    return context.publish(spec.model, replace(artifact, report=report), imported=True)
