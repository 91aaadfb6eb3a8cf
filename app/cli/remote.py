"""The commands that talk to a server."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib import parse

from typer import Argument, BadParameter, Context, Exit, Option

from app.cli import display, monitor_display

if TYPE_CHECKING:
    from app.cli.client import Client

LOCAL = "http://localhost:8000"

Url = Annotated[str, Option(envvar="CLASSIFYD_URL", help="The server.")]
Key = Annotated[
    str | None, Option("--key", "--api-key", envvar="CLASSIFYD_KEY", help="An API key.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Table = Annotated[
    Path, Argument(exists=True, dir_okay=False, help="CSV, TSV, Parquet, JSON or xlsx.")
]
Spec = Annotated[str | None, Option(help="Other request fields, as a JSON object.")]
VersionOption = Annotated[str | None, Option(help="A number, an alias or `latest`.")]
Target = Annotated[str | None, Option(help="The label column. Default: the model's target.")]

READING = "Reading the file"
Delimiter = Annotated[str | None, Option(help="The cell separator.", rich_help_panel=READING)]
Quote = Annotated[str | None, Option(help="A character, or `none`.", rich_help_panel=READING)]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,", rich_help_panel=READING)]
HeaderRow = Annotated[int | None, Option(help="From 1; 0 for none.", rich_help_panel=READING)]
Sheet = Annotated[str | None, Option(help="A name, or a position.", rich_help_panel=READING)]
DateFormat = Annotated[str | None, Option(help="Such as %d/%m/%Y.", rich_help_panel=READING)]
Missing = Annotated[list[str] | None, Option(help="Such as NA,-999.", rich_help_panel=READING)]
Encoding = Annotated[str | None, Option(help="Default: UTF-8.", rich_help_panel=READING)]


def train(
    context: Context,
    file: Table,
    target: Annotated[str, Option(help="The label column.")],
    name: Annotated[str, Option(help="The model's name.")],
    algorithm: Annotated[str | None, Option(help="Default: the best by validation.")] = None,
    exclude: Annotated[list[str] | None, Option(help="Columns to leave out.")] = None,
    keep_dataset: Annotated[
        bool, Option(help="Store the file as a dataset, for `retrain --append`.")
    ] = True,
    spec: Spec = None,
    types: Annotated[
        str | None, Option(help='Such as {"zip": "categorical"}.', rich_help_panel=READING)
    ] = None,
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
    """Train a new version of a model from a file."""
    with connect(url, key) as client:
        job = client.submit(f"{model_path(name)}/train/file", file, form_fields(context))
        version = client.result(job)
    (display.show_json if as_json else display.show_version)(version)


def predict(
    context: Context,
    model: str,
    file: Table,
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, help="A .csv or .parquet file.")
    ] = None,
    version: VersionOption = None,
    keep: Annotated[list[str] | None, Option(help="Columns to copy into the result.")] = None,
    keep_types: Annotated[
        bool | None, Option("--keep-types", help="Kept columns keep their types in Parquet.")
    ] = None,
    top: Annotated[
        str | None, Option(help="Only the likeliest rows, ranked: a count, or a share such as 0.1.")
    ] = None,
    top_class: Annotated[str | None, Option(help="The class that --top ranks by.")] = None,
    reasons: Annotated[int | None, Option(help="Add this many largest contributions.")] = None,
    add_version: Annotated[
        bool | None, Option("--add-version", help="Add the version to each row.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if a row has an error.")] = False,
    threshold: Annotated[float | None, Option(help="Cut-off for the positive class.")] = None,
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
    """Predict every row of a file. Without --output, the result is printed as CSV."""
    from app.cli.client import fail
    from app.cli.results import format_for, output_problem, write_output

    if output and (fault := output_problem(output, file, as_json)):
        raise BadParameter(f"{fault} Choose another --output.")
    fields = form_fields(context) | {"format": format_for(output, as_json)}
    with connect(url, key) as client:
        job = client.submit(f"{model_path(model)}/predict/file", file, fields, version=version)
        with client.download(f"/jobs/{job['id']}/result") as chunks:
            write_output(chunks, output, as_json)
    if summary := job.get("summary"):
        display.show_summary(summary)
    if strict and not summary:
        fail("--strict cannot check the rows: the server is too old to count their errors.")
    if strict and summary and summary["errors"]:
        raise Exit(1)


def models(
    model: Annotated[str | None, Argument(help="List this model's versions instead.")] = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List the models, or one model's versions."""
    with connect(url, key) as client:
        items = client.items(f"{model_path(model)}/versions" if model else "/models")
    show = display.show_versions if model else display.show_models
    (display.show_json if as_json else show)(items)


def evaluate(
    context: Context,
    model: str,
    file: Annotated[
        Path | None, Argument(exists=True, dir_okay=False, help="It is stored as a dataset.")
    ] = None,
    dataset: Annotated[list[str] | None, Option(help="The id of a stored table.")] = None,
    log: Annotated[bool, Option("--log", help="The logged rows that have an outcome.")] = False,
    version: VersionOption = None,
    target: Target = None,
    threshold: Annotated[float | None, Option(help="Cut-off for the positive class.")] = None,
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
    """Measure a version on labelled rows, and find the features that drifted."""
    if not (file or dataset or log):
        raise BadParameter("Give a FILE, a --dataset or --log.")
    ids = list(dataset or ())
    with connect(url, key) as client:
        client.call("GET", model_path(model))  # So that a wrong name stores nothing.
        if file:
            fields = form_fields(context, "dataset", "log", "target", "threshold")
            ids.append(client.store(file, fields))
        data: dict[str, object] = {"datasets": ids, "log": {} if log else None}
        body = {"data": data, "target": target, "threshold": threshold}
        evaluation = client.result(
            client.run(f"{model_path(model)}/evaluate", body, version=version)
        )
    (display.show_json if as_json else monitor_display.show_evaluation)(evaluation)


def monitor(
    model: str,
    version: VersionOption = None,
    since: Annotated[str | None, Option(help="A date or time. Default: 7 days back.")] = None,
    until: Annotated[str | None, Option(help="Default: now.")] = None,
    by: Annotated[str | None, Option(help="hour, day or week.")] = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Show a version's traffic, drift and performance. Exit with 1 if it has an alert."""
    query = {"version": version, "since": since, "until": until, "by": by}
    with connect(url, key) as client:
        given = {name: value for name, value in query.items() if value}
        report = client.call("GET", f"{model_path(model)}/monitor", params=given)
    (display.show_json if as_json else monitor_display.show_monitor)(report)
    if report["alerts"] or report["recent_alerts"]:
        raise Exit(1)


def outcomes(
    context: Context,
    model: str,
    file: Table,
    id_column: Annotated[str | None, Option(help="The column of prediction ids.")] = None,
    target: Target = None,
    label_map: Annotated[str | None, Option(help='Such as {"Y": "Yes"}.')] = None,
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
    """Give logged predictions their true labels, from a file of ids and labels."""
    with connect(url, key) as client:
        receipt = client.result(
            client.submit(f"{model_path(model)}/outcomes", file, form_fields(context))
        )
    (display.show_json if as_json else monitor_display.show_outcomes)(receipt)


def connect(url: str, key: str | None) -> AbstractContextManager["Client"]:
    from app.cli import client

    return client.connect(url, key)


def form_fields(context: Context, *others: str) -> dict[str, object]:
    """The form fields to send: every option that was given, except those the client handles."""
    client_side = {"file", "name", "model", "version", "output", "strict", "url", "key", "as_json"}
    given = {name: value for name, value in context.params.items() if value is not None}
    return {name: value for name, value in given.items() if name not in {*client_side, *others}}


def model_path(model: str) -> str:
    return f"/models/{segment(model)}"


def segment(text: str) -> str:
    """Escape text as one path segment, including its slashes and dots."""
    return parse.quote(text, safe="", errors="replace").replace(".", "%2E")
