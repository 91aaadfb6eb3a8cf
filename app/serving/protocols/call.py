"""The input and output of a prediction protocol, and the parsing that protocols share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import orjson
from pydantic import BaseModel

from app.classifiers.arrays import Ints
from app.errors import validate_json
from app.notices import Notice
from app.pipeline.doubts import Doubt
from app.roles import Role
from app.serving.budget import UNLIMITED, Budget
from app.serving.grids import Lifted, Lifter
from app.serving.predictor import Predictor

Message = TypeVar("Message", bound=BaseModel)

MAX_WARNINGS = 50
LIFTED_BYTES_A_MICROSECOND = 300
PARSED_BYTES_A_MICROSECOND = 20


class Call(NamedTuple):
    predictor: Predictor
    body: bytes
    role: Role
    json_length: str | None = None
    """The `Inference-Header-Content-Length` header, sent when binary tensors follow the JSON."""
    budget: Budget = UNLIMITED
    notices: Sequence[Notice] = ()
    """Warnings about the request itself, which the response lists before those about its rows."""


class Reply(NamedTuple):
    body: bytes
    doubts: list[Doubt]
    choices: Ints | None
    """The index of each row's predicted class."""
    json_length: int | None = None


Protocol = Callable[[Call], Reply]


def lifted(lifter: Lifter, text: bytes, budget: Budget) -> Lifted | None:
    budget.allow(len(text) / LIFTED_BYTES_A_MICROSECOND)
    return lifter.lift(text)


def parsed(shape: type[Message], text: bytes, budget: Budget) -> Message:
    budget.allow(len(text) / PARSED_BYTES_A_MICROSECOND)
    return validate_json(shape, text)


def warnings(call: Call, doubts: list[Doubt]) -> list[dict[str, Any]]:
    of_rows = [doubt.notice() for doubt in doubts[: MAX_WARNINGS - len(call.notices)]]
    return [notice.model_dump() for notice in (*call.notices, *of_rows)]


def as_json(document: object) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
