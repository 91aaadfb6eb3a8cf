"""Responses in the Open Inference Protocol (KServe v2), with its binary tensor extension."""

from typing import Any

import numpy as np

from app.classifiers.predictions import Predictions
from app.core.errors import Invalid
from app.core.values import as_text
from app.pipeline.batch import Batch
from app.pipeline.rows import RawRows
from app.serving.predictor import Predictor
from app.serving.protocols.call import (
    Call,
    Protocol,
    Reply,
    as_json,
    format_warnings,
    identify_rows,
)
from app.serving.protocols.tensors import Array, pack_string
from app.serving.protocols.v2_request import InferRequest, read

Json = dict[str, Any]

_LABEL_TYPES = {bool: "BOOL", int: "INT64", str: "BYTES"}


def _reply(call: Call, request: InferRequest, batch: Batch, sent: RawRows) -> Reply:
    predictor = call.predictor
    keys = identify_rows(call, request.row_ids(call, sent), request.options.times, sent)
    requested = _requested_outputs(predictor, request)
    predictions, warnings = predictor.answer(batch, request.options.threshold)
    outputs, buffers = [], []
    for name, binary in requested.items():
        datatype, values = _output(predictor, predictions, name, binary)
        output: Json = {"name": name, "datatype": datatype, "shape": values.shape}
        if binary:
            buffers.append(b"".join(values.tolist()) if datatype == "BYTES" else values.tobytes())
            output["parameters"] = {"binary_data_size": len(buffers[-1])}
        else:
            output["data"] = values.tolist() if datatype == "BYTES" else values.ravel()
        outputs.append(output)
    count = len(call.notices) + len(warnings)
    # The protocol's parameters hold scalars only, so lists travel as JSON text.
    parameters = {
        "classes": as_json(predictor.pipeline.classes).decode(),
        "warnings": as_json(format_warnings(call, warnings)).decode() if count else "[]",
        "warning_count": count,
    }
    if keys.ids is not None:
        parameters["ids"] = as_json(keys.ids).decode()
    text = as_json(
        {"model_name": predictor.model, "model_version": str(predictor.version)}
        | ({} if request.id is None else {"id": request.id})
        | {"parameters": parameters, "outputs": outputs}
    )
    return Reply(
        b"".join([text, *buffers]),
        warnings,
        batch,
        predictions,
        sent,
        keys,
        request.options.threshold,
        len(text) if buffers else None,
    )


infer = Protocol(read, _reply)


def metadata(predictor: Predictor) -> Json:
    pipeline = predictor.pipeline
    inputs = [
        {
            "name": feature.name,
            "datatype": "FP64" if feature.type in ("numeric", "vector") else "BYTES",
            "shape": [-1, feature.length] if feature.length else [-1],
        }
        for feature in pipeline.schema.features
    ]
    outputs = [
        {"name": "predict", "datatype": _label_type(predictor), "shape": [-1]},
        {"name": "predict_proba", "datatype": "FP64", "shape": [-1, len(pipeline.classes)]},
    ]
    return {
        "name": predictor.model,
        "versions": [str(predictor.version)],
        "platform": f"classifyd_{pipeline.algorithm}",
        "inputs": inputs,
        "outputs": outputs[: 1 + pipeline.probabilistic],
        "parameters": {"classes": as_json(pipeline.classes).decode()},
    }


def _requested_outputs(predictor: Predictor, request: InferRequest) -> dict[str, bool]:
    """Map each requested output's name to whether it is sent as binary data."""
    default, pipeline = request.options.binary_data_output, predictor.pipeline
    if not request.outputs:
        return dict.fromkeys(["predict", "predict_proba"][: 1 + pipeline.probabilistic], default)
    requested: dict[str, bool] = {}
    for output in request.outputs:
        chosen = output.parameters.binary_data if output.parameters else None
        requested[output.name] = default if chosen is None else chosen
    if "predict_proba" in requested and not pipeline.probabilistic:
        detail = f"`{pipeline.algorithm}` gives no `predict_proba`. Train it with a `calibration`."
        raise Invalid("not_supported", detail)
    return requested


def _output(
    predictor: Predictor, predictions: Predictions, name: str, binary: bool
) -> tuple[str, Array]:
    if name == "predict_proba":
        return "FP64", np.asarray(predictions.probabilities, "<f8")
    datatype, classes = _label_type(predictor), predictor.pipeline.classes
    if datatype == "BYTES":
        texts = map(as_text, classes)
        labels = np.array(list(map(pack_string, texts) if binary else texts), object)
    else:
        labels = np.array(classes, "<i8" if datatype == "INT64" else bool)
    return datatype, labels[predictions.choices]


def _label_type(predictor: Predictor) -> str:
    return _LABEL_TYPES[type(predictor.pipeline.classes[0])]
