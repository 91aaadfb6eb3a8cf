"""The OpenAPI document of one version, with its own feature names."""

from pydantic.json_schema import models_json_schema

from app.api.dependencies import API
from app.api.http.problems import MEDIA_TYPE, Problem
from app.api.openapi import COMPONENTS, Json, request_body, with_described_defaults
from app.classifiers.base import SupportsProjection
from app.config.roles import Role
from app.pipeline.rows import RowValidator
from app.pipeline.schema import Schema
from app.serving.predictor import Predictor
from app.serving.schemas import PredictRequest, PredictResponse, ProjectRequest, ProjectResponse

MAX_LISTED_COLUMNS = 200
"""Swagger UI slows with each property of a schema, and freezes at some thousands."""
ABRIDGED_EXAMPLE = 10


def row_schema(schema: Schema) -> Json:
    """The JSON Schema of a row as an object."""
    return RowValidator(schema).json_schema() | {"examples": [schema.example()]}


def model_document(predictor: Predictor, role: Role, root_path: str, abridged: bool) -> Json:
    schema = predictor.schema_for(role)
    if abridged and len(schema.names) + len(schema.ignored) > MAX_LISTED_COLUMNS:
        request, note = _abridged_request(schema), _abridged_note(predictor, root_path)
    else:
        request, note = _request(schema), ""
    request = with_described_defaults(request)
    operations = [_operation(predictor, "predict", request, PredictResponse.__name__)]
    if isinstance(predictor.pipeline.classifier, SupportsProjection):
        fields = {name: request["properties"][name] for name in ProjectRequest.model_fields}
        request = request | {"title": ProjectRequest.__name__, "properties": fields}
        operations.append(_operation(predictor, "project", request, ProjectResponse.__name__))
    _, responses = models_json_schema(
        [(answer, "serialization") for answer in (PredictResponse, ProjectResponse, Problem)],
        ref_template=COMPONENTS + "{model}",
    )
    return {
        "openapi": "3.1.0",
        "info": {
            "title": predictor.model,
            "version": str(predictor.version),
            "description": f"A `{predictor.pipeline.algorithm}` classifier, served by classifyd."
            + note,
        },
        "servers": [{"url": root_path or "/"}],
        "paths": {
            f"{API}/models/{predictor.model}/{operation['operationId']}": {"post": operation}
            for operation in operations
        },
        "components": {"schemas": responses["$defs"]},
    }


def _request(schema: Schema) -> Json:
    request = PredictRequest.model_json_schema()
    forms = [row_schema(schema), RowValidator(schema).json_schema(array=True)]
    request["properties"]["rows"]["items"] = {"anyOf": forms}
    return request | {"examples": [{"rows": [schema.example()]}]}


def _abridged_request(schema: Schema) -> Json:
    """Rows of any shape, with a short example if the model can impute the other features."""
    typical = schema.example()
    example: Json = {"rows": [typical]}
    if not any(map(schema.needs_value, schema.features)) and len(typical) > ABRIDGED_EXAMPLE:
        first = dict(list(typical.items())[:ABRIDGED_EXAMPLE])
        example = {"rows": [first], "missing_keys": "impute"}
    request = PredictRequest.model_json_schema()
    request["properties"]["rows"]["items"] = {"type": ["object", "array"]}
    return request | {"examples": [example]}


def _abridged_note(predictor: Predictor, root_path: str) -> str:
    path, query = f"{root_path}{API}/models/{predictor.model}", f"?version={predictor.version}"
    return (
        f" Its {len(predictor.pipeline.schema.names):,} features are not listed here: see the "
        f"[row schema]({path}/schema{query}), or the [whole document]({path}/openapi.json{query})."
    )


def _operation(predictor: Predictor, name: str, request: Json, answer: str) -> Json:
    version = {
        "name": "version",
        "in": "query",
        "description": "A number, an alias or `latest`. Other versions may have other features.",
        "schema": {"type": "string", "default": str(predictor.version)},
    }
    return {
        "operationId": name,
        "summary": f"{name.capitalize()} rows",
        "parameters": [version],
        "requestBody": request_body(request, {"typical": request["examples"][0]}),
        "responses": {
            "200": _response("One entry for each row.", "application/json", answer),
            "default": _response("The cause and the remedy.", MEDIA_TYPE, Problem.__name__),
        },
    }


def _response(description: str, media_type: str, schema: str) -> Json:
    content = {media_type: {"schema": {"$ref": COMPONENTS + schema}}}
    return {"description": description, "content": content}
