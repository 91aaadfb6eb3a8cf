"""A JSON array of numbers read straight into NumPy, with no Python object for each number.

This is only a shortcut. It refuses nothing: whatever it does not recognise goes to the Pydantic
schema whole, and so does the rest of a body that it does.
"""

import re
import secrets
import threading
from typing import Any, NamedTuple

import numpy as np
import simdjson

from app.classifiers.arrays import Floats

STAND_IN = [secrets.randbits(62)]
"""Takes the array's place in the body. No caller can guess it, so where the schema then finds it
is where the array stood, whatever the body's nesting or repeated keys."""

_STAND_IN_TEXT = str(STAND_IN).encode()
_KEPT_BYTES = 512 << 10


class Lifted(NamedTuple):
    numbers: Floats
    """Finite, not empty, and of one or two dimensions."""
    envelope: bytes
    """The body, with `STAND_IN` for the numbers."""


class Lifter:
    def __init__(self, key: str) -> None:
        self._opening = re.compile(rb'"%s"\s*:\s*(?=\[[\s\[]*[-\d])' % key.encode())

    def lift(self, body: bytes) -> Lifted | None:
        """Take out the first array under the key, if it holds numbers or equal rows of them."""
        if not (opening := self._opening.search(body)):
            return None
        start = opening.end()
        next_key = body.find(b'"', start)
        end = body.rfind(b"]", start, len(body) if next_key < 0 else next_key) + 1
        # In the last object of a list, the `]` after the `}` is that list's.
        if (brace := body.find(b"}", start, end)) >= 0:
            end = body.rfind(b"]", start, brace) + 1
        if (numbers := _numbers(body[start:end])) is None:
            return None
        return Lifted(numbers, body[:start] + _STAND_IN_TEXT + body[end:])


class _Kept(threading.local):
    """A parser keeps its buffers, which saves allocating them, and serves one text at a time."""

    def __init__(self) -> None:
        self.parser = simdjson.Parser()


_KEPT = _Kept()


def _numbers(text: bytes) -> Floats | None:
    parser = _KEPT.parser if len(text) <= _KEPT_BYTES else simdjson.Parser()
    try:
        array: Any = parser.parse(text)
        flat = np.frombuffer(array.as_buffer(of_type="d"))
        # The parser flattens any nesting, so the shape needs a proof of its own.
        if not (inner := text.count(b"[", 1)):
            return flat
        if inner == len(array) and (inner == 1 or len(set(map(len, array))) == 1):
            return flat.reshape(inner, -1)
    except (ValueError, TypeError, RuntimeError):
        pass
    return None
