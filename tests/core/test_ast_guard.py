import ast
import gc
from io import BytesIO

import numpy as np
import pytest

from app.core.ast_guard import ast_guard
from app.core.values import Input, _read_docstrings
from app.registry.npy import NpyHeader


class Parcel(Input):
    weight: float
    """In grams."""


@pytest.fixture
def interrupted():
    """Each garbage collection parses something, as another thread might at that moment."""

    def parse(*_):
        ast.literal_eval("1")

    thresholds = gc.get_threshold()
    gc.callbacks.append(parse)
    gc.set_threshold(1)
    yield
    gc.set_threshold(*thresholds)
    gc.callbacks.remove(parse)


def test_docstrings_are_read_while_something_else_is_parsed(interrupted):
    assert _read_docstrings.__wrapped__(__name__) == {("Parcel", "weight"): "In grams."}


def test_an_array_header_is_read_while_something_else_is_parsed(interrupted):
    file = BytesIO()
    np.save(file, np.zeros((2, 3)))
    assert NpyHeader.read(file, file.tell()).shape == (2, 3)


def test_collection_resumes_after_an_error():
    with pytest.raises(SyntaxError), ast_guard():
        ast.parse("(")
    assert gc.isenabled()
