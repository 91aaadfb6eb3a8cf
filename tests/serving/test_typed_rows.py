"""Rows decoded by msgspec against their authority, the Pydantic schema."""

import json
import tracemalloc
from contextlib import suppress
from functools import cache
from itertools import cycle, product
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.config.limits import Limits
from app.config.roles import Role
from app.core.errors import ClassifydError
from app.monitoring.log.store import LogLayout
from app.monitoring.log.writer import AnsweredRequest, rows_of_requests
from app.pipeline.model import Pipeline
from app.pipeline.rows import RowFormat
from app.serving import typed_rows
from app.serving.predictor import Predictor
from app.serving.protocols import native
from app.serving.protocols.call import Call
from app.serving.typed_rows import MANY_ROWS
from tests.learning import learn

READER = native.PREDICTIONS
USUAL = {
    "size": [1.5, -1, 40, -999, 2**63],
    "Liège": ["a", "b", " a", "A", "?", "", "new", 2, 2.0, 1, -1],
    "month": [1, 2, 2.0, "2", "2.0", 3.5, 10**22],
    "flag": [True, False, "true", "TRUE", "1", "No"],
    "day": ["2024-03-01", "2024-03-01T10:00:00+02:00", "Mar 2024", "NA", "1900-01-01T00:00Z"],
    "same": [7, 8],
    "empty": ["x", 1],
}
ODD = [None, None, True, 1, 0.0, "1.5", "nan", [], [1], {}, 10**400, "\ud800", float("inf")]


@cache
def predictor(missing="impute", many_rows=MANY_ROWS):
    """One for each `many_rows`, since reading by column changes the decoders."""
    rows = [
        {
            "size": i / 3,
            "Liège": ["a", "b", "2"][i % 3],
            "month": 1 + i % 2,
            "flag": i % 5 < 2,
            "day": f"2024-03-{1 + i % 27:02}",
            "same": 7,
            "empty": None,
            "other": i,
        }
        for i in range(40)
    ]
    options = {
        "features": list(USUAL),
        "types": {"month": "categorical", "day": "date"},
        "preprocess": {"missing": missing},
    }
    model = learn("lda", rows, [i % 4 > 1 for i in range(40)], **options)
    document, arrays = model.pipeline.save()
    document["inputs"]["missing_values"] += ["-999", "1900-01-01"]
    return Predictor("model", 1, Pipeline.restore(document, arrays), Limits())


@st.composite
def bodies(draw):
    rarely = st.sampled_from([False] * 7 + [True])
    names = draw(st.permutations(list(USUAL))) if draw(st.booleans()) else list(USUAL)
    names = names[draw(rarely) :] + draw(st.sampled_from([[], [], ["other"], ["x"], ["size"]]))
    rows = [
        [draw(st.sampled_from([*USUAL.get(name, [1]), None])) for name in names]
        for _ in range(draw(st.integers(1, 3)))
    ]
    if draw(rarely):
        rows[-1][draw(st.integers(0, len(names) - 1))] = draw(st.sampled_from(ODD))
    objects = draw(st.booleans())
    body = {"rows": [dict(zip(names, row, strict=True)) for row in rows] if objects else rows}
    if draw(rarely):
        body["rows"].append(draw(st.sampled_from([rows[0], {}, 1])))
    if draw(rarely) == objects:
        body["columns"] = names
    options = [{"unknown_keys": "ignore"}, {"missing_keys": "impute"}, {"ids": [1]}, {"x": 1}]
    for option in draw(st.lists(st.sampled_from(options), max_size=2)):
        body |= option
    return json.dumps(body, indent=draw(st.sampled_from([None, 1]))).encode()


def outcome(read, call):
    try:
        request, batch, sent = read(call)
        reply = native.reply(call, request, batch, sent)
    except ClassifydError as error:
        return error.code, error.detail, error.errors
    schema = call.predictor.pipeline.schema
    pipeline, ids = call.predictor.pipeline, range(len(batch))
    request = AnsweredRequest("m", "m", 1, pipeline, 0, ids, sent, reply.predictions)
    logged = rows_of_requests(LogLayout.of(pipeline), [request])
    stored = [cell for row in logged for cell in json.loads(row.cells)]
    cells = [(cell, type(cell) is bool) for cell in stored]
    return reply.body, repr(batch.values[:, schema.used].tolist()), cells


@pytest.mark.parametrize("many_rows", [MANY_ROWS, 1], ids=["by cell", "by column"])
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(body=bodies(), missing=st.sampled_from(["impute", "impute", "refuse"]))
def test_rows_are_accepted_refused_and_logged_as_by_the_schema(many_rows, body, missing):
    call = Call(predictor(missing, many_rows), body, Role.ADMIN)
    with patch.object(typed_rows, "MANY_ROWS", many_rows):
        assert outcome(READER.read, call) == outcome(READER.parse_general, call)


ROW = {name: cells[0] for name, cells in USUAL.items()}


@pytest.mark.parametrize(
    "body",
    [
        {"rows": [ROW, ROW | {"size": None, "Liège": "new", "flag": None, "other": "x"}]},
        {"rows": [{"size": 1.25}], "missing_keys": "impute"},
        {"rows": [list(ROW.values())], "ids": ["a"]},
        {"columns": ["x", *ROW], "rows": [[0, *ROW.values()]], "unknown_keys": "ignore"},
    ],
)
def test_gaps_unseen_levels_and_arrays_stay_on_the_shortcut(body):
    call = Call(predictor(), json.dumps(body).encode(), Role.ADMIN)
    assert outcome(READER.parse_typed, call) == outcome(READER.parse_general, call)


def test_many_rows_with_every_kind_of_cell_stay_on_the_shortcut():
    columns = USUAL | {"flag": [True, False, "TRUE"], "other": [1, True, "1", 0, False]}
    cycles = [cycle([*cells, None]) for cells in columns.values()]
    rows = [dict(zip(columns, map(next, cycles), strict=True)) for _ in range(MANY_ROWS)]
    call = Call(predictor(many_rows=1), json.dumps({"rows": rows}).encode(), Role.ADMIN)
    assert READER.parse_typed(call) is not None
    assert outcome(READER.parse_typed, call) == outcome(READER.parse_general, call)


def test_a_large_batch_with_a_new_level_opens_that_column_to_any_string():
    rows = [{"shade": "ab"[i % 2], "size": "xyz"[i % 3]} for i in range(12)]
    model = learn("naive_bayes", rows, [0, 1] * 6)

    def is_decoded_at_once(cells):
        first = model.predictor.decoders.get(RowFormat(), True)._decoders[0]
        with suppress(ValueError):
            return bool(first.decode(json.dumps([rows[0] | cells])))
        return False

    for count, adapted in [(MANY_ROWS - 1, False), (MANY_ROWS, True), (1, True)]:
        body = json.dumps({"rows": [rows[0] | {"shade": "c"}] * count}).encode()
        call = Call(model.predictor, body, Role.ADMIN)
        assert outcome(READER.parse_typed, call) == outcome(READER.parse_general, call)
        assert is_decoded_at_once({"shade": "d"}) == adapted
        assert not is_decoded_at_once({"size": "w"})


def test_columns_that_had_no_values_take_the_cells_that_the_schema_takes():
    types = {kind: kind for kind in ("numeric", "categorical", "date", "text", "vector")}
    rows = [dict.fromkeys(types) | {"shade": "ab"[i % 2]} for i in range(12)]
    model = learn("lda", rows, [0, 1, 1] * 4, types=types)
    for name, cell in product(types, [None, "x", 1, [1.5]]):
        body = json.dumps({"rows": [rows[0] | {name: cell}]}).encode()
        call = Call(model.predictor, body, Role.ADMIN)
        assert outcome(READER.read, call) == outcome(READER.parse_general, call)


def test_a_name_that_json_escapes_is_left_to_the_schema():
    rows = [{'5" nail\\': ["a", "b"][i % 2]} for i in range(8)]
    assert learn("naive_bayes", rows, [0, 1] * 4).predict(rows[:2]) == [0, 1]


def test_rows_that_omit_their_keys_are_not_filled_in_before_the_limits_are_checked():
    body = json.dumps({"rows": [{}] * 50_000, "missing_keys": "impute"}).encode()
    call = Call(predictor(), body, Role.ADMIN)
    tracemalloc.start()
    found = READER.parse_typed(call)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found is None
    assert peak < 2 * len(body)


@cache
def text_and_vector_predictor():
    rows = [{"note": f"call {i % 3}", "v": [i % 4, i / 7], "tier": "ab"[i % 2]} for i in range(40)]
    types = {"note": "text", "v": "vector"}
    return learn("logistic", rows, [i % 3 > 0 for i in range(40)], types=types).predictor


@pytest.mark.parametrize(
    ("cells", "is_taken"),
    [
        ({}, True),
        ({"note": None, "v": None}, True),
        ({"note": " NA ", "v": [1, 2**70], "tier": "new"}, True),
        *(({"note": odd}, False) for odd in (1, True, ["a"], "\ud800")),
        *(({"v": odd}, False) for odd in ([1], [1, 2, 3], [1, None], [1, True], [1, 10**400], 1)),
    ],
)
def test_texts_and_vectors_are_read_as_by_the_schema(cells, is_taken):
    row = {"note": "Call 1, call é", "v": [0.5, -1.25], "tier": "a"}
    for rows in [row, row | cells], [list((row | cells).values())]:
        call = Call(text_and_vector_predictor(), json.dumps({"rows": rows}).encode(), Role.ADMIN)
        assert (READER.parse_typed(call) is not None) == is_taken
        assert outcome(READER.read, call) == outcome(READER.parse_general, call)
