"""Uses two generated packages, in the generator's environment. Prints what they answered.

Arguments: the folder of the packages, the server's URL, and the training data and rows as JSON.
"""

import json
import sys

folder, url, table, rows = sys.argv[1:3] + list(map(json.loads, sys.argv[3:]))
sys.path.insert(0, folder)


def use_the_services_client():
    from service_client import Client, models
    from service_client.api.predict import predict
    from service_client.api.train import train

    with Client(url) as client:
        data = models.InlineDataInput.from_dict(table)
        algorithm = models.TrainingRequestInputAlgorithm.QDA
        bodies = [
            models.TrainingRequestInput(data=data, algorithm=algorithm),
            # A default that the client sent unasked would override the first version's method.
            models.TrainingRequestInput(data=data, like="latest"),
        ]
        versions = [train.sync("loans", client=client, body=body, wait=120) for body in bodies]
        body = models.PredictRequestInput.from_dict(rows)
        answer = predict.sync("loans", client=client, body=body)
    return {
        "versions": [[version.version, version.algorithm, version.rows] for version in versions],
        "predictions": answer.predictions,
        "probabilities": answer.probabilities,
    }


def use_the_models_client():
    from loans_client import Client, models
    from loans_client.api.default import predict

    with Client(url) as client:
        answer = predict.sync(client=client, body=models.PredictPredictRequest.from_dict(rows))
    return {"version": answer.version, "probabilities": answer.probabilities}


if __name__ == "__main__":
    print(json.dumps({"service": use_the_services_client(), "model": use_the_models_client()}))
