"""The OpenAPI document of one version, with its own feature names."""

from pydantic.json_schema import models_json_schema

from app.api.dependencies import API
from app.api.http.problems import MEDIA_TYPE, Problem
from app.api.openapi import COMPONENTS, Json, request_body, with_described_defaults
from app.classifiers.base import SupportsProjection
from app.serving.predictor import Predictor
from app.serving.schemas import PredictResponse, ProjectRequest, ProjectResponse


def model_document(predictor: Predictor, root_path: str) -> Json:
    request = with_described_defaults(predictor.request_schema())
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
            "description": f"A `{predictor.pipeline.algorithm}` classifier, served by classifyd.",
        },
        "servers": [{"url": root_path or "/"}],
        "paths": {
            f"{API}/models/{predictor.model}/{operation['operationId']}": {"post": operation}
            for operation in operations
        },
        "components": {"schemas": responses["$defs"]},
    }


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
