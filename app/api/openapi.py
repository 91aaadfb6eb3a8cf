"""The service's OpenAPI document, with the request bodies that routes parse themselves."""

import json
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
"""The JSON body of each route, by operation id, which is the name of the route's function."""


def accepts(shape: type[BaseModel], **examples: object) -> Callable[[Endpoint], Endpoint]:
    """Document the JSON body of a route that parses it itself.

    FastAPI's own parsing is slower, and answers 500 when an invalid body holds a NaN.
    """

    def declare(endpoint: Endpoint) -> Endpoint:
        BODIES[endpoint.__name__] = JsonBody(shape, examples)
        return endpoint

    return declare


def with_bodies(document: Json) -> Json:
    # The suffix keeps a type's input schema from overwriting its output schema.
    references, definitions = models_json_schema(
        [(body.shape, "validation") for body in BODIES.values()],
        ref_template=COMPONENTS + "{model}Input",
    )
    schemas = document["components"]["schemas"]
    for name, schema in definitions["$defs"].items():
        # Client generators name a class by its title, so the titles must differ too.
        schemas[f"{name}Input"] = with_described_defaults(schema) | {"title": f"{name}Input"}
    for path in document["paths"].values():
        for operation in path.values():
            if body := BODIES.get(operation["operationId"]):
                schema = references[body.shape, "validation"]
                documented = request_body(schema, body.examples)
                extra = operation.get("requestBody", {})
                content = documented["content"] | extra.get("content", {})
                operation["requestBody"] = documented | extra | {"content": content}
    _document_results([one for path in document["paths"].values() for one in path.values()])
    return document


def with_described_defaults(schema: Json) -> Json:
    """Move each field's `default` to its description, so that generated clients omit the field.

    They would send the default, which overrides a `like` version or a stored setting.
    """
    if "properties" not in schema:
        return schema
    fields = {name: dict(field) for name, field in schema["properties"].items()}
    for field in fields.values():
        if (default := field.pop("default", None)) is not None:
            text = f"{field.get('description', '')} Default: `{json.dumps(default)}`."
            field.update(description=text.lstrip(), examples=field.get("examples", [default]))
    return schema | {"properties": fields}


def _document_results(operations: list[Json]) -> None:
    """Document `get_result` as returning any response of the routes that submit jobs."""
    (result,) = (one for one in operations if one["operationId"] == "get_result")
    submitters = [one for one in operations if "202" in one["responses"] and one is not result]
    for status in ("200", "201"):
        shapes: dict[str, list[Json]] = {}
        for submitter in submitters:
            for media_type, body in (
                submitter["responses"].get(status, {}).get("content", {}).items()
            ):
                if body["schema"] not in shapes.setdefault(media_type, []):
                    shapes[media_type].append(body["schema"])
        content = {media_type: {"schema": {"anyOf": one}} for media_type, one in shapes.items()}
        result["responses"][status] = {"description": "The job's result.", "content": content}


def request_body(schema: Json, examples: Mapping[str, object]) -> Json:
    content: Json = {"schema": schema}
    if examples:
        content["examples"] = {name: {"value": value} for name, value in examples.items()}
    return {"required": True, "content": {"application/json": content}}
