"""Adding an exported model as a version."""

from app.jobs.leases import Commit
from app.registry.artifact import read_artifact
from app.tasks.context import TaskContext
from app.tasks.specs import ImportJob


def import_version(spec: ImportJob, context: TaskContext) -> Commit:
    context.progress(0, "checking")
    with context.open_input() as file:
        artifact = read_artifact(file, context.backend.settings)
    return context.publish(spec.model, artifact)
