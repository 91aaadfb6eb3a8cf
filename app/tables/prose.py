"""Telling messages from the names of categories."""

MIN_MEAN_WORDS = 3
MANY_DISTINCT = 200


def is_prose(cells: int, distinct: int, words: int) -> bool:
    """Whether a column of strings is `text`: several words a cell, and cells seldom repeated.

    `cells` counts those that are not missing, and `words` their blank-separated words.
    """
    return words >= MIN_MEAN_WORDS * cells > 0 and (
        distinct > MANY_DISTINCT or 2 * distinct > cells
    )
