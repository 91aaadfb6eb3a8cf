"""Running a prediction in any protocol, for both the ordinary routes and the fast path."""

import time
from functools import partial
from typing import Any

from fastapi import Request, Response
from starlette.types import Scope

from app.api.auth.keys import caller_of
from app.api.http import bodies
from app.api.http.unknown_parameters import request_warnings
from app.api.services import Services
from app.monitoring.traffic import ServedBatch
from app.serving.batching import MAX_BODY_BYTES
from app.serving.predictor import Predictor
from app.serving.protocols.call import Call, Protocol, Reply
from app.serving.protocols.v2_request import JSON_LENGTH
from app.serving.scheduling import EVENT_LOOP_BUDGET, UNLIMITED, OverBudget

JSON_LENGTH_HEADER = JSON_LENGTH.lower().encode()


async def respond(
    protocol: Protocol[Any], request: Request, services: Services, predictor: Predictor
) -> Response:
    body, role = await bodies.read(request, services.settings), caller_of(request.scope).role
    json_length, warnings = request.headers.get(JSON_LENGTH), request_warnings(request.scope)
    call = Call(predictor, body, role, json_length, EVENT_LOOP_BUDGET, warnings)
    reply = await run_protocol(protocol, call, services, request.scope)
    response = Response(reply.body)
    response.raw_headers = reply_headers(reply)
    return response


async def run_protocol(
    protocol: Protocol[Any], call: Call, services: Services, scope: Scope
) -> Reply:
    """Run on the event loop or, if that would take too long, in the prediction pool."""
    monitoring = services.predictors.monitoring(call.predictor.model)
    call.logs = monitoring.log
    is_small = len(call.body) <= MAX_BODY_BYTES
    try:
        reply = await services.batcher.submit(protocol, call) if is_small else protocol(call)
    except OverBudget:
        reply = None
    if reply is None:
        call.budget = UNLIMITED
        reply = await services.prediction_pool.run(partial(protocol, call), len(call.body))
    scope["model"] = services.metrics.count_reply(call.predictor, reply)
    _hand_to_monitoring(call.predictor, reply, monitoring.counts, services)
    return reply


def _hand_to_monitoring(
    predictor: Predictor, reply: Reply, counted: bool, services: Services
) -> None:
    if reply.predictions is not None and (counted or reply.record is not None):
        served = ServedBatch(
            predictor.model,
            predictor.version,
            predictor.pipeline,
            predictor.binner,
            time.time(),
            reply.batch,
            reply.predictions,
            counted,
            reply.record,
            not reply.warnings,
        )
        services.traffic.add(served)


def reply_headers(reply: Reply) -> list[tuple[bytes, bytes]]:
    length = (b"content-length", b"%d" % len(reply.body))
    if reply.json_length is None:
        return [length, (b"content-type", b"application/json")]
    json_length = (JSON_LENGTH_HEADER, b"%d" % reply.json_length)
    return [length, (b"content-type", b"application/octet-stream"), json_length]
