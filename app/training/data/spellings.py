"""Which of a training column's spellings are one level.

The level takes its commonest spelling. The others are dropped from the counts, and their rows then
find the level by the rules of `pipeline/cells.py`, as they would in scoring.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from app.pipeline.cells import (
    OPPOSITES,
    TRUTHS,
    Key,
    Levels,
    MissingMarkers,
    caseless_key,
    roundings,
)

RARE_ROWS, RARE_SHARE = 20, 0.2
"""A spelling is rare below both: so many rows, and this share of the commonest spelling's."""
MAX_CODE_LENGTH = 2
"""In codes as short as this, such as the genotypes AA and Aa, letter case often has a meaning."""
MAX_FLOAT32_LENGTH = 14
"""Of a float32 in its shortest form. Widened to a double, it is nearly always longer."""


def merge_spellings(counts: Counter[str], markers: MissingMarkers) -> Counter[str]:
    """The rows of each level, given those of each clean text."""
    groups = group_spellings(sorted(sorted(counts), key=counts.__getitem__, reverse=True))
    names = _flag_levels(groups, counts) or list(dict.fromkeys(_other_levels(groups, counts)))
    if not (dropped := counts.keys() - names):
        return counts
    levels = Levels({name: code for code, name in enumerate(names)}, markers)
    merged = Counter({name: counts[name] for name in names})
    for text in dropped:
        if not (code := levels.code(text)) >= 0:  # Such as NULL, a missing marker, beside Null.
            return counts
        merged[names[int(code)]] += counts[text]
    return merged


def group_spellings(texts: Iterable[str]) -> dict[Key, list[str]]:
    """Group the texts that differ only in letter case, or in how a number is written."""
    groups = defaultdict(list)
    for text in texts:
        groups[caseless_key(text)].append(text)
    return groups


def _is_rare(rows: int, commonest: int) -> bool:
    return rows < min(RARE_ROWS, RARE_SHARE * commonest)


def _flag_levels(groups: dict[Key, list[str]], counts: Counter[str]) -> list[str] | None:
    """The names of true and false, if the column holds just those. Beside on and off, a common
    `no` that has no `yes` is a third state."""
    if not groups or not groups.keys() <= TRUTHS.keys():
        return None
    usual, most = next(iter(groups)), max(counts.values())
    unpaired = [texts[0] for key, texts in groups.items() if OPPOSITES[key] not in groups]
    if not all(_is_rare(counts[text], most) for text in unpaired):
        return None
    return [groups[usual][0], groups[OPPOSITES[usual]][0]]


def _other_levels(groups: dict[Key, list[str]], counts: Counter[str]) -> Iterator[str]:
    for key, texts in groups.items():
        if len(texts) > 1 and not _are_one_level(key, texts, counts):
            yield from texts
        elif isinstance(key, float) and len(texts[0]) > MAX_FLOAT32_LENGTH:
            yield _as_float32(key) or texts[0]
        else:
            yield texts[0]


def _are_one_level(key: Key, texts: list[str], counts: Counter[str]) -> bool:
    """Words that are common in two cases may differ, as Polish and polish do, and each has rows
    enough for an estimate of its own. A rare spelling has not."""
    if not isinstance(key, str):
        return key == int(key)  # 1.1 and 1.10 may be two releases.
    if len(key) <= MAX_CODE_LENGTH:
        return key in ("no", "on")
    return key in TRUTHS or _is_rare(counts[texts[1]], counts[texts[0]])


def _as_float32(number: float) -> str | None:
    """0.1 for 0.10000000149011612. None if the number is no float32 that was widened."""
    shortest = min(roundings(number), key=lambda each: len(repr(each)), default=number)
    return repr(shortest) if shortest != number and number in roundings(shortest) else None
