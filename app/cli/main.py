"""The `classifyd` command. Each subcommand imports what it needs when it runs."""

import typer

from app.cli.remote import evaluate, models, monitor, outcomes, predict, promote, train
from app.cli.service import serve, worker

cli = typer.Typer(
    help="Train, store and serve classifiers over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve, worker, train, predict, models, promote, evaluate, monitor, outcomes):
    cli.command()(command)
