"""Text as word counts."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from app.classifiers.arrays import Matrix

UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
"""Chinese and Japanese, which are written without spaces."""


@cache
def _word() -> re.Pattern[str]:
    """A run of letters, digits and their marks; a currency sign; or one unspaced character."""
    signs = map(chr, range(0x300, 0x2000))
    marks = "".join(sign for sign in signs if unicodedata.category(sign) in ("Mn", "Mc"))
    return re.compile(rf"[{UNSPACED}$£€]|(?:[^\W{UNSPACED}]|[{marks}]){{1,40}}")


def words(text: str) -> list[str]:
    return _word().findall(unicodedata.normalize("NFKC", text).casefold())


def word_counts(texts: Sequence[str | None], vocabulary: Mapping[str, int]) -> Matrix:
    """One sparse row for each text. Words outside the vocabulary are not counted."""
    from scipy import sparse

    columns: list[int] = []
    ends = [0]
    for text in texts:
        columns += [vocabulary[word] for word in words(text or "") if word in vocabulary]
        ends.append(len(columns))
    cells = np.ones(len(columns)), np.array(columns, np.int32), np.array(ends, np.int32)
    counts = sparse.csr_array(cells, shape=(len(texts), len(vocabulary)))
    counts.sum_duplicates()
    return counts
