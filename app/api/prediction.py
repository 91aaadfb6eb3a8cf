"""Running a prediction in any protocol, for both the ordinary routes and the fast path."""

from functools import partial
from hashlib import blake2b
from typing import Any

from fastapi import Request, Response
from starlette.types import Scope

from app.api.auth.keys import caller_of
from app.api.http import bodies
from app.api.http.unknown_parameters import request_warnings
from app.api.services import Services
from app.monitoring.log.store import SECOND, now
from app.monitoring.log.writer import AnsweredRequest
from app.monitoring.traffic import ServedBatch
from app.registry.models import ModelState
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
    if span := scope.get("span"):
        span.set_attribute("classifyd.model", call.predictor.model)
        span.set_attribute("classifyd.version", call.predictor.version)
    state = services.predictors.known_state(call.predictor.model)
    is_small = len(call.body) <= MAX_BODY_BYTES
    if state and state.monitoring.log:
        call.needs_ids, call.id_seed = True, _retry_key(call, scope)
        if not services.log_writer.has_room(is_small):
            await services.log_writer.wait_for_room(is_small)
    try:
        reply = await services.batcher.submit(protocol, call) if is_small else protocol(call)
    except OverBudget:
        reply = None
    if reply is None:
        call.budget = UNLIMITED
        reply = await services.prediction_pool.run(partial(protocol, call), len(call.body))
    scope["model"] = services.metrics.count_reply(call.predictor, reply)
    if span:
        span.set_attribute("classifyd.rows", len(reply.batch))
    if state:
        _hand_to_monitoring(call, reply, state, services, scope)
    return reply


def _retry_key(call: Call, scope: Scope) -> bytes | None:
    """The same for requests that repeat an `Idempotency-Key` and a body, to the same version."""
    if (key := dict(scope["headers"]).get(b"idempotency-key")) is None:
        return None
    request = repr((key, call.predictor.model, call.predictor.version, caller_of(scope).actor))
    return blake2b(request.encode() + call.body, digest_size=16).digest()


def _hand_to_monitoring(
    call: Call, reply: Reply, state: ModelState, services: Services, scope: Scope
) -> None:
    predictor, predictions, served_at = call.predictor, reply.predictions, now()
    if predictions is None:
        return
    ids, own = reply.keys.ids, reply.keys.times
    times = None if own is None else [served_at if time is None else time for time in own]
    if state.monitoring.counts:
        served = ServedBatch(
            predictor.model,
            predictor.version,
            predictor.binner,
            served_at / SECOND,
            reply.batch,
            predictions,
            times,
        )
        services.traffic.add(served)
    if state.monitoring.log and ids is not None:
        request = AnsweredRequest(
            predictor.model,
            state.log_name,
            predictor.version,
            predictor.pipeline,
            served_at,
            ids,
            reply.sent,
            predictions,
            times,
            predictor.pipeline.rule.threshold if reply.threshold is None else reply.threshold,
            caller_of(scope).actor,
            call.id_seed,
            len(call.body),
        )
        services.log_writer.add(request)


def reply_headers(reply: Reply) -> list[tuple[bytes, bytes]]:
    length = (b"content-length", b"%d" % len(reply.body))
    if reply.json_length is None:
        return [length, (b"content-type", b"application/json")]
    json_length = (JSON_LENGTH_HEADER, b"%d" % reply.json_length)
    return [length, (b"content-type", b"application/octet-stream"), json_length]
