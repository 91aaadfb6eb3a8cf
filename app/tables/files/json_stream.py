"""JSON records one at a time. Arrow's reader takes no array, nor a column that changes type."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from app.errors import Invalid
from app.limits import MB
from app.tables.files.payload import MAX_RECORD_CHARS, Text
from app.values import quoted

_BLANKS = re.compile(r"\s*")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class Entry(NamedTuple):
    line: int
    chars: int
    record: dict[str, Any]
    fault: str | None = None


def line_entries(text: Text) -> Iterator[Entry]:
    for number, line in enumerate(iter(text.line, ""), 1):
        if not line.isspace():
            try:
                yield Entry(number, len(line), _record(_DECODER.decode(line), line))
            except (ValueError, RecursionError) as error:
                yield Entry(number, len(line), {}, _fault(error))


def array_entries(text: Text) -> Iterator[Entry]:
    """The array's records. A broken one refuses the file, since its end cannot be found."""
    cursor = _Cursor(text)
    try:
        cursor.skip("[")
        more = not cursor.skip("]")
        while more:
            yield cursor.entry()
            more = cursor.skip(",")
            if not more and not cursor.skip("]"):
                raise ValueError("the array is not closed")
        if cursor.peek():
            raise ValueError("text follows the array")
    except (ValueError, RecursionError) as error:
        if isinstance(error, UnicodeDecodeError):
            raise
        raise Invalid("broken_line", f"Line {cursor.line} {_fault(error)}") from None


class _Cursor:
    """A position in a window that slides over the text."""

    def __init__(self, text: Text) -> None:
        self.line = 1
        self._text = text
        self._window = ""
        self._at = 0

    def peek(self) -> str:
        """The next character that is no blank, or "" at the end."""
        while True:
            blanks = _BLANKS.match(self._window, self._at)
            self._advance(blanks.end() if blanks else self._at)
            if self._at < len(self._window) or not self._slide():
                return self._window[self._at : self._at + 1]

    def skip(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def entry(self) -> Entry:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self._at)
                break
            except json.JSONDecodeError:
                if len(self._window) - self._at > MAX_RECORD_CHARS or not self._slide():
                    raise
        entry = Entry(self.line, end - self._at, _record(value, self._window[self._at : end]))
        self._advance(end)
        return entry

    def _advance(self, end: int) -> None:
        self.line += self._window.count("\n", self._at, end)
        self._at = end

    def _slide(self) -> bool:
        more = self._text.read(MB)
        self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it repeats the key {quoted(key)}")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _record(value: object, written: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{quoted(value)} is no object")
    if _ESCAPED_SURROGATE.search(written):
        json.dumps(value, ensure_ascii=False).encode()  # raises on half of a surrogate pair
    return value


def _fault(error: Exception) -> str:
    reason = error.msg if isinstance(error, json.JSONDecodeError) else error
    return (
        f"is no sound JSON record ({reason}). Send one object per row: each on a line of its own, "
        "or all in one array."
    )
