"""Text as word counts."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from app.classifiers.arrays import Matrix

# A run of letters and digits, a currency sign, or one character of a script written without spaces.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff$£€]|[^\W\u3040-\u30ff\u3400-\u9fff]{1,40}")


def words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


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
