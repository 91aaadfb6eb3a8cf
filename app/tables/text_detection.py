"""Telling messages from the names of categories."""

from app.pipeline.words import UNSPACED

WORD_BREAK = rf"\s+|[{UNSPACED}]{{4}}"
"""Where there are no spaces, every four characters count as a word."""
MIN_MEAN_WORDS = 3
MANY_DISTINCT = 200


def is_free_text(cells: int, distinct: int, words: int) -> bool:
    """Whether a column of strings is `text`: several words a cell, and cells seldom repeated.

    `cells` counts those that are not missing, and `words` their words.
    """
    return words >= MIN_MEAN_WORDS * cells > 0 and (
        distinct > MANY_DISTINCT or 2 * distinct > cells
    )
