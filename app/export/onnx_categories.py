"""The ONNX nodes that turn a category's text into its code.

ONNX cannot trim a text, and changes its case only by a locale of the machine that runs it. So a
text that is not exactly a level is matched by regular expressions.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
from onnx import TensorProto, numpy_helper

from app.compute.arithmetic import CategoryInput
from app.export.categories import NUMBER, TRIMMED, exceptions, other_forms, unreadable
from app.export.onnx_builder import NodeBuilder

MISSING = -1
"""The code of a missing cell or an unseen level, where the model refuses one."""
BEYOND = 1 << 30
"""No table has a row for this code, so the run fails."""
MAX_PATTERN_LENGTH = 20_000
"""A longer expression is split, since the runtime limits the memory of each."""


def read_category(build: NodeBuilder, read: CategoryInput, missing_values: list[str]) -> str:
    """Return the tensor of codes. In each table, NaN stands for a text that it does not hold."""
    text, special = read.feature, exceptions(read, missing_values)
    exact = _encode(build, text, special | read.levels)
    trimmed = {re.escape(x): code for x, code in special.items() if x == x.strip(TRIMMED)}
    found = [
        _match(build, text, trimmed),
        _match(build, text, {_in_any_case(each): code for each, code in read.lower_case.items()}),
    ]
    if read.numbers:
        is_number = _matches(build, text, [NUMBER.regex])
        digits = build.node("Where", is_number, text, build.constant("NaN", object))
        number = build.node("Cast", digits, to=TensorProto.DOUBLE)
        found.append(_encode(build, number, dict(read.numbers)))
    code = build.constant(MISSING if read.if_unseen is None else read.if_unseen)
    if patterns := [pattern.regex for pattern in unreadable(read)]:
        beyond = build.constant(BEYOND)
        code = build.node("Where", _matches(build, text, patterns), beyond, code)
    for table in reversed([exact, *found]):
        code = build.coalesce(table, code)
    return code


def _encode(
    build: NodeBuilder, x: str, codes: Mapping[str, int | None] | Mapping[float, int | None]
) -> str:
    keys = np.array(list(codes), object if isinstance(next(iter(codes)), str) else np.float64)
    values = [MISSING if code is None else code for code in codes.values()]
    found = build.node(
        "LabelEncoder",
        x,
        domain="ai.onnx.ml",
        keys_tensor=numpy_helper.from_array(keys),
        values_int64s=values,
        default_int64=MISSING - 1,
    )
    return _nan_if(build, build.node("Cast", found, to=TensorProto.DOUBLE), MISSING - 1)


def _match(build: NodeBuilder, text: str, codes: Mapping[str, int | None]) -> str:
    """The code of the one expression that matches. Each bit of the code takes one test, of all the
    expressions whose code has that bit. The codes are shifted, so that no match gives 0."""
    shift, total = 1 - MISSING, build.constant(0)
    shifted = {regex: (MISSING if code is None else code) + shift for regex, code in codes.items()}
    for bit in (1 << k for k in range(max(shifted.values(), default=0).bit_length())):
        if having := [regex for regex, code in shifted.items() if code & bit]:
            more = build.node("Add", total, build.constant(bit))
            total = build.node("Where", _matches(build, text, having), more, total)
    return build.node("Sub", _nan_if(build, total, 0), build.constant(shift))


def _nan_if(build: NodeBuilder, x: str, value: float) -> str:
    return build.where("Equal", x, build.constant(value), build.constant(np.nan), x)


def _matches(build: NodeBuilder, text: str, regexes: list[str]) -> str:
    """Whether the text, once trimmed, matches any of the expressions."""
    if len(regexes) > 1 and sum(map(len, regexes)) > MAX_PATTERN_LENGTH:
        half = len(regexes) // 2
        halves = (_matches(build, text, part) for part in (regexes[:half], regexes[half:]))
        return build.node("Or", *halves)
    blanks = _any_of(TRIMMED) + "*"
    return build.node("RegexFullMatch", text, pattern=f"{blanks}(?:{'|'.join(regexes)}){blanks}")


def _in_any_case(text: str) -> str:
    return "".join(map(_any_form, text))


@cache
def _any_form(character: str) -> str:
    return _any_of(character + other_forms(character))


def _any_of(characters: Iterable[str]) -> str:
    return f"[{''.join(map(re.escape, characters))}]"
