"""Training a version."""

from app.jobs.leases import Commit
from app.limits import Limits
from app.registry.artifact import Artifact
from app.tables.inline import inline_table
from app.tables.table import Table
from app.tasks.context import Context
from app.tasks.orders import Train, parse_training
from app.training.request import TrainingSpec
from app.training.train import train


def train_version(order: Train, context: Context) -> Commit:
    limits = context.backend.settings
    context.progress(0, "reading")
    with context.open_input() as file:
        table, spec = _read(file.read(), limits)
    pipeline, report = train(table, spec, limits, context.progress)
    return context.publish(order.model, Artifact(pipeline, report))


def _read(body: bytes, limits: Limits) -> tuple[Table, TrainingSpec]:
    """The spec leaves the parsed rows behind, so that their memory is free for the fit."""
    request, data = parse_training(body)
    given = {name: getattr(request, name) for name in request.model_fields_set - {"data"}}
    return inline_table(data, request.types, limits), TrainingSpec.model_construct(**given)
