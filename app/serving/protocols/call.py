"""The input and output of a prediction protocol, and the parsing that protocols share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import orjson
from msgspec import Struct
from pydantic import BaseModel

from app.classifiers.predictions import Predictions
from app.config.roles import Role
from app.core.errors import Invalid, validate_json
from app.core.ids import RowId, make_ids, plain_id
from app.core.notices import Notice
from app.core.values import quoted
from app.pipeline.batch import Batch
from app.pipeline.input_warnings import InputWarning
from app.pipeline.row_keys import own_ids, own_times, parse_times
from app.pipeline.rows import RawRows
from app.serving.number_arrays import NumberArrayParser, ParsedArray
from app.serving.predictor import Predictor
from app.serving.scheduling import UNLIMITED, TimeBudget

Message = TypeVar("Message", bound=BaseModel)

MAX_WARNINGS = 50
ARRAY_BYTES_PER_MICROSECOND = 300
JSON_BYTES_PER_MICROSECOND = 20


class Call(Struct):
    predictor: Predictor
    body: bytes
    role: Role
    json_length: str | None = None
    """The `Inference-Header-Content-Length` header, sent when binary tensors follow the JSON."""
    budget: TimeBudget = UNLIMITED
    notices: Sequence[Notice] = ()
    """Warnings about the request itself, which the response lists before those about its rows."""
    needs_ids: bool = False
    """Whether rows that come without ids are given some."""
    id_seed: bytes | None = None
    """Calls with the same seed are given the same ids."""
    array: ParsedArray | None = None
    """Kept once it is parsed, since a later step may exceed the budget and start the call again."""
    decoded: list[Any] | None = None
    """The typed rows, kept for the same reason."""


class RowKeys(Struct, frozen=True, gc=False):
    ids: Sequence[RowId] | None = None
    times: Sequence[int | None] | None = None
    """In microseconds. None stands for the time of serving."""
    id_column: str | None = None
    """Where the ids came from, if they are the rows' own."""


class Reply(Struct):
    body: bytes
    warnings: list[InputWarning]
    batch: Batch
    predictions: Predictions | None
    """None if the rows were projected, and not classified."""
    sent: RawRows
    keys: RowKeys = RowKeys()
    threshold: float | None = None
    """The request's own."""
    json_length: int | None = None


@dataclass(frozen=True)
class Protocol(Generic[Message]):
    """The two steps from a call to its reply."""

    read: Callable[[Call], tuple[Message, Batch, RawRows]]
    reply: Callable[[Call, Message, Batch, RawRows], Reply]

    def __call__(self, call: Call) -> Reply:
        return self.reply(call, *self.read(call))


def parse_array(call: Call, parser: NumberArrayParser, text: bytes) -> ParsedArray | None:
    if call.array is None:
        call.budget.allow(len(text) / ARRAY_BYTES_PER_MICROSECOND)
        call.array = parser.parse(text)
    return call.array


def parse_message(shape: type[Message], text: bytes, budget: TimeBudget) -> Message:
    budget.allow(len(text) / JSON_BYTES_PER_MICROSECOND)
    return validate_json(shape, text)


def identify_rows(
    call: Call, ids: list[RowId] | None, times: list[str | None] | None, sent: RawRows
) -> RowKeys:
    """A row's own id and time come first, and then the request's."""
    schema, rows = call.predictor.rows.schema, len(sent.rows)
    for name, given in ("ids", ids), ("times", times):
        if given is not None and len(given) != rows:
            detail = f"There are {rows:,} rows but {len(given):,} `{name}`. Send one for each row."
            raise Invalid.at([name], "invalid_request", detail)
    moments = parse_times(times)
    if own := own_times(schema, sent):
        moments = _fill(own, moments or [None] * rows)
    if (cells := own_ids(schema, sent)) is None:
        made = make_ids(rows, call.id_seed) if ids is None and call.needs_ids else None
        return RowKeys(ids or made, moments)
    found: list[Any] = _fill(cells, ids or make_ids(rows, call.id_seed)) if None in cells else cells
    if ids is not None and list(map(plain_id, ids)) != list(map(plain_id, found)):
        message = (
            f"The rows have ids of their own in {quoted(schema.id_column)}, which replace `ids`."
        )
        call.notices = [*call.notices, Notice(code="ids_replaced", message=message)]
    return RowKeys(found, moments, schema.id_column)


def _fill(own: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    return [other if cell is None else cell for cell, other in zip(own, others, strict=True)]


def format_warnings(call: Call, warnings: list[InputWarning]) -> list[dict[str, Any]]:
    shown = warnings[: MAX_WARNINGS - len(call.notices)]
    if call.role < Role.TRAIN:
        shown = [warning.within(call.predictor.schema_for(call.role)) for warning in shown]
    return [notice.model_dump() for notice in (*call.notices, *map(InputWarning.notice, shown))]


def as_json(document: object) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
