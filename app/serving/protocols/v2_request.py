"""Reading a request of the Open Inference Protocol (KServe v2)."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, Json, model_validator

from app.core.errors import Invalid
from app.core.ids import MAX_ID_LENGTH, RowId, RowIds
from app.core.values import listed, quoted
from app.pipeline.batch import Batch
from app.pipeline.row_keys import RowTimes, own_ids
from app.pipeline.rows import RawRows, RowFormat
from app.serving.number_arrays import PLACEHOLDER, NumberArrayParser
from app.serving.predictor import CELLS_PER_MICROSECOND
from app.serving.protocols.call import Call, parse_array, parse_message
from app.serving.protocols.tensors import Array, Tensor, V2Message

JSON_LENGTH = "Inference-Header-Content-Length"
NUMBERS_PER_MICROSECOND = 100
MAX_CHECKED_PARAMETERS = 20

_ARRAY_PARSER = NumberArrayParser("data")


class _OutputParameters(V2Message):
    binary_data: bool | None = None
    classification: None = None
    """Triton's top-k extension changes an output's meaning, so it is refused, not ignored."""


class RequestedOutput(V2Message):
    name: Literal["predict", "predict_proba"]
    parameters: _OutputParameters | None = None


class InferOptions(V2Message):
    binary_data_output: bool = False
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    unknown_keys: Literal["refuse", "ignore"] = "refuse"
    missing_keys: Literal["refuse", "impute"] = "refuse"
    ids: Json[RowIds] | None = None
    """One id for each row, as a JSON array in a string, since parameters hold only scalars."""
    times: Json[RowTimes] | None = None
    """When each row was true, in the same form."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_misspellings(cls, given: object) -> object:
        """The protocol's clients add parameters of their own, so only a near miss is refused."""
        for name in islice(given, MAX_CHECKED_PARAMETERS) if isinstance(given, dict) else ():
            if name not in cls.model_fields and (meant := _find_option(name[:40].lower())):
                raise ValueError(f"{quoted(name)} is unknown. Did you mean {quoted(meant)}?")
        return given

    def form(self, columns: tuple[str, ...] | None) -> RowFormat:
        return RowFormat(columns, self.unknown_keys == "ignore", self.missing_keys == "impute")


@lru_cache(maxsize=64)
def _find_option(name: str) -> str | None:
    options = InferOptions.model_fields.keys() - {"binary_data_output", "ids", "times"}
    return next(iter(get_close_matches(name, options, 1, 0.8)), None)


class InferRequest(V2Message):
    id: str | None = None
    parameters: InferOptions | None = None
    inputs: list[Tensor] = Field(min_length=1, fail_fast=True)
    outputs: Annotated[list[RequestedOutput], Field(max_length=2)] | None = None

    @property
    def options(self) -> InferOptions:
        return self.parameters or _DEFAULTS

    def row_ids(self, call: Call, sent: RawRows) -> list[RowId] | None:
        """Without `ids` or an id of its own, a single row is logged under the request's `id`."""
        if self.options.ids is None and call.needs_ids and len(sent.rows) == 1 and self.id:
            is_usable = len(self.id) <= MAX_ID_LENGTH and not own_ids(
                call.predictor.rows.schema, sent
            )
            return [self.id] if is_usable else None
        return self.options.ids


_DEFAULTS = InferOptions()

ParsedRequest = tuple[InferRequest, Batch, RawRows]


def read(call: Call) -> ParsedRequest:
    text, binary = _split(call)
    return (None if binary else parse_fast(call, text)) or parse_general(call, text, binary)


def parse_general(call: Call, text: bytes, binary: memoryview) -> ParsedRequest:
    request = parse_message(InferRequest, text, call.budget)
    _check_size(call, request.inputs[0].shape[0])
    arrays = list(_arrays(call, request.inputs, binary))
    names = _feature_names(call, request.inputs)
    form = request.options.form(names)
    if all(array.dtype.kind in "fiu" for array in arrays):
        call.budget.allow(sum(array.size for array in arrays) / NUMBERS_PER_MICROSECOND)
        with np.errstate(invalid="ignore"):
            numbers = np.column_stack(arrays).astype(np.float64, copy=False)
        if np.isfinite(numbers).all() and (batch := call.predictor.as_batch(numbers, form)):
            return request, batch, RawRows(batch.values)
    call.budget.allow(sum(array.size for array in arrays) / CELLS_PER_MICROSECOND)
    if names is None:
        rows = arrays[0].tolist()
    else:
        vectors = _vector_names(call)
        columns = (
            (array if name in vectors else array.ravel()).tolist()
            for name, array in zip(names, arrays, strict=True)
        )
        rows = list(map(list, zip(*columns, strict=True)))
    return request, call.predictor.validate(rows, form, call.budget), RawRows(rows, names)


def parse_fast(call: Call, text: bytes) -> ParsedRequest | None:
    """Parse a request of one [n, d] tensor of JSON numbers quickly. Return None for any other."""
    if not (found := parse_array(call, _ARRAY_PARSER, text)):
        return None
    with suppress(Invalid):
        request = parse_message(InferRequest, found.envelope, call.budget)
        tensor, numbers = request.inputs[0], found.numbers
        if (
            tensor.data != PLACEHOLDER
            or tensor.binary_size is not None
            or _feature_names(call, request.inputs)
        ):
            return None
        n, d = tensor.shape
        if numbers.shape in ((n, d), (n * d,)) and (
            batch := call.predictor.as_batch(numbers.reshape(n, d), RowFormat())
        ):
            _check_size(call, n)
            return request, batch, RawRows(batch.values)
    return None


def _split(call: Call) -> tuple[bytes, memoryview]:
    declared, size = call.json_length or str(len(call.body)), len(call.body)
    if not (declared.isdecimal() and len(declared) < 20 and int(declared) <= size):
        detail = f"{JSON_LENGTH} is {quoted(declared)}, but the body has {size:,} bytes."
        raise Invalid("invalid_request", detail)
    return call.body[: int(declared)], memoryview(call.body)[int(declared) :]


def _check_size(call: Call, rows: int) -> None:
    call.budget.allow(call.predictor.admit(rows))


def _arrays(call: Call, tensors: list[Tensor], binary: memoryview) -> Iterator[Array]:
    if (declared := sum(tensor.binary_size or 0 for tensor in tensors)) != len(binary):
        raise Invalid(
            "invalid_request",
            f"The inputs' `binary_data_size` adds up to {declared:,}, but {len(binary):,} bytes "
            f"follow the JSON. Check it, and the {JSON_LENGTH} header.",
        )
    if any(tensor.datatype == "BYTES" for tensor in tensors):
        call.budget.allow(len(binary) / CELLS_PER_MICROSECOND)
    for tensor in tensors:
        if (size := tensor.binary_size) is None:
            yield tensor.from_json()
        else:
            yield tensor.from_bytes(binary[:size])
            binary = binary[size:]


def _vector_names(call: Call) -> set[str]:
    schema = call.predictor.rows.schema
    return {schema.names[position] for position in schema.vector_columns}


def _feature_names(call: Call, tensors: list[Tensor]) -> tuple[str, ...] | None:
    """The feature that each tensor holds, or None for one tensor that holds them all."""
    features, first = call.predictor.rows.schema.names, tensors[0]
    n, vectors = first.shape[0], _vector_names(call)
    are_columns = all(
        tensor.shape[0] == n and (tensor.shape[1:] in ([], [1]) or tensor.name in vectors)
        for tensor in tensors
    )
    if are_columns and (len(tensors) > 1 or first.name in features):
        return tuple(tensor.name for tensor in tensors)
    if len(tensors) == 1 and len(first.shape) == 2:
        return tuple(features) if vectors == {*features} and len(features) == 1 else None
    raise Invalid(
        "invalid_request",
        f"The inputs' shapes are {listed(tensor.shape for tensor in tensors)}. Send one tensor of "
        f"shape [rows, {len(features)}], or one of shape [rows] for each of {listed(features)}."
        + " A vector takes the shape [rows, length]."
        * bool(vectors),
    )
