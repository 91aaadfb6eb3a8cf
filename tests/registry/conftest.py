import pytest

from app.config.limits import Limits
from app.registry.artifact import Artifact
from app.registry.registry import Registry
from app.tables.inline import inline_table
from app.training.request import TrainingRequest
from app.training.train import train
from tests.service import LOANS


@pytest.fixture(scope="session")
def artifact():
    request = TrainingRequest.model_validate(LOANS | {"algorithm": "knn", "params": {"k": 3}})
    table = inline_table(request.data, request.target, request.types, Limits())
    return Artifact(*train(table, request, Limits(), lambda *_: None)[:3])


@pytest.fixture
def registry(database, blobs, settings):
    return Registry(database, blobs, settings)


@pytest.fixture
def add(registry, database, artifact):
    def add(name="m"):
        blob = registry.artifacts.put(artifact)
        with database.write() as connection:
            return registry.versions.add(connection, name, blob, artifact.report).version

    return add
