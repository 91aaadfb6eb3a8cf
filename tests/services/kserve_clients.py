"""Asks a server as each real client does, on its defaults, and prints what it learnt as JSON.

It runs in the clients' own environment: `python kserve_clients.py CLIENT URL KEY`.
"""

import asyncio
import json
import sys

import numpy as np

GRID = np.array([[21, 2000], [30, 18000]], np.float32)
CLIENT, URL, KEY = sys.argv[1:]
AUTH = {"Authorization": f"Bearer {KEY}"}


async def triton():
    from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
    from tritonclient.utils import InferenceServerException, np_to_triton_dtype

    def tensor(name, array, **options):
        datatype = np_to_triton_dtype(array.dtype)
        return InferInput(name, array.shape, datatype).set_data_from_numpy(array, **options)

    def error(*arguments, **options):
        try:
            client.infer(*arguments, **options)
        except InferenceServerException as refusal:
            return refusal.status(), refusal.message()

    client = InferenceServerClient(URL.removeprefix("http://"))
    whole = client.infer("loans", [tensor("anything", GRID)], headers=AUTH)
    columns = [tensor("loan", GRID[:, 1], binary_data=False), tensor("age", GRID[:, :1])]
    asked = [
        InferRequestedOutput("predict", binary_data=False),
        InferRequestedOutput("predict_proba"),
    ]
    by_name = client.infer("loans", columns, "1", asked, headers=AUTH)
    coats = [tensor("coat", np.array(["fur", "Schuppé"], object))]
    return {
        "probes": [
            client.is_server_live(),
            client.is_server_ready(),
            client.is_model_ready("loans", headers=AUTH),
            client.is_model_ready("absent", headers=AUTH),
        ],
        "extensions": client.get_server_metadata(AUTH)["extensions"],
        "inputs": [i["name"] for i in client.get_model_metadata("loans", headers=AUTH)["inputs"]],
        "labels": [
            [b.decode() for b in whole.as_numpy("predict")],
            list(by_name.as_numpy("predict")),
        ],
        "probabilities": [result.as_numpy("predict_proba").tolist() for result in (whole, by_name)],
        "pets": client.infer("pets", coats, headers=AUTH).as_numpy("predict").tolist(),
        "narrow": error("loans", [tensor("x", GRID[:, :1])], headers=AUTH),
        "keyless": error("loans", [tensor("x", GRID)]),
    }


async def kserve():
    from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

    def request():
        tensor = InferInput("input-0", list(GRID.shape), "FP32")
        tensor.set_data_from_numpy(GRID)
        return InferRequest("loans", [tensor])

    v1, v2 = InferenceRESTClient(), InferenceRESTClient(RESTConfig(protocol="v2"))
    bodies = {"instances": GRID.tolist()}, request()
    old = [await v1.infer(URL, body, "loans", dict(AUTH)) for body in bodies]
    labels, probabilities = (await v2.infer(URL, request(), "loans", dict(AUTH))).outputs
    return {
        "probes": [
            await v1.is_server_live(URL),
            await v1.is_model_ready(URL, "loans", AUTH),
            await v2.is_server_live(URL),
            await v2.is_server_ready(URL),
            await v2.is_model_ready(URL, "loans", AUTH),
            await v2.is_model_ready(URL, "absent", AUTH),
        ],
        "labels": [*(answer["predictions"] for answer in old), labels.as_numpy().tolist()],
        "probabilities": [*(a["probabilities"] for a in old), probabilities.as_numpy().tolist()],
    }


print(json.dumps(asyncio.run({"triton": triton, "kserve": kserve}[CLIENT]())))
