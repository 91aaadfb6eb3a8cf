"""Generated requests to every route of a running service, none of which may get a 500.

The values follow each route's schema, and now and then break it. Schemathesis does the same more
cleverly in `make test`, but too slowly for a million. The service has a database, a folder of
tables and a webhook's receiver of its own, and may reach nothing else.
"""

import argparse
import io
import json
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random
from urllib.parse import quote

import pandas as pd
from fastapi.routing import iter_route_contexts

from app.main import create_app
from app.settings import Settings
from tests.receivers import receiving
from tests.servers import Server
from tests.service import LOANS, ROWS, train
from tests.uploads import created, upload
from tests.warehouses import Warehouse, output, query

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
TABLE = "id,month,age,loan,plan,y\n" + "".join(
    f"r{n % 20},2026-0{1 + n // 20}-01,{20 + n % 23},{1 + n * 7 % 11}000,{'ab'[n % 3 % 2]},"
    f"{'NY'[n % 23 + n % 5 > 12]}\n"
    for n in range(60)
)
COLUMNS = ["age", "loan", "plan", "id", "month", "y"]
SELECT = "select * from loans"
QUERIES = [SELECT, f"{SELECT} where month <= :as_of", f"{SELECT} limit 0", "select 1", "select"]
PANEL = {"target": "y", "id_column": "id", "time_column": "month", "algorithm": "logistic"}
SCORECARD = {
    "preprocess": {"expand": {"bins": 2}},
    "monotone": {"age": "increasing"},
    "feature_options": {"age": {"special_values": [20], "missing": "worst"}},
    "protected": ["plan"],
    "positive_class": "Y",
    "decision": {"costs": {"Y": {"N": "loan"}, "N": {"Y": 3000}}},
}
PANEL_ROW = {"id": "r1", "month": TIMES[0], "age": 30, "loan": 9000, "plan": "a"}
SCHEDULE = {
    "cron": "0 6 1 * *",
    "outcomes": {"data": query(SELECT)},
    "retrain": {"data": query(SELECT)},
    "score": {"data": query(SELECT), "output": output()},
}
KEYS = {"admin": 8, "admin/d*+train/panel": 3, "predict": 1}
"""Each role, with how often it is sent."""
TENSOR = {"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [1, 2]}
SEEN_BY_KSERVE = {
    "/v1/models/{name}:predict": {"instances": ROWS["rows"]},
    "/v2/models/{name}/infer": {"inputs": [TENSOR], "outputs": [{"name": "predict"}], "id": "a"},
}
RENEW_EVERY = 5_000


class Generator:
    def __init__(self, document, random, lake, receiver):
        self.schemas, self.random = document["components"]["schemas"], random
        self.versions = {}
        self.known = {
            "name": ["demo", "demo", "panel", "panel", "panel", "absent"],
            "alias": ["production", "staging"],
            "version": [1, 2, "latest"],
            "id": ["r1", "absent"],
            "target": ["y"],
            "rows": [ROWS["rows"], LOANS["data"]["rows"], [PANEL_ROW] * 2, [PANEL_ROW] * 2],
            "ids": [["r1", 7], ["r1", "r2"]],
            "labels": [["N", "Y"]],
            "include": [["reasons"], ["reasons", "counterfactual"], ["contributions"], ["sets"]],
            "changeable": [["age"], ["age", "loan", "plan"]],
            "algorithm": ["lda", "knn", "naive_bayes", "logistic"],
            "id_column": ["id"],
            "time_column": ["month"],
            "times": [TIMES[:2], TIMES[2:]],
            "connection": ["warehouse"],
            "query": QUERIES,
            "table": ["scores"],
            "location": [f"{lake}/{name}" for name in ("loans.csv", "*.csv", ":as_of", "")],
            "cron": ["0 6 1 * *", "0 0 L 2 *", "0 0 30 2 *", "*/0 * * * *", "30 2 * * 7#5"],
            "timezone": ["UTC", "Europe/Berlin", "Pacific/Apia", "Europe"],
            "webhook": [receiver],
            **{name: [TIMES[0], "0001-01-01", "9999-12-31"] for name in ("as_of", "start")},
            **dict.fromkeys(["since", "until", "time"], TIMES),
        }

    def value(self, schema, name=None, depth=0):
        random = self.random
        if name == "wait":
            return 0
        if random.random() < 0.04 or depth > 6:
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
                return random.choice([*COLUMNS, "age", "loan", "Y", *ODD_TEXTS[:4]])
        return None

    def _object(self, schema, depth):
        if not (properties := schema.get("properties")):
            values = schema.get("additionalProperties")
            value = self.value(values if isinstance(values, dict) else {}, None, depth)
            return {self.random.choice(["age", "loan", "plan", "Y"]): value}
        share = min(0.5, 1.5 / len(properties))
        return {
            name: self.value(field, name, depth)
            for name, field in properties.items()
            if name in (*schema.get("required", ()), "target", "data")
            or self.random.random() < share
        }

    def mutated(self, value):
        if self.random.random() < 0.08:
            return self.random.choice(ODD_VALUES)
        if isinstance(value, dict):
            return {key: self.mutated(item) for key, item in value.items()}
        return list(map(self.mutated, value)) if isinstance(value, list) else value

    def request(self, path, operation):
        """The path, and the keywords for the HTTP client."""
        params, sent = {}, {}
        for parameter in operation.get("parameters", []):
            name, place = parameter["name"], parameter["in"]
            text = str(self.value(parameter["schema"], name))
            if name == "name" and text in self.versions:
                numbers = self.versions[text]
                self.known["versions"] = [numbers]
                for field in "version", "selector", "like":
                    self.known[field] = [*numbers, "latest", "production"]
            if place == "path":
                path = path.replace(f"{{{name}}}", quote(text, safe="").replace(".", "%2E") or "a")
            elif place == "query" and (name == "wait" or self.random.random() < 0.3):
                params[name] = text
        content = operation.get("requestBody", {}).get("content", {})
        if "example" in operation:
            sent["content"] = json.dumps(self.mutated(operation["example"]))
        elif content:
            media_type = self.random.choice(list(content))
            body = self.value(content[media_type]["schema"])
            if media_type.startswith("multipart") and isinstance(body, dict):
                fields = {key: _text(item) for key, item in body.items() if key != "file"}
                sent = {
                    "data": fields,
                    "files": {"file": TABLE[: self.random.choice([9, 99, 9999, 9999])]},
                }
            else:
                sent["content"] = json.dumps(body)
        role = self.random.choices(list(KEYS), KEYS.values())[0]
        headers = {"authorization": f"Bearer key-{role}"}
        if self.random.random() < 0.05:
            headers["accept"] = "text/html"
        return path, sent | {"params": params, "headers": headers}


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


def operations(document):
    """Those of the OpenAPI document, and the routes that it leaves out, such as the console's."""
    found = {
        (method.upper(), path): operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    for route in iter_route_contexts(create_app(Settings()).routes):
        path = re.sub(r":\w+}", "}", route.path)
        places = dict.fromkeys(re.findall(r"{(\w+)}", path), "path") | {"version": "query"}
        parameters = [
            {"name": name, "in": place, "schema": {"type": "string"}}
            for name, place in places.items()
        ]
        body = SEEN_BY_KSERVE.get(path.replace("/versions/{selector}", ""))
        example = {"example": body} if body else {}
        for method in route.methods or ():
            found.setdefault((method, path), {"parameters": parameters} | example)
    return [(*key, operation) for key, operation in found.items()]


def renew(client, generator):
    """Generated requests delete things, so the models and ids that they need are made again."""
    for job in client.get("/jobs?state=queued&limit=1000").json()["items"]:
        client.post(f"/jobs/{job['id']}/cancel")
    dataset = created(upload(client, "/datasets", TABLE))["id"]
    panel = PANEL | {"data": {"dataset": dataset}}
    for name, versions in {"demo": [{}, {}], "panel": [panel, panel | SCORECARD]}.items():
        client.delete(f"/models/{name}")
        generator.versions[name] = [
            train(client, name, validation={"folds": 2}, **fields)["version"] for fields in versions
        ]
        client.put(f"/models/{name}/monitoring", json={"log": True}).raise_for_status()
    client.put("/models/panel/schedule", json=SCHEDULE).raise_for_status()
    upload(client, "/models/panel/predict/file", TABLE).raise_for_status()
    jobs = [job["id"] for job in client.get("/jobs?limit=5").json()["items"]]
    generator.known |= {
        "id": ["r1", "r2", dataset, *jobs[:3]],
        "job": jobs,
        "dataset": [dataset],
        "datasets": [[dataset], [dataset] * 2],
    }


def weight(method, path, operation):
    """A job or a page takes far longer than other requests, and a deletion spoils later ones."""
    if method == "DELETE" and path.endswith(("{name}", "{version}", "schedule")):
        return 0.002
    if "202" in operation.get("responses", ()) or re.search("console|export|card|test$", path):
        return 0.15
    if method == "POST" and re.search("(predict|infer|project)$", path):
        return 30 if "requestBody" in operation else 8
    return 1 if "{" in path else 0.1


def send(server, generator, routes, count, deadline):
    """Print each request that meets a fault of the service, and count the answers by status."""
    client, statuses = server.client, Counter()
    weights, unserved = [weight(*route) for route in routes], {route[:2] for route in routes}
    while (sent := statuses.total()) < count and time.monotonic() < deadline:
        if sent % RENEW_EVERY == 0:
            renew(client, generator)
            print(dict(sorted(statuses.items())), flush=True)
        method, pattern, operation = generator.random.choices(routes, weights)[0]
        path, keywords = generator.request(pattern, operation)
        response = client.request(method, server.url + path, **keywords)
        statuses[response.status_code] += 1
        if response.status_code < 400:
            unserved.discard((method, pattern))
        elif response.status_code == 500:
            print(f"{method} {path} {keywords}"[:1000], flush=True)
    print(f"Of {len(routes)} routes, these refused every request:", sorted(unserved))
    return statuses


def fuzz(folder, count, seed, minutes):
    """Whether the service met no fault, in a request or in a job."""
    (lake := folder / "lake").mkdir()
    (lake / "loans.csv").write_text(TABLE)
    warehouse = Warehouse(f"sqlite:///{folder}/warehouse.db")
    warehouse.load("loans", pd.read_csv(io.StringIO(TABLE)))
    settings = {
        "api_keys": ",".join(f"{role}:key-{role}" for role in KEYS),
        "connections": warehouse.setting("scores"),
        "dataset_prefixes": f"*={lake}",
    }
    with receiving() as hook, Server(folder, webhook_prefixes=hook.url, **settings) as server:
        server.client.headers["authorization"] = "Bearer key-admin"
        document = server.client.get(f"{server.url}/openapi.json").json()
        generator = Generator(document, Random(seed), lake, hook.url)
        deadline = time.monotonic() + 60 * minutes
        statuses = send(server, generator, operations(document), count, deadline)
    with server.log.open() as log:
        crashes = [line[:3000] for line in log if '"trace"' in line]
    print(*crashes, f"{statuses.total():,} requests: {dict(sorted(statuses.items()))}", sep="\n")
    return not (crashes or statuses[500])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="Stop after so long.")
    parser.add_argument("--seed", type=int, default=0)
    folder = Path(tempfile.mkdtemp(prefix="classifyd-requests-"))
    print(f"The log is in {folder}.", flush=True)
    sys.exit(not fuzz(folder, **vars(parser.parse_args())))
