import json
import subprocess
from pathlib import Path

import pytest

from tests.servers import Server
from tests.service import predict, train

HERE = Path(__file__).parent
PROJECT = HERE.parents[1]
PETS = {"rows": [{"coat": "fur"}, {"coat": "Schuppé"}] * 6, "labels": [4, 0] * 6}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    subprocess.run(["make", "--silent", ".venv/clients/installed"], cwd=PROJECT, check=True)
    with Server(tmp_path_factory.mktemp("clients"), api_keys="predict:p,train:t") as server:
        server.client.headers["authorization"] = "Bearer t"
        train(server.client, "loans")
        train(server.client, "pets", algorithm="knn", params={"k": 1}, data=PETS)
        yield server


def learnt_by(client, server):
    command = [PROJECT / ".venv/clients/bin/python", HERE / "kserve_clients.py", client]
    run = subprocess.run([*command, server.url, "p"], capture_output=True, text=True, env={})
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout.splitlines()[-1])


def test_tritonclient_works_unchanged(keyed):
    learnt = learnt_by("triton", keyed)
    assert learnt["probes"] == [True, True, True, False]
    assert (learnt["extensions"], learnt["inputs"]) == (["binary_tensor_data"], ["age", "loan"])
    assert (learnt["labels"], learnt["pets"]) == ([["N", "Y"]] * 2, [4, 0])
    assert learnt["probabilities"] == [predict(keyed.client, "loans")["probabilities"]] * 2
    assert learnt["narrow"] == ["400", "Row 0 has 1 values, but needs 2: 'age', 'loan'."]
    assert learnt["keyless"] == ["401", "Send a key, as `Authorization: Bearer KEY`."]


def test_mlservers_codecs_read_the_outputs_that_they_name(server, name):
    subprocess.run(["make", "--silent", ".venv/mlserver/installed"], cwd=PROJECT, check=True)
    train(server.client, name)
    command = [PROJECT / ".venv/mlserver/bin/python", HERE / "mlserver_client.py"]
    learnt = subprocess.check_output([*command, f"{server.url}/v2/models/{name}/infer"], env={})
    probabilities = predict(server.client, name)["probabilities"]
    assert json.loads(learnt) == {
        "frame": ["N", "Y"],
        "labels": ["N", "Y"],
        "probabilities": probabilities,
        "each output": [["N", "Y"], probabilities],
    }


def test_the_kserve_client_works_unchanged_in_both_protocols(keyed):
    learnt = learnt_by("kserve", keyed)
    assert learnt["probes"] == [True] * 5 + [False]
    assert learnt["labels"] == [["N", "Y"]] * 3
    assert learnt["probabilities"] == [predict(keyed.client, "loans")["probabilities"]] * 3
