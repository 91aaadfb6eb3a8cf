"""The commands that talk to a server."""

import sys
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Exit, Option

from app.cli import display, monitor_display
from app.cli.connection import connect, fail
from app.cli.options import (
    LOCAL,
    READING,
    AsJson,
    AsOf,
    Connection,
    DateFormat,
    Decimal,
    DecisionJson,
    Delimiter,
    Encoding,
    HeaderRow,
    IdColumn,
    Key,
    MeasuredTable,
    Missing,
    QueryText,
    Quote,
    SampledShares,
    Sheet,
    Spec,
    Table,
    Target,
    TimeColumn,
    Url,
    VersionOption,
    WindowDays,
    request_fields,
    require_rows,
    rows_to_measure,
)


class ExportFormat(StrEnum):
    sql = "sql"
    onnx = "onnx"
    scorecard = "scorecard"
    points = "points"


def train(
    context: Context,
    target: Annotated[str, Option(help="The label column.")],
    name: Annotated[str, Option(help="The model's name.")],
    file: Table = None,
    algorithm: Annotated[str | None, Option(help="Default: the best by validation.")] = None,
    exclude: Annotated[list[str] | None, Option(help="Columns to leave out.")] = None,
    protected: Annotated[
        list[str] | None, Option(help="Columns that are never features, to measure fairness by.")
    ] = None,
    id_column: IdColumn = None,
    time_column: TimeColumn = None,
    window_days: WindowDays = None,
    sampling: SampledShares = None,
    decision: DecisionJson = None,
    positive_class: Annotated[str | None, Option(help="Default: true, 1 or yes.")] = None,
    monotone: Annotated[str | None, Option(help='Such as {"debt": "increasing"}.')] = None,
    feature_options: Annotated[
        str | None, Option(help='Such as {"bureau": {"special_values": [-9]}}.')
    ] = None,
    preprocess: Annotated[str | None, Option(help='Such as {"expand": {"bins": 8}}.')] = None,
    keep_dataset: Annotated[
        bool, Option(help="Store the file as a dataset, for `retrain --append`.")
    ] = True,
    spec: Spec = None,
    types: Annotated[
        str | None, Option(help='Such as {"zip": "categorical"}.', rich_help_panel=READING)
    ] = None,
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
    """Train a new version of a model from a file or a query."""
    rows = require_rows(context)
    with connect(url, key) as client:
        version = client.train(name, rows, **request_fields(context))
    (display.show_json if as_json else display.show_version)(version)


def predict(
    context: Context,
    model: str,
    file: Table = None,
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, help="A .csv or .parquet file.")
    ] = None,
    output_table: Annotated[
        str | None, Option(help="Write the scores to this table of --connection.")
    ] = None,
    accept_data: Annotated[
        bool | None, Option("--accept-data", help="Write the table though the rows look suspect.")
    ] = None,
    version: VersionOption = None,
    keep: Annotated[list[str] | None, Option(help="Columns to copy into the result.")] = None,
    keep_types: Annotated[
        bool | None, Option("--keep-types", help="Kept columns keep their types in Parquet.")
    ] = None,
    top: Annotated[
        str | None, Option(help="Only the likeliest rows, ranked: a count, or a share such as 0.1.")
    ] = None,
    top_by: Annotated[str | None, Option(help="Rank by probability times this column.")] = None,
    top_class: Annotated[str | None, Option(help="The class that --top ranks by.")] = None,
    reasons: Annotated[int | None, Option(help="Give each row up to this many reasons.")] = None,
    changeable: Annotated[
        list[str] | None,
        Option(help="Add the least change to these features that changes each row's decision."),
    ] = None,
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
    """Predict every row of a file or a query. Without an output, the result is printed as CSV."""
    from app.cli.results import format_for, output_problem, result_file

    rows = require_rows(context)
    if output_table and (output or not connection):
        raise BadParameter("--output-table needs --connection, and takes the place of --output.")
    if output and (fault := output_problem(output, file, as_json)):
        raise BadParameter(f"{fault} Choose another --output.")
    fields = request_fields(context, "output_table") | {"format": format_for(output, as_json)}
    table = nullcontext({"connection": connection, "table": output_table})
    with connect(url, key) as client, table if output_table else result_file(output, as_json) as to:
        job = client.score(model, rows, to, version=version, **fields)
    if output_table and as_json:
        display.show_json(job.summary)
    elif output_table:
        print(
            "Wrote {rows:,} rows to {table}, in place of {replaced:,}.".format(**job.summary.output)
        )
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


def delete_version(
    model: str,
    version: int,
    force: Annotated[bool, Option("--force", help="Even if the log holds its decisions.")] = False,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Delete a version to which no alias points."""
    with connect(url, key) as client:
        client.delete_version(model, version, force=force)
    print(f"Deleted version {version} of {model}.")


def evaluate(
    context: Context,
    model: str,
    file: MeasuredTable = None,
    dataset: Annotated[list[str] | None, Option(help="The id of a stored table.")] = None,
    log: Annotated[bool, Option("--log", help="The logged rows that have an outcome.")] = False,
    version: VersionOption = None,
    target: Target = None,
    threshold: Annotated[float | None, Option(help="Cut-off for the positive class.")] = None,
    sampling: SampledShares = None,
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
    """Measure a version on labelled rows, and find the features that drifted."""
    if not (file or query or dataset or log):
        raise BadParameter("Give a FILE, a --query, a --dataset or --log.")
    data, fields = rows_to_measure(context, "target", "threshold")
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
    reasons: Annotated[int | None, Option(help="How many reasons the SQL gives each row.")] = None,
    base_points: Annotated[float | None, Option(help="At the base odds. Default: 600.")] = None,
    base_odds: Annotated[float | None, Option(help="Of being safe. Default: 50.")] = None,
    pdo: Annotated[float | None, Option(help="Points to double the odds. Default: 20.")] = None,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Write a version as a zip that can be imported, or as SQL, ONNX, a scorecard or points."""
    if output is None and format in (None, ExportFormat.onnx) and sys.stdout.isatty():
        raise BadParameter("That export is binary. Name a file with --output.")
    query: dict[str, Any] = {"dialect": dialect, "table": table, "schema": schema, "keep": keep}
    query |= {"base_points": base_points, "base_odds": base_odds, "pdo": pdo, "reasons": reasons}
    with connect(url, key, warn=True) as client:
        kind: Any = format.value if format else None
        client.export(model, output or sys.stdout.buffer, format=kind, version=version, **query)


def card(
    model: str,
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, help="Default: standard output.")
    ] = None,
    version: VersionOption = None,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Write a version's model card: one page of HTML, to print or to keep with an approval."""
    with connect(url, key) as client:
        client.card(model, output or sys.stdout.buffer, version=version)
