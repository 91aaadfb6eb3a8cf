"""Spans as a collector receives them over OTLP, from a server and from a worker of its own."""

import os
import signal

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from app.core.tracing import _exporter_names
from tests.servers import CLASSIFYD, SERVE, Process, Server, eventually
from tests.service import LOANS, ROWS, train
from tests.stand_ins import Collector, serving

CALLER_SPAN = "00f067aa0ba902b7"
ERROR = 2


@pytest.fixture(scope="module")
def collector():
    with serving(Collector()) as collector:
        yield collector


@pytest.fixture(scope="module")
def traced(tmp_path_factory, collector):
    folder = tmp_path_factory.mktemp("traced")
    environment = [*collector.environment, "OTEL_BSP_SCHEDULE_DELAY=20"]
    environment += [f"CLASSIFYD_DATASET_PREFIXES={tmp_path_factory.getbasetemp()}"]
    with (
        Server(folder, [*environment, *SERVE], job_slots=0) as server,
        Process(folder, [*environment, "OTEL_SERVICE_NAME=worker", *CLASSIFYD, "worker"]),
    ):
        train(server.client, "loans")
        yield server


def new_trace(flags="01"):
    return {"traceparent": f"00-{os.urandom(16).hex()}-{CALLER_SPAN}-{flags}"}


def attributes(owner):
    return {one.key: one.value.string_value or one.value.int_value for one in owner.attributes}


def spans_of(collector, trace):
    """By the name of the service that sent each."""
    return {
        attributes(sent.resource)["service.name"]: span
        for body in collector.bodies
        for sent in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in sent.scope_spans
        for span in scope.spans
        if span.trace_id.hex() in trace["traceparent"]
    }


def wait_for_span(collector, trace, service="classifyd"):
    return eventually(lambda: spans_of(collector, trace).get(service))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "query", "body"),
    [
        ("/api/v1/models/{name}/predict", "", ROWS),
        ("/api/v1/models/{name}/predict", "?not_on_the_fast_path=1", ROWS),
        ("/v1/models/{name}:predict", "", {"instances": ROWS["rows"]}),
        (
            "/v2/models/{name}/versions/{selector}/infer",
            "",
            {"inputs": [{"name": "x", "datatype": "FP64", "shape": [2, 2], "data": [1, 2, 3, 4]}]},
        ),
    ],
)
def test_a_prediction_is_a_span_in_its_callers_trace(traced, collector, pattern, query, body):
    trace, path = new_trace(), pattern.format(name="loans", selector="latest")
    answer = traced.client.post(traced.url + path + query, json=body, headers=trace)
    span = wait_for_span(collector, trace)
    assert (span.name, span.parent_span_id.hex()) == (f"POST {pattern}", CALLER_SPAN)
    assert attributes(span) == {
        "http.request.method": "POST",
        "http.route": pattern,
        "http.response.status_code": 200,
        "url.scheme": "http",
        "classifyd.request_id": answer.headers["x-request-id"],
        "classifyd.model": "loans",
        "classifyd.version": 1,
        "classifyd.rows": 2,
    }


@pytest.mark.slow
def test_a_job_continues_the_trace_of_its_request_on_a_worker(traced, collector):
    def score(trace):
        file = {"file": ("new.csv", b"age,loan\n21,2000\n30,18000\n40,0\n")}
        headers = trace | {"idempotency-key": "once"}
        return traced.client.post("/models/loans/predict/file", files=file, headers=headers)

    job = score(trace := new_trace()).headers["x-job-id"]
    span = wait_for_span(collector, trace, "worker")
    assert span.name == "job score"
    assert span.parent_span_id == wait_for_span(collector, trace).span_id
    assert attributes(span) == {
        "classifyd.job.id": job,
        "classifyd.job.attempt": 1,
        "classifyd.job.state": "succeeded",
        "classifyd.model": "loans",
        "classifyd.version": 1,
        "classifyd.rows": 3,
    }
    assert score(new_trace()).headers["x-job-id"] == job  # A retry has another trace.


@pytest.mark.slow
def test_the_steps_of_a_run_continue_the_trace_of_its_request(traced, collector, tmp_path):
    (file := tmp_path / "new.csv").write_text("age,loan\n21,2000\n")
    schedule = {"cron": "0 0 1 1 *", "score": {"data": {"location": str(file)}}}
    traced.client.put("/models/loans/schedule", json=schedule).raise_for_status()
    traced.client.post("/models/loans/schedule/run", headers=(trace := new_trace()))
    span, request = wait_for_span(collector, trace, "worker"), wait_for_span(collector, trace)
    assert (span.name, span.parent_span_id) == ("job score", request.span_id)


@pytest.mark.slow
def test_no_span_holds_what_a_caller_sent(traced, collector):
    client, secret = traced.client, "s3cret"
    row, job, unsampled, probe, last = (
        new_trace(flags) for flags in ("01", "01", "00", "01", "01")
    )
    client.post("/models/loans/predict", json={"rows": [[secret, 1]]}, headers=row)
    data = {"columns": [secret, "x"], "rows": [[1, 2], [3, 4]], "labels": [secret] * 2}
    failed = client.post("/models/m/train", json=LOANS | {"data": data}, headers=job)
    client.post("/models/loans/predict", json=ROWS, headers=unsampled)
    client.get(f"{traced.url}/health/ready", headers=probe)
    for path in (f"/{secret}", f"/models/{secret}", f"/models/loans/predictions/{secret}"):
        client.get(f"{path}?id={secret}", headers={"traceparent": "malformed"})
    client.get("/models", headers=last)

    assert attributes(wait_for_span(collector, row))["classifyd.error_code"] == "invalid_rows"
    span = wait_for_span(collector, job, "worker")
    assert (span.status.code, attributes(span)["error.type"]) == (ERROR, failed.json()["code"])
    wait_for_span(collector, last)
    assert spans_of(collector, unsampled) == spans_of(collector, probe) == {}
    assert secret.encode() not in b"".join(collector.bodies)


@pytest.mark.slow
def test_a_stopping_server_sends_its_last_spans(tmp_path, collector):
    command = [*collector.environment, "OTEL_BSP_SCHEDULE_DELAY=600000", *SERVE]
    with Server(tmp_path, command) as server:
        server.client.get("/models", headers=(trace := new_trace()))
        server.process.send_signal(signal.SIGTERM)
        server.process.wait(60)
    assert spans_of(collector, trace)["classifyd"].name == "GET /api/v1/models"


@pytest.mark.parametrize(
    ("variables", "exporters"),
    [
        ({"SERVICE_NAME": "a"}, []),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "u"}, ["otlp_proto_http"]),
        ({"EXPORTER_OTLP_ENDPOINT": "u", "EXPORTER_OTLP_PROTOCOL": "grpc"}, ["otlp_proto_grpc"]),
        ({"EXPORTER_OTLP_ENDPOINT": "u", "TRACES_EXPORTER": "none"}, []),
        ({"EXPORTER_OTLP_ENDPOINT": "u", "SDK_DISABLED": "TRUE"}, []),
        ({"TRACES_EXPORTER": "console, otlp"}, ["console", "otlp_proto_http"]),
    ],
)
def test_the_standard_variables_choose_the_exporters(monkeypatch, variables, exporters):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert _exporter_names() == exporters
