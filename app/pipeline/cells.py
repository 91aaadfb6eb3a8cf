"""What a cell means to a model. Every route, in training and in scoring, follows these rules.

1. A cell that equals one of the model's levels is that level.
2. Otherwise it is cleaned, and is the level that has the same clean text or the same number.
3. Otherwise it is missing if it is blank or a missing marker.
4. Otherwise it is the only level that differs from it just in letter case, in the precision of a
   number, or in the spelling of a flag's true and false.
5. Otherwise it is unseen.
"""

import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from typing import Literal

import numpy as np

from app.core.errors import Choice, Invalid
from app.core.values import Cell, Label, as_text, listed, quoted
from app.pipeline import dates
from app.pipeline.batch import UNSEEN

MAX_CLASS_CHOICES = 10
USUAL_MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "?", "null", "NULL", "NaN", "nan", r"\N")
# From U+2000 to U+200B are the typographic spaces; U+200E and U+200F mark the text's direction.
BLANKS = " \t\n\r\0\u00a0\u200e\u200f\u202f\u205f\u2060\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200C))
)
NO_BREAK_SPACES = "\u00a0\u202f"
BOOLEANS = ("true", "false")
FLAGS = (BOOLEANS, ("yes", "no"), ("t", "f"), ("y", "n"), ("on", "off"), ("1", "0"))
"""The usual ways to write true and false."""
MAX_EXACT_INTEGER = 2**53
"""From here on, a double cannot tell one whole number from the next."""
NUMBER_PATTERN = "[-+]?((0|[1-9][0-9]{0,30})([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+][0-9]{1,3})?"
"""A leading zero (007) or an exponent with no sign (1E5) makes a code, and not a number.
Exports use this pattern too, so it keeps to the POSIX syntax."""

Key = str | float | Decimal

_NUMBER = re.compile(NUMBER_PATTERN)
_NO_BREAK_SPACE = re.compile(f"[{NO_BREAK_SPACES}]")
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,(?![0-9]{3}$)[0-9]+")  # 9,999 may be thousands
_FULL_WIDTH_NUMBER = re.compile(r"[-+.,%0-9\uff05\uff0b-\uff0e\uff10-\uff19]+")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_MAX_COMPARED_LEVELS = 30
_MAX_COMPARED_LENGTH = 100


def clean_text(text: str) -> str:
    """Trim blanks, compose accents, and make no-break spaces and full-width numbers plain."""
    text = text.strip(BLANKS)
    if text.isascii():
        return text
    form: Literal["NFC", "NFKC"] = "NFKC" if _FULL_WIDTH_NUMBER.fullmatch(text) else "NFC"
    return _NO_BREAK_SPACE.sub(" ", unicodedata.normalize(form, text))


def clean_category(cell: bool | int | float | str) -> str:
    """The level that training makes of a cell. TRUE, True and JSON's true are all "true"."""
    text = clean_text(as_text(cell))
    return text.lower() if text.lower() in BOOLEANS else text


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def are_short_codes(levels: Collection[str]) -> bool:
    """True if most levels are abbreviations, such as EMEA or DE, among which NA may be one too."""
    codes = [level for level in levels if re.fullmatch("[A-Z]{2,5}", level)]
    are_answers = any(level.lower() in ("yes", *BOOLEANS) for level in levels)
    return not are_answers and 0 < len(levels) <= 2 * len(codes)


def lower_case(text: str) -> str:
    """Each letter becomes one letter, whatever stands beside it, so that exports can do it too."""
    return text.replace("İ", "i").lower().replace("ς", "σ")


def _key(text: str) -> Key:
    """Of a clean text. Equal for all spellings of one value, such as 2 and 2.0."""
    if not is_number(text):
        return text
    return number if abs(number := float(text)) < MAX_EXACT_INTEGER else Decimal(text)


def caseless_key(text: str) -> Key:
    """Of a clean text. Equal for all spellings of one value, in any letter case."""
    return lower_case(key) if isinstance(key := _key(text), str) else key


TRUTHS = {_key(word): word == pair[0] for pair in FLAGS for word in pair}
"""By `caseless_key`, what each spelling of a boolean means."""
OPPOSITES = {_key(a): _key(b) for pair in FLAGS for a, b in (pair, pair[::-1])}


def flag_as_number(cell: object) -> object:
    """1 or 0 for a boolean, or a text that spells one. Any other cell is returned as it is."""
    truth = TRUTHS.get(caseless_key(clean_category(cell))) if isinstance(cell, bool | str) else None
    return cell if truth is None else int(truth)


def string_as_number(markers: "MissingMarkers", cell: object) -> object:
    """The number that a text spells, or None if it is missing. Any other cell stays as it is."""
    if not isinstance(cell, str):
        return cell
    return None if cell in markers else float(text) if is_number(text := clean_text(cell)) else cell


def roundings(number: float) -> set[float]:
    """What a fraction becomes in float32, whether widened again or printed, and in the 15 digits
    that spreadsheets, R and SQLite print. A whole number is left out, as it may be another code."""
    if number.is_integer():
        return set()
    single = np.float32(number)
    found = {float(single), float(str(single)), *(float(f"{x:.15g}") for x in (number, single))}
    return {each for each in found if not each.is_integer()}


class MissingMarkers:
    """The cells that mean "no value". A number or an ISO 8601 date matches by value."""

    def __init__(self, markers: Iterable[str]) -> None:
        self.texts = ["", *map(clean_text, markers)]
        self.numbers = sorted({number for text in self.texts for number in _numbers_of(text)})
        self.microseconds: list[int] = []
        for text in filter(_ISO_DATE.match, self.texts):
            with suppress(ValueError):
                self.microseconds.append(dates.microseconds(text))
        self.keys = {_key(clean_category(text)) for text in self.texts}
        self.keys |= {x for key in self.keys if isinstance(key, float) for x in roundings(key)}

    def __contains__(self, cell: bool | int | float | str) -> bool:
        return _key(clean_category(cell)) in self.keys


def _numbers_of(marker: str) -> list[float]:
    """The marker's value. One such as -99.9 has a second, which it takes when sent as float32."""
    try:
        number = float(marker.replace(",", ".") if _DECIMAL_COMMA.fullmatch(marker) else marker)
    except ValueError:
        return []
    if math.isnan(number):
        return []
    with np.errstate(over="ignore"):
        single = float(np.float32(number))
    # 999999999 would become 1000000000, which may be a real value.
    is_ordinary = math.isinf(single) or (single.is_integer() and abs(single) < 2**63)
    return [number] if is_ordinary else [number, single]


class Levels:
    """Finds the code of a cell among a feature's categories, or among a model's classes."""

    def __init__(self, codes: Mapping[str, int], markers: MissingMarkers) -> None:
        self._exact, self._markers = codes, markers
        # Where several levels share a key, a clean one wins, and otherwise the first.
        clean = {level: clean_category(level) for level in codes}
        ordered = sorted(codes, key=lambda level: level != clean[level])[::-1]
        self._by_text = {clean[level]: codes[level] for level in ordered}
        self._by_key = {_key(clean[level]): codes[level] for level in ordered}

    def code(self, cell: Cell) -> float:
        """The level's code; NaN if the cell is missing, or `UNSEEN`."""
        if (code := self.strict_code(cell)) != UNSEEN:
            return code
        assert cell is not None
        return self.alternatives.get(caseless_key(clean_category(cell)), UNSEEN)

    def strict_code(self, cell: Cell) -> float:
        """As `code`, but without the `alternatives`."""
        if cell is None:
            return math.nan
        if (code := self._exact.get(as_text(cell))) is not None:
            return code
        key = _key(text := clean_category(cell))
        if (code := self._by_text.get(text, self._by_key.get(key))) is not None:
            return code
        return math.nan if key in self._markers.keys else UNSEEN

    @cached_property
    def alternatives(self) -> dict[Key, int]:
        """By `caseless_key`, the code of each spelling that can mean only one level."""
        own = [(caseless_key(text), code) for text, code in self._by_text.items()]
        others: list[tuple[Key, int]] = []
        for text, (key, code) in zip(self._by_text, own, strict=True):
            if isinstance(key, float):
                others += [(number, code) for number in roundings(key)]
            elif not text.isascii():  # Upper case loses letters: Straße becomes STRASSE.
                others.append((caseless_key(clean_text(text.upper())), code))
        if len(keys := {key for key, _ in own}) == 2 and keys == set(map(OPPOSITES.get, keys)):
            others += [(k, code) for key, code in own for k in TRUTHS if TRUTHS[k] == TRUTHS[key]]
        return _unambiguous(pair for pair in others if pair[0] not in keys) | _unambiguous(own)

    def nearest(self, cell: bool | int | float | str) -> str | None:
        """The level that an unseen cell was probably meant to be."""
        text = as_text(cell)
        if len(text) > _MAX_COMPARED_LENGTH:
            return None
        key, levels = loose_key(text), self._by_loose_key
        if key not in levels and len(levels) <= _MAX_COMPARED_LEVELS and not key.isdecimal():
            key = next(iter(get_close_matches(key, levels, 1, 0.8)), key)
        return levels.get(key)

    @cached_property
    def _by_loose_key(self) -> dict[str, str]:
        return {loose_key(level): level for level in reversed(list(self._exact))}


def _unambiguous(pairs: Iterable[tuple[Key, int]]) -> dict[Key, int]:
    """The keys that come with only one code."""
    codes: dict[Key, int] = {}
    for key, code in pairs:
        codes[key] = code if codes.get(key, code) == code else UNSEEN
    return {key: code for key, code in codes.items() if code != UNSEEN}


def loose_key(text: str) -> str:
    """Equal for texts that differ in case, accents, punctuation or leading zeros only."""
    folded = unicodedata.normalize("NFKD", clean_text(text)).casefold()
    if is_number(digits := folded.lstrip("0") or "0"):
        return f"{Decimal(digits).normalize():f}"
    return "".join(filter(str.isalnum, folded)) or folded


class LabelMap:
    """Renames labels before they are used. Its keys match as levels do.

    A key does not stand for another spelling that is a class of its own: with {"a": "b"}, the
    label A may be one. Training has no classes yet, so there it never does.
    """

    def __init__(self, renamed: Mapping[str, Label], classes: Levels | None = None) -> None:
        self._labels, self._classes = list(renamed.values()), classes
        self._keys = Levels({key: at for at, key in enumerate(renamed)}, MissingMarkers([]))
        values = {as_text(label): at for at, label in enumerate(self._labels)}
        self._values = Levels(values, MissingMarkers([]))

    def __call__(self, label: Label) -> Label:
        is_unknown = self._classes is not None and self._classes.strict_code(label) == UNSEEN
        code = self._keys.code(label) if is_unknown else self._keys.strict_code(label)
        return self._labels[int(code)] if code >= 0 else label

    def apply(self, labels: Sequence[Label]) -> list[Label]:
        """For training, where all labels must still be of one type."""
        renamed = list(map(self._rename_or_respell, labels)) if self._labels else list(labels)
        check_one_type(renamed)
        return renamed

    def _rename_or_respell(self, label: Label) -> Label:
        """With {"no": 0}, the labels "0" and "0.0" are that same class."""
        code = self._keys.strict_code(label)
        if code == UNSEEN:
            code = self._values.strict_code(label)
        return self._labels[int(code)] if code >= 0 else label


def check_one_type(labels: Iterable[Label]) -> None:
    if len(examples := {type(label): label for label in labels}) > 1:
        detail = (
            f"`label_map` leaves labels of different types, such as {listed(examples.values())}."
        )
        raise Invalid.at(["label_map"], "invalid_labels", f"{detail} Map them all to one type.")


class ClassMatcher:
    """Finds which of a model's classes each label of new data is."""

    def __init__(
        self,
        classes: Sequence[Label],
        markers: Iterable[str] = (),
        label_map: Mapping[str, Label] | None = None,
    ) -> None:
        codes = {as_text(label): k for k, label in enumerate(classes)}
        self._levels = Levels(codes, MissingMarkers(markers))
        self._classes, self._label_map = classes, label_map or {}
        self._rename = LabelMap(self._label_map, self._levels)

    def find(self, label: Label) -> int | None:
        code = self._levels.code(self._rename(label))
        return int(code) if code >= 0 else None

    def match(self, labels: Sequence[Label]) -> list[Label | None]:
        """Each label's class, or None where it is missing. An unknown label is refused."""
        codes = [self._levels.code(self._rename(label)) for label in labels]
        if unknown := [label for label, code in zip(labels, codes, strict=True) if code == UNSEEN]:
            raise self._unknown(sorted(unknown))
        return [None if math.isnan(code) else self._classes[int(code)] for code in codes]

    def _unknown(self, labels: Sequence[Label]) -> Invalid:
        near = self._levels.nearest(labels[0])
        likely = self._classes[0 if near is None else int(self._levels.code(near))]
        example = json.dumps({as_text(labels[0])[:80]: likely}, ensure_ascii=False)
        detail = (
            f"The data has the labels {listed(labels)}, which the model does not know. Its "
            f"classes are {listed(self._classes, 30)}. If they are other spellings, say so in "
            f"`label_map`, such as {example}."
        )
        offered = dict.fromkeys([likely, *self._classes[:MAX_CLASS_CHOICES]])
        choices = (
            Choice(
                label=f"{quoted(labels[0])} means {quoted(one)}",
                fields={"label_map": {**self._label_map, as_text(labels[0]): one}},
            )
            for one in offered
        )
        return Invalid.at(["data"], "unknown_class", detail, choices)


def near_level_hint(levels: Levels, cells: Iterable[Cell]) -> str:
    """A sentence that names the level nearest to the first of these unseen cells that has one."""
    for cell in cells:
        if cell is not None and (near := levels.nearest(cell)) is not None:
            return f" For {quoted(cell)}, did you mean {quoted(near)}?"
    return ""
