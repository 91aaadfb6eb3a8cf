"""Tokenise text and count its words (bag of words)."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cache, lru_cache

import numpy as np

from app.compute.arrays import Matrix

UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
"""The Chinese and Japanese characters, which are written without spaces between words."""
_ASCII_TOKEN = re.compile(r"\w{1,40}|\$", re.ASCII)
"""The same tokens as the full pattern finds in ASCII, several times sooner."""


@cache
def _compile_token_pattern() -> re.Pattern[str]:
    """A token is a run of letters, digits and combining marks, a currency sign, or one Chinese
    or Japanese character."""
    signs = map(chr, range(0x300, 0x2000))
    marks = "".join(sign for sign in signs if unicodedata.category(sign) in ("Mn", "Mc"))
    return re.compile(rf"[{UNSPACED}$£€]|(?:[^\W{UNSPACED}]|[{marks}]){{1,40}}")


def words(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    return _compile_token_pattern().findall(unicodedata.normalize("NFKC", text).casefold())


def word_counts(texts: Sequence[str | None], vocabulary: Mapping[str, int]) -> Matrix:
    """Return one sparse row of counts for each text. Words not in the vocabulary are ignored."""
    columns: list[int] = []
    ends = [0]
    for text in texts:
        columns += [at for at in map(vocabulary.get, words(text or "")) if at is not None]
        ends.append(len(columns))
    if len(texts) == 1:
        return _count_in_one_row(columns, len(vocabulary))
    from scipy import sparse

    cells = np.ones(len(columns)), np.array(columns, np.int32), np.array(ends, np.int32)
    counts = sparse.csr_array(cells, shape=(len(texts), len(vocabulary)))
    counts.sum_duplicates()
    return counts


def _count_in_one_row(columns: list[int], width: int) -> Matrix:
    """Fill in a copy of an empty row, since SciPy's checks would take longer than the scoring."""
    row, counts = copy(_empty_row(width)), Counter(sorted(columns))
    row.data = np.fromiter(counts.values(), np.float64, len(counts))
    row.indices = np.fromiter(counts, np.int32, len(counts))
    row.indptr = np.array([0, len(counts)], np.int32)
    return row


@lru_cache(maxsize=64)
def _empty_row(width: int) -> Matrix:
    from scipy import sparse

    return sparse.csr_array((1, width))
