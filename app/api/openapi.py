"""The service's OpenAPI document, with the bodies that routes read raw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
Json = dict[str, Any]

COMPONENTS = "#/components/schemas/"


@dataclass(frozen=True)
class JsonBody:
    shape: type[BaseModel]
    examples: Mapping[str, object]


BODIES: dict[str, JsonBody] = {}
"""By operation id, which is the name of the route's function."""


def accepts(shape: type[BaseModel], **examples: object) -> Callable[[Endpoint], Endpoint]:
    """Documents a JSON body. FastAPI's own parsing is slow, and fails on a NaN that it refuses."""

    def declare(endpoint: Endpoint) -> Endpoint:
        BODIES[endpoint.__name__] = JsonBody(shape, examples)
        return endpoint

    return declare


def with_bodies(document: Json) -> Json:
    # The suffix keeps a type's schema as input apart from its schema as output.
    references, definitions = models_json_schema(
        [(body.shape, "validation") for body in BODIES.values()],
        ref_template=COMPONENTS + "{model}Input",
    )
    schemas = document["components"]["schemas"]
    schemas |= {f"{name}Input": schema for name, schema in definitions["$defs"].items()}
    for path in document["paths"].values():
        for operation in path.values():
            if body := BODIES.get(operation["operationId"]):
                schema = references[body.shape, "validation"]
                operation["requestBody"] = request_body(schema, body.examples)
    _document_results([one for path in document["paths"].values() for one in path.values()])
    return document


def _document_results(operations: list[Json]) -> None:
    """A job's result is whatever a route that starts jobs answers when it has waited."""
    (result,) = (one for one in operations if one["operationId"] == "get_result")
    starters = [one for one in operations if "202" in one["responses"] and one is not result]
    for status in ("200", "201"):
        shapes: dict[str, list[Json]] = {}
        for starter in starters:
            for media_type, body in starter["responses"].get(status, {}).get("content", {}).items():
                if body["schema"] not in shapes.setdefault(media_type, []):
                    shapes[media_type].append(body["schema"])
        content = {media_type: {"schema": {"anyOf": one}} for media_type, one in shapes.items()}
        result["responses"][status] = {"description": "The job's result.", "content": content}


def request_body(schema: Json, examples: Mapping[str, object]) -> Json:
    content: Json = {"schema": schema}
    if examples:
        content["examples"] = {name: {"value": value} for name, value in examples.items()}
    return {"required": True, "content": {"application/json": content}}
