import pytest

from app.console import formatting


@pytest.mark.parametrize(
    ("number", "written"),
    [
        (0.1 + 0.2, "0.3"),
        (12_345_678.0, "12345678"),
        (-1e15 - 2, "-1000000000000002"),
        (1e30, "1e+30"),
    ],
)
def test_a_large_number_keeps_its_digits(number, written):
    assert formatting.cell(number) == written


def test_settings_show_no_python():
    settings = {"costs": {"bad": {"good": 5.0}}, "threshold": None, "reference_class": False}
    assert formatting.settings(settings) == "costs (bad (good 5)), reference_class false"
