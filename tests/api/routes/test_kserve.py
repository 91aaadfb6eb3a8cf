import json
import struct

import numpy as np
import pytest

from tests.service import LOANS, ROOT, train

LENGTH = "inference-header-content-length"
GRID = [[21, 2000], [30, 18000]]
PETS = {
    "rows": [{"size": i, "coat": ["fur", "Schuppé"][i % 2]} for i in range(12)],
    "labels": [i % 2 == 0 for i in range(12)],
}


@pytest.fixture(scope="module", autouse=True)
def expected(client):
    """What the service's own route answers."""
    train(client, "kserve")
    train(client, "kserve-pets", algorithm="knn", params={"k": 1}, data=PETS)
    numbered = LOANS["data"] | {"labels": [7] * 6 + [2**40] * 6}
    train(client, "kserve-fisher", algorithm="fisher", data=numbered)
    return client.post("/models/kserve/predict", json={"rows": GRID}).json()


def tensor(data=None, shape=(2, 2), datatype="FP64", name="input-0", size=None):
    content = {"data": data} if size is None else {"parameters": {"binary_data_size": size}}
    return {"name": name, "shape": shape, "datatype": datatype, **content}


def infer(client, *inputs, raw=None, model="kserve", **rest):
    text = json.dumps({"inputs": inputs, **rest}).encode()
    headers = {} if raw is None else {LENGTH: str(len(text))}
    url = f"{ROOT}/v2/models/{model}/infer"
    return client.post(url, content=text + (raw or b""), headers=headers)


def outputs(response):
    assert response.status_code == 200, response.text
    found = response.json()["outputs"]
    return {o["name"]: np.reshape(o["data"], o["shape"]).tolist() for o in found}


@pytest.mark.parametrize(
    "inputs",
    [
        [tensor([21, 2000, 30, 18000])],
        [tensor(GRID, datatype="INT32")],
        [tensor([2000, 18000], [2], name="loan"), tensor([[21], [30]], [2, 1], name="age")],
    ],
)
def test_json_tensors_get_the_native_answer(client, expected, inputs):
    response = infer(client, *inputs, id="mine", model_name="kserve")
    assert outputs(response) == {"predict": ["N", "Y"], "predict_proba": expected["probabilities"]}
    assert (response.json()["id"], response.json()["model_version"]) == ("mine", "1")


@pytest.mark.parametrize(
    ("datatype", "code"),
    [("FP64", "d"), ("FP32", "f"), ("FP16", "e"), ("INT64", "q"), ("UINT16", "H")],
)
def test_binary_tensors_go_in_and_come_out(client, expected, datatype, code):
    raw = struct.pack(f"<4{code}", 21, 2000, 30, 18000)
    given = tensor(datatype=datatype, size=len(raw))
    response = infer(client, given, raw=raw, parameters={"binary_data_output": True})
    probabilities = struct.pack("<4d", *np.ravel(expected["probabilities"]))
    tail = response.content[int(response.headers[LENGTH]) :]
    assert tail == b"\1\0\0\0N\1\0\0\0Y" + probabilities


def test_tensors_by_name_mix_types_and_forms_and_carry_warnings(client):
    raw = b"".join(struct.pack("<I", len(t)) + t for t in (b"fur", "Schuppé".encode(), b"new"))
    coats = tensor(None, [3], "BYTES", "coat", len(raw))
    response = infer(
        client, coats, tensor([2, 3, None], [3], name="size"), raw=raw, model="kserve-pets"
    )
    assert outputs(response)["predict"][:2] == [True, False]
    warnings = json.loads(response.json()["parameters"]["warnings"])
    assert {(w["code"], *w["rows"]) for w in warnings} == {("imputed", 2), ("unseen_category", 2)}


def test_a_method_without_probabilities_gives_labels_alone(client):
    assert outputs(infer(client, tensor(GRID), model="kserve-fisher")) == {"predict": [7, 2**40]}
    refused = infer(
        client, tensor(GRID), model="kserve-fisher", outputs=[{"name": "predict_proba"}]
    )
    assert "calibration" in refused.json()["error"]


@pytest.mark.parametrize(
    ("inputs", "raw", "told"),
    [
        ([], None, "inputs"),
        ([tensor([1, 2, 3])], None, "has 3 values"),
        ([tensor([[1], [2, 3, 4]])], None, "do not fit"),
        ([tensor([1, 2, 3], [1, 3])], None, "needs 2"),
        ([tensor([1, 2], [2])], None, "shape [rows, 2]"),
        ([tensor([], [0, 2])], None, "shape"),
        ([tensor([1, 2], [2**31, 2**31])], None, "CLASSIFYD_MAX_PREDICT_ROWS"),
        ([tensor([1, "2"], [1, 2])], None, "finite number"),
        ([tensor()], None, "neither"),
        ([tensor([1], [1], name="age"), tensor([1], [1], name="lone")], None, "'lone'"),
        ([tensor([1], [1], name="age"), tensor([1, 2], [2], name="loan")], None, "shapes"),
        ([tensor([1], [1], name="age")] * 2, None, "twice"),
        ([tensor(size=32)], bytes(31), "31 bytes"),
        ([tensor(size=16)], bytes(16), "takes 32"),
        ([tensor(size=32)], struct.pack("<4d", 1, 2, 3, np.nan), "Row 1"),
        ([tensor(datatype="BOOL", size=4)], bytes(4), "finite number"),
        ([tensor(datatype="BYTES", size=5)], b"\xff\xff\xff\xffa", "middle of a string"),
        ([tensor(datatype="BYTES", size=5)], b"\1\0\0\0\xff", "UTF-8"),
    ],
)
def test_a_bad_tensor_is_refused_in_the_protocols_form(client, inputs, raw, told):
    response = infer(client, *inputs, raw=raw)
    assert response.status_code == (413 if "MAX" in told else 400)
    assert told in response.json()["error"]


@pytest.mark.parametrize("length", ["x", "-1", "3", "9" * 5000])
def test_a_bad_header_length_is_refused(client, length):
    response = client.post(f"{ROOT}/v2/models/kserve/infer", json={}, headers={LENGTH: length})
    assert (response.status_code, list(response.json())) == (400, ["error"])


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v2/models/kserve/versions/latest/ready", 200),
        ("/v2/models/kserve/versions/2/ready", 404),
        ("/v2/models/kserve/versions/%C2%B2", 400),
        ("/v2/models/Upper", 400),
        ("/v2/models/kserve/infer", 405),
        ("/v2/nowhere", 404),
        ("/v1/models/absent", 404),
    ],
)
def test_addresses_are_answered_in_the_protocols_form(client, path, status):
    response = client.get(f"{ROOT}{path}")
    assert (response.status_code, "error" in response.json()) == (status, status != 200)


def test_v1_gives_the_native_answer(client, expected):
    url = f"{ROOT}/v1/models/kserve:predict"
    assert client.post(url, json={"instances": GRID}).json() == expected
    assert "instances" in client.post(url, json={}).json()["error"]
    assert "kserve" in client.get(f"{ROOT}/v1/models").json()["models"]
