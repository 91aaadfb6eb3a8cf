"""Adding an exported model as a version."""

from app.jobs.leases import Commit
from app.registry.artifact import read_artifact
from app.tasks.context import Context
from app.tasks.orders import Import


def import_version(order: Import, context: Context) -> Commit:
    context.progress(0, "checking")
    with context.open_input() as file:
        artifact = read_artifact(file, context.backend.settings)
    return context.publish(order.model, artifact)
