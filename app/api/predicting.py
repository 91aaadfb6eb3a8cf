"""Running a prediction in any protocol, for both the ordinary routes and the fast path."""

from functools import partial

from fastapi import Request, Response
from starlette.types import Scope

from app.api import bodies
from app.api.callers import caller_of
from app.api.services import Services
from app.api.unknown_parameters import request_warnings
from app.serving.budget import ON_THE_LOOP, UNLIMITED, OverBudget
from app.serving.predictor import Predictor
from app.serving.protocols.call import Call, Protocol, Reply
from app.serving.protocols.v2_request import JSON_LENGTH

JSON_LENGTH_HEADER = JSON_LENGTH.lower().encode()


async def respond(
    protocol: Protocol, request: Request, services: Services, predictor: Predictor
) -> Response:
    body, role = await bodies.read(request, services.settings), caller_of(request.scope).role
    json_length, warnings = request.headers.get(JSON_LENGTH), request_warnings(request.scope)
    call = Call(predictor, body, role, json_length, ON_THE_LOOP, warnings)
    reply = await answer(protocol, call, services, request.scope)
    response = Response(reply.body)
    response.raw_headers = headers_of(reply)
    return response


async def answer(protocol: Protocol, call: Call, services: Services, scope: Scope) -> Reply:
    """Run on the event loop or, if that would take too long, in the prediction pool."""
    try:
        reply = protocol(call)
    except OverBudget:
        reply = None
    if reply is None:
        without_budget = partial(protocol, call._replace(budget=UNLIMITED))
        reply = await services.backlog.run(without_budget, len(call.body))
    scope["model"] = services.metrics.count_reply(call.predictor, reply)
    return reply


def headers_of(reply: Reply) -> list[tuple[bytes, bytes]]:
    length = (b"content-length", b"%d" % len(reply.body))
    if reply.json_length is None:
        return [length, (b"content-type", b"application/json")]
    json_length = (JSON_LENGTH_HEADER, b"%d" % reply.json_length)
    return [length, (b"content-type", b"application/octet-stream"), json_length]
