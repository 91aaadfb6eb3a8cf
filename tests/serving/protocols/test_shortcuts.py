"""The shortcuts against their authority, the Pydantic schemas."""

import json

import anyio
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from app.config.roles import Role
from app.core.errors import ClassifydError
from app.serving import number_arrays
from app.serving.protocols import native, v2_request
from app.serving.protocols.call import Call
from tests.service import ROWS, services, train

PROPERTY = settings(max_examples=200, derandomize=True, deadline=None, database=None)
NO_BYTES = memoryview(b"")

numbers = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.integers(-(2**65), 2**65).map(str),
    st.from_regex(r"-?[1-9]\.[0-9]{1,30}([eE][+-]?[0-9]{1,3})?", fullmatch=True),
)
oddities = st.sampled_from(
    [
        *("null", "true", '"1"', '"]"', "{}", "[]", "[1]", "[1,2]", "[[1]]", "NaN", "-Infinity"),
        *("1e999", "01", "1.", ".5", "+1", "-", "-0", "1 2", "", "9" * 400, '{"rows":[[1,2]]}'),
    ]
)


def arrays(items, **sizes):
    space = st.sampled_from(["", "", " ", "\n\t"])
    return st.builds(lambda xs, s: f"[{s}{f'{s},'.join(xs)}{s}]", st.lists(items, **sizes), space)


pairs = arrays(numbers, min_size=2, max_size=2)
grids = st.one_of(
    arrays(pairs, min_size=1, max_size=3),
    arrays(pairs | arrays(numbers | oddities, max_size=3) | oddities | numbers, max_size=3),
)
members = st.sampled_from(
    [
        *('"include":["scores"]', '"include":["none"]', '"threshold":0.5', '"threshold":2'),
        *('"columns":["loan","age"]', '"columns":["age","age"]', '"columns":["age","x"]'),
        *('"columns":["age"]', '"unknown_keys":"ignore"', '"missing_keys":"impute"', '"x":1'),
        *('"rows":[0]', '"rows":[[3,4]]', '"\\u0072ows":[[5,6]]', '"x\\"rows":[[1,2]]'),
    ]
)


@st.composite
def bodies(draw):
    parts = [f'"rows": {draw(grids)}', *draw(st.lists(members, max_size=2))]
    return f"{{{','.join(draw(st.permutations(parts)))}}}".encode()


@st.composite
def tensor_bodies(draw):
    shape = draw(st.sampled_from(["[1,2]", "[2,2]", "[2,2]", "[2,1]", "[4]"]))
    data = draw(grids | pairs | arrays(numbers, min_size=4, max_size=4))
    parts = ['"name":"x"', '"datatype":"FP64"', f'"shape":{shape}', f'"data":{data}']
    tensor = f"{{{','.join(draw(st.permutations(parts)))}}}"
    before = draw(st.sampled_from(["", "", '"parameters":{"data":[7,8]},']))
    return (
        f'{{{before}"inputs":[{",".join([tensor] * draw(st.sampled_from([1, 1, 2])))}]}}'.encode()
    )


@pytest.fixture(scope="module", autouse=True, params=["installed", "orjson"])
def _number_parser(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "orjson":
            patch.setattr(number_arrays, "_parse_numbers", number_arrays._parse_with_orjson)
        yield


@pytest.fixture(scope="module")
def predictor(client):
    train(client, "shortcuts")
    return anyio.run(services(client).predictors.get, "shortcuts", None)


def outcome(read, *arguments):
    try:
        request, batch, *_ = read(*arguments)
    except ClassifydError as error:
        return error.code, error.detail
    return request.model_dump(exclude={"rows", "inputs"}), repr((batch.values + 0.0).tolist())


@PROPERTY
@given(bodies())
@example(b'{"rows":[[1],[2,3,4]]}')
@example(b'{"rows":[[1,[2]],[3,4]]}')
@example(b'{"rows":[[1,2],[[3,4],[]]]}')
@example(b'{"rows":[[1,[2]],3]}')
@example(b'{"rows":[[1,2]]]}')
@example(b'{"rows":[[1,2]]} []')
@example(b'{"rows":[[1,2]],"rows":[0]}')
@example(b'{"rows":[[9007199254740993,18446744073709551615]]}')
def test_json_rows_are_accepted_and_refused_as_by_the_schema(predictor, body):
    call, reader = Call(predictor, body, Role.ADMIN), native.PREDICTIONS
    assert outcome(reader.read, call) == outcome(reader.parse_general, call)


@PROPERTY
@given(tensor_bodies())
def test_json_tensors_are_accepted_and_refused_as_by_the_schema(predictor, body):
    call = Call(predictor, body, Role.ADMIN)
    assert outcome(v2_request.read, call) == outcome(v2_request.parse_general, call, body, NO_BYTES)


def test_ids_keep_a_request_on_the_shortcut(predictor):
    ids = [f'"rows":[{n}]' for n in range(2_000)]
    body = json.dumps({"ids": ids, "rows": [[1, 2]] * len(ids)}).encode()
    request, batch, _ = native.PREDICTIONS.parse_numbers(Call(predictor, body, Role.ADMIN))
    assert (request.ids, len(batch)) == (ids, len(ids))


@pytest.mark.parametrize("indent", [None, 2])
def test_ordinary_bodies_do_take_the_shortcut(predictor, indent):
    def call(document):
        return Call(predictor, json.dumps(document, indent=indent).encode(), Role.ADMIN)

    rows = call({"columns": ["loan", "age"], "rows": [[1, 2.5], [3, 4]], "include": ["scores"]})
    assert native.PREDICTIONS.parse_numbers(rows)[1].values.tolist() == [[2.5, 1], [4, 3]]
    first, second = (native.PREDICTIONS.parse_numbers(call({"rows": [[i, 0]]})) for i in (1, 2))
    assert (first[1].values[0, 0], second[1].values[0, 0]) == (1, 2)
    for data in ([1, 2, 3, 4], [[1, 2], [3, 4]]):
        tensor = call(
            {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2, 2], "data": data}]}
        )
        assert v2_request.parse_fast(tensor, tensor.body)[1].values.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("query", ["", "?version=1", "?version=9", "?version=latest"])
@pytest.mark.parametrize("body", [ROWS, {"rows": [[1]]}])
def test_the_plain_endpoint_answers_as_the_documented_route(client, predictor, query, body):
    path, text = f"/models/shortcuts/predict{query}", json.dumps(body).encode()
    plain, chunked = client.post(path, content=text), client.post(path, content=iter([text]))
    assert (plain.status_code, plain.content) == (chunked.status_code, chunked.content)
    assert plain.headers["content-type"] == chunked.headers["content-type"]
