"""The commands that watch a model: its monitor, its settings, its log and its outcomes."""

from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from app.cli import display, monitor_display
from app.cli.connection import connect, fail
from app.cli.options import (
    LOCAL,
    AsJson,
    AsOf,
    Connection,
    DateFormat,
    Decimal,
    Delimiter,
    Encoding,
    HeaderRow,
    IdColumn,
    Key,
    Missing,
    QueryText,
    Quote,
    Sheet,
    Spec,
    Table,
    Target,
    TimeColumn,
    Url,
    request_fields,
    require_rows,
)

Until = Annotated[str | None, Option(help="A date or time, which is left out.")]


def monitor(
    model: str,
    version: Annotated[str, Option(help="A number, an alias, `latest` or `all`.")] = "all",
    since: Annotated[
        str | None, Option(help="A date or time. Default: 7 days back, or 12 months by the month.")
    ] = None,
    until: Until = None,
    by: Annotated[str | None, Option(help="hour, day, week or month.")] = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's traffic, drift and performance. Exit with 1 if it has an alert."""
    with connect(url, key) as client:
        report = client.monitor(model, version=version, since=since, until=until, by=by)
    (display.show_json if as_json else monitor_display.show_monitor)(report)
    if report["alerts"] or report["recent_alerts"]:
        raise Exit(1)


def monitoring(
    context: Context,
    model: str,
    log: Annotated[bool | None, Option(help="Keep the served rows, for their outcomes.")] = None,
    retention_days: Annotated[float | None, Option(help="How long rows are kept.")] = None,
    outcome_delay_days: Annotated[float | None, Option(help="When a row's label is due.")] = None,
    default_outcome: Annotated[
        str | None, Option(help="The label of a row that is due and has none.")
    ] = None,
    expect_rows_every_days: Annotated[
        float | None, Option(help="Alert after this long without a prediction.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(help="A feature that raises no alert.")] = None,
    webhook: Annotated[str | None, Option(help="The URL that is told of alerts.")] = None,
    webhook_format: Annotated[
        str | None, Option(help="json, slack, google_chat or teams. Default: by the URL's host.")
    ] = None,
    test_webhook: Annotated[
        bool, Option("--test-webhook", help="Send a test message, and exit with 1 if it fails.")
    ] = False,
    spec: Spec = None,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Print a model's monitoring settings as JSON, after changing those that are given."""
    changes: dict[str, Any] = {"ignore": ignore} if ignore else {}
    changes |= request_fields(context, "ignore", "test_webhook")
    with connect(url, key) as client:
        settings = client.monitoring(model, **changes)
        if test_webhook:
            settings["webhook_status"] = client.send_test_message(model)
    display.show_json(settings)
    if test_webhook and settings.webhook_status.failing:
        fail(settings.webhook_status.error)


def outcomes(
    context: Context,
    model: str,
    file: Table = None,
    id_column: IdColumn = None,
    time_column: TimeColumn = None,
    target: Target = None,
    match: Annotated[
        str | None, Option(help="`latest` gives a label that fits several rows to the newest.")
    ] = None,
    label_map: Annotated[str | None, Option(help='Such as {"Y": "Yes"}.')] = None,
    connection: Connection = None,
    query: QueryText = None,
    as_of: AsOf = None,
    delimiter: Delimiter = None,
    quote: Quote = None,
    decimal: Decimal = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    date_format: DateFormat = None,
    missing_values: Missing = None,
    encoding: Encoding = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Give logged predictions their true labels, from a file or a query of ids and labels."""
    rows = require_rows(context)
    with connect(url, key) as client:
        receipt = client.outcomes(model, rows, **request_fields(context))
    (display.show_json if as_json else monitor_display.show_outcomes)(receipt)


def predictions(
    model: str,
    row_id: Annotated[str | None, Option("--id", help="Only the rows with this id.")] = None,
    since: Annotated[str | None, Option(help="A date or time.")] = None,
    until: Until = None,
    limit: Annotated[int, Option(min=1, help="The most rows to list.")] = 20,
    replay: Annotated[
        bool | None, Option("--replay", help="Decide each row again, and say if that matches.")
    ] = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List the logged predictions, newest first."""
    with connect(url, key) as client:
        rows = client.predictions(
            model, id=row_id, since=since, until=until, limit=limit, replay=replay
        )
    (display.show_json if as_json else monitor_display.show_predictions)(rows)
    if replay and not as_json:
        monitor_display.show_replays(rows)


def delete_batch(
    model: str,
    job: Annotated[str, Argument(help="The scoring job's id, which `predict` prints.")],
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Take a scored file out of the monitor and the log."""
    with connect(url, key) as client:
        client.delete_batch(model, job)
    print(f"The rows of the job {job} are no longer counted or logged.")
