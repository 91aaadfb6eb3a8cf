"""Wrapping or shortening names to fit a chart, so that names which differ still look different."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate, takewhile
from unicodedata import east_asian_width

_LAST_WORD = re.compile(r"(?<![^\W_])[^\W_]{1,8}\Z")


def width(text: str) -> int:
    """In letters. An East Asian character takes the room of two."""
    return sum(1 + (east_asian_width(character) in "WF") for character in text)


def wrap(names: Iterable[str], letters: int, most_lines: int = 3) -> dict[str, list[str]]:
    """Each name's lines. One that so many lines cannot hold is shortened instead."""
    wrapped = {
        name: textwrap.wrap(name, letters * len(name) // width(name)) if name.strip() else [name]
        for name in names
    }
    short = abbreviate((name for name in wrapped if len(wrapped[name]) > most_lines), letters)
    return wrapped | {name: [text] for name, text in short.items()}


def shorten(text: str, letters: int) -> str:
    """Cut in the middle, since long names often differ only at their ends."""
    if width(text) <= letters:
        return text
    return f"{_head(text, letters // 2)}…{_head(text[::-1], (letters - 1) // 2)[::-1]}"


def abbreviate(names: Iterable[str], letters: int) -> dict[str, str]:
    """A different short form for each name. Where two would be cut alike, they keep the part in
    which they differ; if that does not fit either, they are numbered."""
    alike = defaultdict(list)
    for name in (short := dict.fromkeys(names, "")):
        alike[shorten(name, letters)].append(name)
    for cut, group in alike.items():
        short |= _differences(group, letters) if len(group) > 1 else {group[0]: cut}
    uses = Counter(short.values())
    return {
        name: f"{shorten(cut, letters - 2 - len(str(n)))} #{n}" if uses[cut] > 1 else cut
        for n, (name, cut) in enumerate(short.items(), 1)
    }


def _differences(names: list[str], letters: int) -> dict[str, str]:
    """Each name without the end that all share, after as much of their shared start as fits."""
    start = _shared_start(names)
    end = _shared_start([name[len(start) :][::-1] for name in names])
    middles = [name[len(start) : len(name) - len(end)] for name in names]
    room = letters - bool(start) - bool(end)
    cut = {middle: shorten(middle, room) for middle in middles}
    if (start or end) and room > 5:
        cut = abbreviate(middles, room)
    head = _head(start, room - max(map(width, cut.values())))
    head += "…" * (head != start)
    return {
        name: f"{head}{cut[middle]}{'…' * bool(end)}"
        for name, middle in zip(names, middles, strict=True)
    }


def _shared_start(names: list[str]) -> str:
    """It does not end within a short word or number, so that `10` and `11` stay whole."""
    shared = takewhile(lambda place: len(set(place)) == 1, zip(*names, strict=False))
    return _LAST_WORD.sub("", "".join(place[0] for place in shared))


def _head(text: str, letters: int) -> str:
    return text[: sum(used <= letters for used in accumulate(map(width, text[:letters])))]
