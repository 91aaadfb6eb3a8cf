"""Generated requests to every route of a running service, none of which may get a 500.

The values follow each route's schema, and now and then break it. Schemathesis does the same more
cleverly in `make test`, but too slowly for a hundred thousand.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random
from urllib.parse import quote

from tests.servers import Server
from tests.service import LOANS, ROWS, train
from tests.uploads import created, upload

ODD_TEXTS = [
    "",
    " ",
    "\0",
    "é\u202e",
    "a/b",
    "../x",
    "'; --",
    "<b>",
    "=1+1",
    "-1",
    "9" * 40,
    "x" * 3000,
]
ODD_NUMBERS = [0, 1, 2, -1, 0.5, 1e-300, 1e308, 2**31, 2**63, 10**30, float("nan")]
ODD_VALUES = [None, True, [], {}, [[]], [None], {"": {}}, *ODD_TEXTS, *ODD_NUMBERS]
TIMES = ["2026-01-01", "2026-01-01T00:00:00Z", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59"]
TABLE = "id,age,loan,y\n" + "".join(
    f"r{n},{20 + n},{n * 7 % 11}000,{'NY'[n // 10]}\n" for n in range(20)
)
TENSOR = {"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [1, 2]}
SEEN_BY_KSERVE = {
    "/v1/models/{name}:predict": {"instances": ROWS["rows"]},
    "/v2/models/{name}/infer": {"inputs": [TENSOR], "outputs": [{"name": "predict"}], "id": "a"},
}
PAGES = ["/", "/metrics", "/v1/models", "/v1/models/{name}", "/v2", "/v2/models/{name}"]
RENEW_EVERY = 2_000


class Generator:
    def __init__(self, document, random):
        self.schemas, self.random = document["components"]["schemas"], random
        self.known = {
            "name": ["demo", "demo", "demo", "spare", "absent"],
            "alias": ["production", "staging"],
            "version": [1, 2, "latest"],
            "id": ["r1", "absent"],
            "target": ["y"],
            "rows": [ROWS["rows"]],
            "ids": [["r1", 7]],
            "labels": [["N", "Y"]],
            "algorithm": ["lda", "knn", "naive_bayes"],
            "wait": [0],
            **dict.fromkeys(["since", "until"], TIMES),
        }

    def value(self, schema, name=None, depth=0):
        random = self.random
        if name == "wait":
            return 0
        if random.random() < 0.06 or depth > 6:
            return random.choice(ODD_VALUES)
        if name in self.known and random.random() < 0.9:
            return random.choice(self.known[name])
        if "$ref" in schema:
            return self.value(self.schemas[schema["$ref"].rpartition("/")[2]], None, depth)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self.value(random.choice(choices), None, depth)
        if "enum" in schema or "const" in schema:
            return random.choice(schema.get("enum") or [schema["const"]])
        kind = schema.get("type")
        match random.choice(kind) if isinstance(kind, list) else kind:
            case "object":
                return self._object(schema, depth + 1)
            case "array":
                size = schema.get("minItems", 0) + random.randrange(3)
                return [self.value(schema.get("items", {}), None, depth + 1) for _ in range(size)]
            case "integer" | "number":
                ends = [schema[key] for key in ("minimum", "maximum") if key in schema]
                return random.choice([1, 2, 3, 0.1, 0.5, *ends])
            case "boolean":
                return random.random() < 0.5
            case "string":
                return random.choice(["age", "loan", "y", "Y", "id", *ODD_TEXTS[:4]])
        return None

    def _object(self, schema, depth):
        if not (properties := schema.get("properties")):
            values = schema.get("additionalProperties")
            return {"age": self.value(values if isinstance(values, dict) else {}, None, depth)}
        share = min(0.5, 1.5 / len(properties))
        return {
            name: self.value(field, name, depth)
            for name, field in properties.items()
            if name in (*schema.get("required", ()), "target") or self.random.random() < share
        }

    def mutated(self, value):
        if self.random.random() < 0.08:
            return self.random.choice(ODD_VALUES)
        if isinstance(value, dict):
            return {key: self.mutated(item) for key, item in value.items()}
        return list(map(self.mutated, value)) if isinstance(value, list) else value

    def request(self, path, operation):
        """The path, and the keywords for the HTTP client."""
        query, sent = {}, {}
        for parameter in operation.get("parameters", []):
            name, place = parameter["name"], parameter["in"]
            text = str(self.value(parameter["schema"], name))
            if place == "path":
                path = path.replace(f"{{{name}}}", quote(text, safe="").replace(".", "%2E") or "a")
            elif place == "query" and (name == "wait" or self.random.random() < 0.3):
                query[name] = text
        content = operation.get("requestBody", {}).get("content", {})
        if "example" in operation:
            sent["content"] = json.dumps(self.mutated(operation["example"]))
        elif content:
            media_type = self.random.choice(list(content))
            body = self.value(content[media_type]["schema"])
            if media_type.startswith("multipart") and isinstance(body, dict):
                fields = {key: str(item) for key, item in body.items() if key != "file"}
                sent = {
                    "data": fields,
                    "files": {"file": TABLE[: self.random.choice([9, 60, 999])]},
                }
            else:
                sent["content"] = json.dumps(body)
        return path, sent | {"params": query}


def operations(document):
    found = [
        (method.upper(), path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    name = {"parameters": [{"name": "name", "in": "path", "schema": {"type": "string"}}]}
    found += [("POST", path, name | {"example": body}) for path, body in SEEN_BY_KSERVE.items()]
    return found + [("GET", path, name) for path in PAGES]


def renew(client, generator):
    """Generated requests delete things, so the models and ids that they need are made again."""
    for job in client.get("/jobs?state=queued&limit=1000").json()["items"]:
        client.post(f"/jobs/{job['id']}/cancel")
    dataset = created(upload(client, "/datasets", TABLE))["id"]
    generator.known["version"] = ["latest"]
    for name in "spare", "demo", "demo":
        generator.known["version"].append(train(client, name, validation={"folds": 2})["version"])
    client.put("/models/demo/monitoring", json={"log": True})
    jobs = [job["id"] for job in client.get("/jobs?limit=5").json()["items"]]
    generator.known |= {
        "id": ["r1", dataset, *jobs],
        "data": [{"dataset": dataset}, {"datasets": [dataset] * 2}, {"log": {}}, LOANS["data"]],
        "versions": [generator.known["version"][-2:]],
    }


def send(server, count, seed):
    """The answers by status, and the requests that met a fault of the service."""
    client, random = server.client, Random(seed)
    document = client.get(f"{server.url}/openapi.json").json()
    generator, routes = Generator(document, random), operations(document)
    # A job takes far longer than any other request, and a deletion spoils those that follow.
    weights = [
        0.02
        if (method, path[-6:]) == ("DELETE", "{name}")
        else 0.1
        if "202" in each.get("responses", ())
        else 1
        for method, path, each in routes
    ]
    statuses, faults = Counter(), []
    for number in range(count):
        if number % RENEW_EVERY == 0:
            renew(client, generator)
        method, path, operation = random.choices(routes, weights)[0]
        path, keywords = generator.request(path, operation)
        response = client.request(method, server.url + path, **keywords)
        statuses[response.status_code] += 1
        if response.status_code == 500:
            faults.append(f"{method} {path} {keywords}"[:1000])
    faults += [line[:3000] for line in server.log.read_text().splitlines() if '"trace"' in line]
    return statuses, faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="classifyd-requests-"))
    print(f"The log is in {folder}.", flush=True)
    with Server(folder) as server:
        statuses, faults = send(server, arguments.count, arguments.seed)
    print(*faults, dict(sorted(statuses.items())), sep="\n")
    sys.exit(bool(faults))
