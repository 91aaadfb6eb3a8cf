"""Which spellings training takes for one level."""

import numpy as np
import pytest

from tests.learning import learn

WIDENED = float(np.float32(0.1))


def trained(cells):
    labels = [row % 3 == 0 for row in range(len(cells))]
    return learn("lda", [[cell] for cell in cells], labels, types={"x1": "categorical"})


def repeated(counts):
    return [cell for cell, rows in counts.items() for _ in range(rows)]


@pytest.mark.parametrize(
    ("counts", "meant"),
    [
        ({"Yes": 40, "yes": 30, "NO": 30, "no": 25}, {"yes": "Yes", "no": "NO"}),
        ({"Y": 40, "true": 30, "N": 25, "false": 30}, {"true": "Y", "false": "N"}),
        ({"yes": 40, "no": 40, "y": 2}, {"y": "yes"}),
        ({"Yes": 40, "yes": 30, "No": 30, "no": 25, "maybe": 9}, {"yes": "Yes", "no": "No"}),
        ({"Male": 40, "male": 3, "MALE": 2, "Female": 40}, {"male": "Male", "MALE": "Male"}),
        ({"2": 40, "2.0": 30, "many": 30}, {"2.0": "2"}),
        ({WIDENED: 40, 0.5: 30}, {WIDENED: 0.1}),
        ({WIDENED: 40, 0.1: 9, 0.5: 30}, {WIDENED: 0.1}),
    ],
)
def test_a_column_of_mixed_spellings_trains_as_the_clean_one_does(counts, meant):
    cells = repeated(counts)
    mixed, clean = trained(cells), trained([meant.get(cell, cell) for cell in cells])
    assert mixed.pipeline.schema.features == clean.pipeline.schema.features
    rows = [[cell] for cell in counts]
    assert mixed.ask(rows) == clean.ask(rows)
    assert "similar_levels" not in mixed.warnings


@pytest.mark.parametrize(
    ("counts", "is_warned"),
    [
        ({"Polish": 40, "polish": 30}, True),
        ({"AA": 90, "Aa": 9, "aa": 2}, True),
        ({"1.1": 90, "1.10": 2}, True),
        ({"Null": 90, "NULL": 2, "x": 9}, True),
        ({"on": 40, "off": 40, "no": 30}, False),
        ({1 / 3: 40, 0.1 + 0.2: 40}, False),
    ],
)
def test_spellings_that_may_differ_in_meaning_stay_apart(counts, is_warned):
    model = trained(repeated(counts))
    assert model.pipeline.schema.features[0].categories == sorted(map(str, counts))
    assert ("similar_levels" in model.warnings) == is_warned
