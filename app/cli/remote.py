"""The commands that talk to a server."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Exit, Option

from app.cli import display, monitor_display
from app.cli.connection import connect, fail

LOCAL = "http://localhost:8000"

Url = Annotated[str, Option(envvar="CLASSIFYD_URL", help="The server.")]
Key = Annotated[
    str | None, Option("--key", "--api-key", envvar="CLASSIFYD_KEY", help="An API key.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Table = Annotated[
    Path, Argument(exists=True, dir_okay=False, help="CSV, TSV, Parquet, JSON or xlsx.")
]
MeasuredTable = Annotated[
    Path | None, Argument(exists=True, dir_okay=False, help="It is not kept.")
]
Spec = Annotated[str | None, Option(help="Other request fields, as a JSON object.")]
VersionOption = Annotated[str | None, Option(help="A number, an alias or `latest`.")]
Target = Annotated[str | None, Option(help="The label column. Default: the model's target.")]
IdColumn = Annotated[str | None, Option(help="Who a row is about, such as a customer's id.")]
TimeColumn = Annotated[str | None, Option(help="When a row was true.")]
WindowDays = Annotated[float | None, Option(help="Train only on this many of the latest days.")]

READING = "Reading the file"
Delimiter = Annotated[str | None, Option(help="The cell separator.", rich_help_panel=READING)]
Quote = Annotated[str | None, Option(help="A character, or `none`.", rich_help_panel=READING)]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,", rich_help_panel=READING)]
HeaderRow = Annotated[int | None, Option(help="From 1; 0 for none.", rich_help_panel=READING)]
Sheet = Annotated[str | None, Option(help="A name, or a position.", rich_help_panel=READING)]
DateFormat = Annotated[str | None, Option(help="Such as %d/%m/%Y.", rich_help_panel=READING)]
Missing = Annotated[list[str] | None, Option(help="Such as NA,-999.", rich_help_panel=READING)]
Encoding = Annotated[str | None, Option(help="Default: UTF-8.", rich_help_panel=READING)]


class ExportFormat(StrEnum):
    sql = "sql"
    onnx = "onnx"
    scorecard = "scorecard"


def train(
    context: Context,
    file: Table,
    target: Annotated[str, Option(help="The label column.")],
    name: Annotated[str, Option(help="The model's name.")],
    algorithm: Annotated[str | None, Option(help="Default: the best by validation.")] = None,
    exclude: Annotated[list[str] | None, Option(help="Columns to leave out.")] = None,
    id_column: IdColumn = None,
    time_column: TimeColumn = None,
    window_days: WindowDays = None,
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
        version = client.train(name, file, **request_fields(context))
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
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 if a row has an error, or the data is suspect.")
    ] = False,
    threshold: Annotated[float | None, Option(help="Cut-off for the positive class.")] = None,
    id_column: IdColumn = None,
    time_column: TimeColumn = None,
    time: Annotated[
        str | None, Option(help="The date of rows that have none. Default: now.")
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
    """Predict every row of a file. Without --output, the result is printed as CSV."""
    from app.cli.results import format_for, output_problem, result_file

    if output and (fault := output_problem(output, file, as_json)):
        raise BadParameter(f"{fault} Choose another --output.")
    fields = request_fields(context) | {"format": format_for(output, as_json)}
    with connect(url, key) as client, result_file(output, as_json) as result:
        job = client.score(model, file, result, version=version, **fields)
    if summary := job.get("summary"):
        display.show_summary(summary, job.id)
    if strict and not summary:
        fail("--strict cannot check the rows: the server is too old to count their errors.")
    if strict and summary and (summary["errors"] or summary.get("checks")):
        raise Exit(1)


def models(
    model: Annotated[str | None, Argument(help="List this model's versions instead.")] = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List the models, or one model's versions."""
    with connect(url, key) as client:
        items = client.versions(model) if model else client.models()
    show = display.show_versions if model else display.show_models
    (display.show_json if as_json else show)(items)


def evaluate(
    context: Context,
    model: str,
    file: MeasuredTable = None,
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
    data, fields = rows_to_measure(context, file, "target", "threshold")
    with connect(url, key) as client:
        evaluation = client.evaluate(
            model, data, version=version, target=target, threshold=threshold, **fields
        )
    (display.show_json if as_json else monitor_display.show_evaluation)(evaluation)


def export(
    model: str,
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, help="Default: standard output.")
    ] = None,
    format: Annotated[
        ExportFormat | None, Option(help="Default: by the suffix of --output, else the zip.")
    ] = None,
    version: VersionOption = None,
    dialect: Annotated[str | None, Option(help="Of the SQL. Default: postgresql.")] = None,
    table: Annotated[str | None, Option(help="The table that the SQL scores.")] = None,
    schema: Annotated[str | None, Option(help="That table's schema.")] = None,
    keep: Annotated[list[str] | None, Option(help="A column that the SQL passes through.")] = None,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Write a version as a zip that can be imported, or as SQL, ONNX or a scorecard."""
    if output is None and format in (None, ExportFormat.onnx) and sys.stdout.isatty():
        raise BadParameter("That export is binary. Name a file with --output.")
    query = {"dialect": dialect, "table": table, "schema": schema, "keep": keep}
    with connect(url, key, warn=True) as client:
        kind: Any = format.value if format else None
        client.export(model, output or sys.stdout.buffer, format=kind, version=version, **query)


def rows_to_measure(
    context: Context, file: Path | None, *others: str
) -> tuple[Any, dict[str, Any]]:
    """The client's `data` for FILE, --dataset and --log, and the fields that go with a file."""
    stored: dict[str, Any] = {"log": {}} if context.params["log"] else {}
    if ids := context.params["dataset"]:
        stored["datasets"] = list(ids)
    if file is None:
        return stored or None, {}
    return file, request_fields(context, "dataset", "log", *others) | stored


def request_fields(context: Context, *others: str) -> dict[str, Any]:
    """Every option that was given is the field of that name, but for those that stay here."""
    local = {"file", "name", "model", "version", "output", "strict", "url", "key", "as_json"}
    fields = {}
    for name, value in context.params.items():
        if value not in (None, (), []) and name not in {*local, *others, "spec"}:
            # As text, a lone item may be a list with commas, which the service splits.
            fields[name] = (
                value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
            )
    spec = _parse_spec(context.params.get("spec"))
    for name in spec.keys() & {"self", "model", "data"}:
        fail(f"--spec cannot hold the field {name!r}.")
    for name in fields.keys() & spec.keys():
        is_default = context.get_parameter_source(name).name == "DEFAULT"  # type: ignore[union-attr]
        if not is_default and fields[name] != spec[name]:
            fail(f"The field {name!r} has another value inside --spec. Give it once.")
    return fields | spec


def _parse_spec(text: str | None) -> dict[str, Any]:
    try:
        return {**json.loads(text or "{}")}
    except (ValueError, TypeError):
        raise BadParameter('--spec must be a JSON object, such as {"algorithm": "lda"}.') from None
