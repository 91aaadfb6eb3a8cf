import json
import re
import subprocess
import sys

import pytest

from app.training.request import ALGORITHMS
from tests.service import LOANS, ROOT, train


def examples(document, path):
    return document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["examples"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_documented_examples_succeed_unchanged(client, name, algorithm):
    service = client.get(f"{ROOT}/openapi.json").json()
    body = examples(service, "/api/v1/models/{name}/train")[algorithm]["value"]
    assert client.post(f"/models/{name}/train", json=body).status_code == 201
    rows = examples(service, "/api/v1/models/{name}/predict")["demo"]["value"]
    assert client.post(f"/models/{name}/predict", json=rows).status_code == 200
    assert client.get(f"/models/{name}/parameters").status_code == 200
    own = client.get(f"/models/{name}/openapi.json").json()
    for path in own["paths"]:
        for example in examples(own, path).values():
            response = client.post(ROOT + path, json=example["value"])
            assert (response.status_code, response.json()["warnings"]) == (200, [])


def test_a_models_documents_have_its_feature_names(client, name):
    columns = ["model_config", "</script> $ref"]
    train(client, name, data=LOANS["data"] | {"columns": columns})
    for route in ("schema", "openapi.json"):
        text = client.get(f"/models/{name}/{route}").text
        assert all(column in text for column in columns)


def test_every_reference_resolves(client, name):
    train(client, name)
    for url in (f"{ROOT}/openapi.json", f"/models/{name}/openapi.json"):
        response = client.get(url)
        known = {f"#/components/schemas/{key}" for key in response.json()["components"]["schemas"]}
        assert set(re.findall(r'"\$ref":"([^"]+)"', response.text)) <= known


def test_the_docs_pages_need_no_other_site(client, name):
    train(client, name)
    for url in (f"{ROOT}/docs", f"/models/{name}/docs"):
        links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", client.get(url).text)
        assert len(links) == 4
        assert all(link[0] == "/" and client.get(ROOT + link).is_success for link in links)


@pytest.mark.slow
def test_generated_requests_meet_no_crash_and_no_undocumented_answer(server, tmp_path):
    train(server.client, "demo")
    # An answer that `fields` has cut short is not meant to match its schema.
    document = server.client.get(f"{server.url}/openapi.json").json()
    for operation in (each for path in document["paths"].values() for each in path.values()):
        listed = operation.get("parameters", [])
        operation["parameters"] = [each for each in listed if each["name"] != "fields"]
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    run = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", "openapi.json"),
            *("--url", server.url, "--request-timeout", "60"),
            *("--checks", f"{checks},response_schema_conformance", "--phases", "examples,fuzzing"),
            *("--seed", "0", "--max-examples", "10", "--generation-database", "none"),
            *("--suppress-health-check", "all"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
