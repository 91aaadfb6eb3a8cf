"""Parse a JSON array of numbers directly into NumPy, without a Python object per number.

This is only a fast path, and it rejects nothing. A body that it does not recognise is validated
whole by Pydantic. Otherwise Pydantic validates the body with the array replaced.
"""

import re
import secrets
import threading
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import orjson

from app.compute.arrays import Floats

PLACEHOLDER = [secrets.randbits(62)]
"""A placeholder for the parsed array. It is random so that no client can send it, which makes
its position in the validated body reliable despite nesting or repeated keys."""

_PLACEHOLDER_TEXT = str(PLACEHOLDER).encode()
_MAX_REUSED_PARSER_BYTES = 512 << 10


class ParsedArray(NamedTuple):
    numbers: Floats
    """A non-empty, finite array of one or two dimensions."""
    envelope: bytes
    """The request body, with the placeholder in place of the array."""


class NumberArrayParser:
    def __init__(self, key: str) -> None:
        self._opening = re.compile(rb'"%s"\s*:\s*(?=\[[\s\[]*[-\d])' % key.encode())

    def parse(self, body: bytes) -> ParsedArray | None:
        """Extract the first array under the key, if it holds numbers or equal-length rows of
        them."""
        if not (opening := self._opening.search(body)):
            return None
        start = opening.end()
        next_key = body.find(b'"', start)
        end = body.rfind(b"]", start, len(body) if next_key < 0 else next_key) + 1
        # If the object is the last in a list, a `]` after its `}` closes that list, not the array.
        if (brace := body.find(b"}", start, end)) >= 0:
            end = body.rfind(b"]", start, brace) + 1
        if (numbers := _parse_numbers(body[start:end])) is None:
            return None
        return ParsedArray(numbers, body[:start] + _PLACEHOLDER_TEXT + body[end:])


_THREAD = threading.local()


def _parse_with_simdjson(text: bytes) -> Floats | None:
    import simdjson

    # A parser reuses its buffers, but holds one document at a time.
    parser = getattr(_THREAD, "parser", None) or simdjson.Parser()
    _THREAD.parser = parser if len(text) <= _MAX_REUSED_PARSER_BYTES else None
    try:
        array: Any = parser.parse(text)
        flat = np.frombuffer(array.as_buffer(of_type="d"))
        # `as_buffer` flattens any nesting, so the shape must be checked separately.
        if not (inner := text.count(b"[", 1)):
            return flat
        if inner == len(array) and (inner == 1 or len(set(map(len, array))) == 1):
            return flat.reshape(inner, -1)
    except (ValueError, TypeError, RuntimeError):
        pass
    return None


def _parse_with_orjson(text: bytes) -> Floats | None:
    """Slower, since it makes a Python object of each number."""
    if b"u" in text or b"l" in text:  # true, false or null, which NumPy would take for numbers
        return None
    try:
        numbers = np.array(orjson.loads(text), np.float64)
    except (ValueError, TypeError):
        return None
    return numbers if numbers.ndim <= 2 and numbers.size else None


# pysimdjson has no wheels from Python 3.14 on.
_parse_numbers = _parse_with_simdjson if find_spec("simdjson") else _parse_with_orjson
