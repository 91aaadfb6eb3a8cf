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
    return document


def request_body(schema: Json, examples: Mapping[str, object]) -> Json:
    content: Json = {"schema": schema}
    if examples:
        content["examples"] = {name: {"value": value} for name, value in examples.items()}
    return {"required": True, "content": {"application/json": content}}
