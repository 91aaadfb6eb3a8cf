"""The commands that replace a model: retrain, compare, promote and roll back."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Exit, Option

from app.cli import display
from app.cli.connection import connect
from app.cli.options import (
    LOCAL,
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
    Target,
    TimeColumn,
    Url,
    WindowDays,
    find_rows,
    request_fields,
    rows_to_measure,
)

HELD_BACK = 3
"""The exit code when all went well, but the gate did not promote. 1 and 2 are failures."""


class Condition(StrEnum):
    better = "better"
    not_worse = "not_worse"


Alias = Annotated[str, Option(help="The alias to move.")]
Reason = Annotated[str | None, Option(help="Why, for the alias's history.")]
Log = Annotated[bool, Option("--log", help="Use the model's logged predictions.")]
Promote = Annotated[Condition | None, Option(help="Move the alias on this verdict.")]
Metric = Annotated[str | None, Option(help="For the verdict. Default: usually log_loss.")]
Margin = Annotated[float | None, Option(help="The largest loss that does not matter.")]
AcceptData = Annotated[
    bool | None, Option("--accept-data", help="The data is sound though it looks suspect.")
]
OptionalTable = Annotated[
    Path | None, Argument(exists=True, dir_okay=False, help="It is stored as a dataset.")
]
_GATE_OPTIONS = ("promote", "alias", "metric", "margin", "accept_data")


def retrain(
    context: Context,
    model: str,
    file: OptionalTable = None,
    append: Annotated[bool, Option("--append", help="Keep the earlier rows too.")] = False,
    log: Log = False,
    promote: Promote = None,
    alias: Alias = "production",
    metric: Metric = None,
    margin: Margin = None,
    accept_data: AcceptData = None,
    id_column: IdColumn = None,
    time_column: TimeColumn = None,
    window_days: WindowDays = None,
    sampling: SampledShares = None,
    decision: DecisionJson = None,
    like: Annotated[str | None, Option(help="A version to copy. Default: the alias's.")] = None,
    spec: Spec = None,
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
    """Train like the serving version, on new rows. Exit with 3 if --promote holds it back."""
    if not ((rows := find_rows(context)) or log or decision):
        raise BadParameter("Give a FILE, a --query, --log, or a --decision.")
    if not promote and (metric or margin is not None or accept_data):
        raise BadParameter("--metric, --margin and --accept-data apply only with --promote.")
    with connect(url, key) as client:
        version = client.retrain(model, rows, **request_fields(context))
    (display.show_json if as_json else display.show_version)(version)
    _exit_if_held_back(version)


def compare(
    context: Context,
    model: str,
    file: MeasuredTable = None,
    first: Annotated[str | None, Option("--from", help="Default: the alias's version.")] = None,
    second: Annotated[str, Option("--to", help="A number, an alias or `latest`.")] = "latest",
    dataset: Annotated[list[str] | None, Option(help="The id of a stored table.")] = None,
    log: Log = False,
    target: Target = None,
    sampling: SampledShares = None,
    promote: Promote = None,
    alias: Alias = "production",
    metric: Metric = None,
    margin: Margin = None,
    accept_data: AcceptData = None,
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
    """Compare the serving version with the newest. Exit with 3 if --promote holds it back."""
    data, fields = rows_to_measure(context, "first", "second", "target", *_GATE_OPTIONS)
    with connect(url, key) as client:
        state = client.model(model)
        selectors = first or state.aliases.get(alias, state.serving or state.latest), second
        numbers = [client.version(model, selector).version for selector in selectors]
        if numbers[0] == numbers[1]:
            raise BadParameter(f"Both are version {numbers[0]}. Name another with --from or --to.")
        comparison = client.compare(
            model,
            numbers,
            data,
            target=target,
            metric=metric,
            margin=margin,
            accept_data=bool(accept_data),
            promote=promote and {"alias": alias, "if": promote},
            **fields,
        )
    (display.show_json if as_json else display.show_comparison)(comparison)
    _exit_if_held_back(comparison)


def promote(
    model: str,
    version: Annotated[str, Argument(help="A number, an alias or `latest`.")] = "latest",
    alias: Alias = "production",
    canary: Annotated[
        float | None, Option(min=0, max=1, help="Give the version only this share, such as 0.1.")
    ] = None,
    reason: Reason = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Point an alias at a version. `production` answers the requests that name none."""
    with connect(url, key) as client:
        why: dict[str, Any] = {"reason": reason} if reason else {}
        moved = client.promote(model, version, alias=alias, canary=canary, **why)
    (display.show_json if as_json else display.show_alias)(moved)


def rollback(
    model: str,
    alias: Alias = "production",
    expected_version: Annotated[
        int | None, Option(help="Fail unless the alias still points here.")
    ] = None,
    reason: Reason = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """End an alias's canary or, without one, undo its last move."""
    with connect(url, key) as client:
        moved = client.rollback(
            model, alias=alias, expected_version=expected_version, reason=reason
        )
    (display.show_json if as_json else display.show_alias)(moved)


def _exit_if_held_back(answer: dict[str, Any]) -> None:
    if answer["promotion"] and not answer["promotion"]["moved"]:
        raise Exit(HELD_BACK)
