"""The options that several commands share, and the request's fields that they stand for."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from app.cli.connection import fail

LOCAL = "http://localhost:8000"
_QUERY_FIELDS = ("connection", "query", "as_of")
_LISTS = {"exclude", "protected", "keep", "missing_values"}
_FORM_TEXTS = {*_LISTS, "types", "label_map", "top"}
_OBJECTS = {"sampling", "decision", "monotone", "feature_options", "preprocess"}

Url = Annotated[str, Option(envvar="CLASSIFYD_URL", help="The server.")]
Key = Annotated[
    str | None, Option("--key", "--api-key", envvar="CLASSIFYD_KEY", help="An API key.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Table = Annotated[
    Path | None, Argument(exists=True, dir_okay=False, help="CSV, TSV, Parquet, JSON or xlsx.")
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
SampledShares = Annotated[
    str | None, Option(help='The share of a class that the rows hold, such as {"0": 0.05}.')
]
DecisionJson = Annotated[
    str | None, Option(help='How a class is chosen, such as {"share": 0.01}, or by `costs`.')
]

DATABASE = "A query, in place of FILE"
Connection = Annotated[
    str | None, Option(help="One of the server's connections.", rich_help_panel=DATABASE)
]
QueryText = Annotated[str | None, Option(help="One SELECT statement.", rich_help_panel=DATABASE)]
AsOf = Annotated[str | None, Option(help="The date for `:as_of`.", rich_help_panel=DATABASE)]

READING = "Reading the file"
Delimiter = Annotated[str | None, Option(help="The cell separator.", rich_help_panel=READING)]
Quote = Annotated[str | None, Option(help="A character, or `none`.", rich_help_panel=READING)]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,", rich_help_panel=READING)]
HeaderRow = Annotated[int | None, Option(help="From 1; 0 for none.", rich_help_panel=READING)]
Sheet = Annotated[str | None, Option(help="A name, or a position.", rich_help_panel=READING)]
DateFormat = Annotated[str | None, Option(help="Such as %d/%m/%Y.", rich_help_panel=READING)]
Missing = Annotated[list[str] | None, Option(help="Such as NA,-999.", rich_help_panel=READING)]
Encoding = Annotated[str | None, Option(help="Default: UTF-8.", rich_help_panel=READING)]


def find_rows(context: Context) -> Any:
    """The client's `data` for FILE or --query. None if neither is given."""
    file, given = context.params["file"], {name: context.params[name] for name in _QUERY_FIELDS}
    if given["query"] is None:
        if given["as_of"] or (given["connection"] and not context.params.get("output_table")):
            raise BadParameter("--connection and --as-of go with --query.")
        return file and Path(file)
    if file or not given["connection"]:
        raise BadParameter("--query needs --connection, and takes the place of FILE.")
    if any(context.params.get(name) for name in ("log", "dataset")):
        raise BadParameter("--query cannot be combined with --log or --dataset.")
    return given


def require_rows(context: Context) -> Any:
    if (rows := find_rows(context)) is None:
        raise BadParameter("Give a FILE, or --connection and --query.")
    return rows


def rows_to_measure(context: Context, *others: str) -> tuple[Any, dict[str, Any]]:
    """The client's `data` for FILE, --query, --dataset and --log, and a file's own fields."""
    stored: dict[str, Any] = {"log": {}} if context.params["log"] else {}
    if ids := context.params["dataset"]:
        stored["datasets"] = list(ids)
    if not isinstance(file := find_rows(context), Path):
        return file or stored or None, _parse_objects(context)
    return file, request_fields(context, "dataset", "log", *others) | stored


def request_fields(context: Context, *others: str) -> dict[str, Any]:
    """Every option that was given is the field of that name, but for those that stay here."""
    local = {"file", "name", "model", "version", "output", "strict", "url", "key", "as_json"}
    fields = {}
    for name, value in context.params.items():
        if value not in (None, (), []) and name not in {*local, *_QUERY_FIELDS, *others, "spec"}:
            # As text, a lone item may be a list with commas, which the service splits.
            is_lone = isinstance(value, list | tuple) and len(value) == 1
            fields[name] = value[0] if is_lone else value
    if context.params.get("query"):  # The request is JSON, whose values have their types.
        fields |= {name: _as_json(name, fields[name]) for name in fields.keys() & _FORM_TEXTS}
    fields |= _parse_objects(context)
    spec = _parse_spec(context.params.get("spec"))
    for name in spec.keys() & {"self", "model", "data"}:
        fail(f"--spec cannot hold the field {name!r}.")
    for name in fields.keys() & spec.keys():
        is_default = context.get_parameter_source(name).name == "DEFAULT"  # type: ignore[union-attr]
        if not is_default and fields[name] != spec[name]:
            fail(f"The field {name!r} has another value inside --spec. Give it once.")
    return fields | spec


def _parse_objects(context: Context) -> dict[str, Any]:
    return {name: _as_json(name, text) for name in _OBJECTS if (text := context.params.get(name))}


def _as_json(name: str, value: Any) -> Any:
    """What the service makes of a form's text for this field."""
    if not isinstance(value, str):
        return value
    if name in _LISTS and not value.lstrip().startswith("["):
        return [item.strip() for item in value.split(",")]
    try:
        return json.loads(value)
    except ValueError:
        raise BadParameter(f"--{name.replace('_', '-')} cannot be {value!r}.") from None


def _parse_spec(text: str | None) -> dict[str, Any]:
    try:
        return {**json.loads(text or "{}")}
    except (ValueError, TypeError):
        raise BadParameter('--spec must be a JSON object, such as {"algorithm": "lda"}.') from None
