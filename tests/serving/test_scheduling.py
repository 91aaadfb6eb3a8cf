import json
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import numpy as np
import pytest

from app.config.roles import Role
from app.serving.number_arrays import NumberArrayParser
from app.serving.predictor import Predictor
from app.serving.protocols import native
from app.serving.protocols.call import Call
from app.serving.scheduling import EVENT_LOOP_BUDGET, UNLIMITED, OverBudget
from app.serving.typed_rows import RowDecoder
from tests.learning import learn, mixed
from tests.servers import eventually
from tests.service import ROOT, predict, refusal, running, services, train

LARGE = {"rows": [{"age": 21, "loan": 2000}] * 5000}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with running(folder := tmp_path_factory.mktemp("backlog")) as client:
        train(client, "loans")
    return folder


@pytest.mark.parametrize(
    "bound", [{"max_queued_predictions": 1}, {"max_queued_prediction_bytes": 1000}], ids=str
)
def test_a_full_queue_sheds_large_requests_while_small_ones_pass(folder, bound, monkeypatch):
    release, answer = threading.Event(), Predictor.answer

    def held_if_large(self, batch, threshold):
        assert len(batch) < 5000 or release.wait(60)
        return answer(self, batch, threshold)

    def queued():
        return services(client).metrics.registry.get_sample_value("classifyd_queued_predictions")

    monkeypatch.setattr(Predictor, "answer", held_if_large)
    with running(folder, job_slots=0, **bound) as client, ThreadPoolExecutor() as threads:
        first = threads.submit(client.post, "/models/loans/predict", json=LARGE)
        try:
            eventually(queued)
            shed = client.post("/models/loans/predict", json=LARGE)
            v1 = client.post(f"{ROOT}/v1/models/loans:predict", json={"instances": LARGE["rows"]})
            assert predict(client, "loans")["predictions"] == ["N", "Y"]
        finally:
            release.set()
        assert refusal(shed) == (503, "overloaded")
        assert f"CLASSIFYD_{next(iter(bound)).upper()}" in v1.json()["error"]
        assert shed.headers["retry-after"] == v1.headers["retry-after"]
        assert first.result().json()["predictions"] == ["N"] * 5000
        assert client.post("/models/loans/predict", json=LARGE).status_code == 200
        assert queued() == 0


def test_a_thousand_rows_of_a_linear_model_are_not_parsed_again_in_a_thread():
    """The covariance of 60 features, and the bins for monitoring, are no work for a row."""
    rows = np.random.default_rng(0).integers(0, 10, (1000, 60))
    predictor = learn("lda", rows, [0, 1] * 500).predictor
    body = json.dumps({"rows": rows.tolist()}).encode()
    reply = native.predict(Call(predictor, body, Role.ADMIN, budget=EVENT_LOOP_BUDGET))
    assert len(reply.batch) == 1000


def test_a_thousand_rows_with_hundreds_of_derived_terms_leave_the_event_loop():
    rows = np.random.default_rng(0).normal(size=(1000, 10)).round(2)
    predictor = learn("lda", rows, [0, 1] * 500, preprocess={"expand": {"polynomial": 3}}).predictor
    body = json.dumps({"rows": rows.tolist()}).encode()
    with pytest.raises(OverBudget):
        native.predict(Call(predictor, body, Role.ADMIN, budget=EVENT_LOOP_BUDGET))


def test_a_thousand_rows_with_uuids_stay_on_the_event_loop():
    rows = np.random.default_rng(0).integers(0, 10, (1000, 30))
    predictor = learn("lda", rows, [0, 1] * 500).predictor
    ids = [str(UUID(int=n)) for n in range(1000)]
    body = json.dumps({"rows": rows.tolist(), "ids": ids}).encode()
    reply = native.predict(Call(predictor, body, Role.ADMIN, budget=EVENT_LOOP_BUDGET))
    assert json.loads(reply.body)["ids"] == ids


def test_rows_that_were_parsed_before_leaving_the_event_loop_are_not_parsed_again(
    client, monkeypatch
):
    rows = np.random.default_rng(0).normal(size=(1000, 10)).round(2).tolist()
    train(client, "near", algorithm="knn", data={"rows": rows, "labels": [0, 1] * 500})
    threads = []

    def noting_its_thread(function):
        return lambda *arguments: threads.append(threading.get_ident()) or function(*arguments)

    monkeypatch.setattr(NumberArrayParser, "parse", noting_its_thread(NumberArrayParser.parse))
    monkeypatch.setattr(Predictor, "answer", noting_its_thread(Predictor.answer))
    assert client.post("/models/near/predict", json={"rows": rows}).status_code == 200
    parsing, answering = threads
    assert parsing != answering


def test_objects_that_were_decoded_before_leaving_the_event_loop_are_not_decoded_again(monkeypatch):
    rows, labels = mixed(600)
    model = learn("knn", rows, labels)
    expected = model.ask(rows[:200], include=["neighbors"])
    body = json.dumps({"rows": rows[:200], "include": ["neighbors"]}).encode()
    call = Call(model.predictor, body, Role.ADMIN, budget=EVENT_LOOP_BUDGET)
    with pytest.raises(OverBudget):
        native.predict(call)
    monkeypatch.delattr(RowDecoder, "decode")
    call.budget = UNLIMITED
    assert json.loads(native.predict(call).body) == expected
