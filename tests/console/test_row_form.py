"""The form that tries one row, on tables that a browser or rounding could misrepresent."""

import pytest

from tests.console.reading import by_id, text, visit
from tests.uploads import created


def trial(client, name, rows, form=None):
    data = {"rows": rows, "labels": ["a", "b"] * (len(rows) // 2)}
    request = {"algorithm": "lda", "data": data, "validation": None}
    created(client.post(f"/models/{name}/train", json=request))
    return visit(client, f"/console/models/{name}/predict", form=form)


@pytest.mark.parametrize("line_break", ["\n", "\r", "\r\n"])
def test_a_category_with_a_line_break_survives_the_browser(client, name, line_break):
    rows = [["other"], [f"two{line_break}lines"]] * 3
    page = trial(client, name, rows, {"f0": "two\r\nlines"})
    assert text(by_id(page, "prediction")) == "b"
    assert "never met" not in text(page)


def test_a_large_typical_value_keeps_its_digits(client, name):
    page = trial(client, name, [[10**15 + step] for step in (0, 2, 2, 8)])
    assert page.find(".//input[@name='f0']").get("value") == "1000000000000002"


def test_balanced_classes_start_from_a_base_of_zero(client, name):
    page = trial(client, name, [[0.1], [0.7], [0.3], [1.9], [0.2], [1.3]], {"f0": "2"})
    assert "From a base of 0, " in text(page)
