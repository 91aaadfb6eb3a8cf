"""Asks a server through MLServer's codecs. It runs in an environment of its own."""

import json
import sys

import httpx
import pandas as pd
from mlserver.codecs import NumpyCodec, NumpyRequestCodec, PandasCodec
from mlserver.types import InferenceResponse, RequestOutput

FRAME = pd.DataFrame({"age": [21, 30], "loan": [2000.0, 18000.0]})


def infer(request, *outputs):
    request.outputs = [RequestOutput(name=name) for name in outputs] or None
    answer = httpx.post(sys.argv[1], json=request.model_dump(), trust_env=False).raise_for_status()
    return InferenceResponse.model_validate_json(answer.content)


def array():
    return NumpyRequestCodec.encode_request(FRAME.to_numpy())


learnt = {
    "frame": PandasCodec.decode_response(infer(PandasCodec.encode_request(FRAME), "predict"))[
        "predict"
    ].tolist(),
    "labels": NumpyRequestCodec.decode_response(infer(array(), "predict")).tolist(),
    "probabilities": NumpyRequestCodec.decode_response(infer(array(), "predict_proba")).tolist(),
    "each output": [NumpyCodec.decode_output(output).tolist() for output in infer(array()).outputs],
}
print(json.dumps(learnt))
