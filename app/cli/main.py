"""The `classifyd` command. Each subcommand imports what it needs when it runs."""

import typer

from app.cli.monitoring import delete_batch, monitor, monitoring, outcomes, predictions
from app.cli.remote import card, delete_version, evaluate, export, models, predict, train
from app.cli.replacing import compare, promote, retrain, rollback
from app.cli.schedule import schedule
from app.cli.service import serve, worker

cli = typer.Typer(
    help="Train, store and serve classifiers over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    *(serve, worker, train, predict, models, evaluate),
    *(monitor, monitoring, outcomes, predictions, delete_batch),
    *(retrain, compare, promote, rollback, delete_version, schedule, export, card),
):
    cli.command()(command)
