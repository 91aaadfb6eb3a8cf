import pickle
from contextlib import closing

import pytest

from app.compute.partitions import Partitions
from app.config.limits import Limits
from app.core.errors import Invalid
from app.storage.bucket import open_bucket
from app.tables.features import FeatureColumns
from app.tables.files import partition_files
from app.tables.files.options import ReadOptions
from app.tables.files.scan import dataset_rows
from app.tables.request_data import StoredData
from app.tasks.backend import Backend
from app.tasks.inputs import InputFiles
from app.tasks.score.chunks import ChunkPredictor
from app.tasks.score.options import ScoreOptions
from app.tasks.tables import store_partitions, training_table
from app.training.request import TrainingSpec
from app.training.train import train
from tests.tables.files.reading import holding

ROWS = "n,kind\n" + "".join(f"{n},{'low' if n < 50 else 'high'}\n" for n in range(100))


@pytest.fixture
def backend(settings, monkeypatch):
    monkeypatch.setattr(partition_files, "PARTITION_BYTES", 500)
    with closing(Backend(settings)) as backend:
        yield backend


def convert(content, backend):
    with holding(content) as file:
        return store_partitions(InputFiles({"file": file}), ReadOptions(), backend, lambda _: None)


@pytest.fixture
def table(backend):
    profile, parts = convert(ROWS, backend)
    with backend.database.write() as connection:
        dataset = backend.registry.datasets.add(connection, "file", profile, parts, ReadOptions())
    return training_table(StoredData(dataset=dataset.id), TrainingSpec(target="kind"), backend, "m")


def test_a_datasets_loaders_pickle_and_carry_no_rows(table):
    sent = [pickle.dumps(partition.load) for partition in table.partitions]
    assert (len(sent), table.from_file) == (4, True)
    assert not any(b"high" in one for one in sent)
    assert [n for one in sent for n in pickle.loads(one)(["n"])["n"].to_pylist()] == [*range(100)]


def test_a_partition_can_be_scored_elsewhere(table):
    spec = TrainingSpec(algorithm="lda", target="kind", validation=None, features=["n"])
    pipeline, *_ = train(table, spec, Limits(), lambda *_: None)
    features = FeatureColumns.match(pipeline.schema, table.columns)
    loaders = dataset_rows(table, features.names, ["n"], keep_types=False, max_rows=10)
    scored = Partitions(loaders).map(
        ChunkPredictor(pipeline, pipeline.rule, features, ScoreOptions(pipeline))
    )
    rows = [row for chunk in pickle.loads(pickle.dumps(scored)) for row in chunk.result.to_pylist()]
    assert [f"{row['n']},{row['prediction']}" for row in rows] == ROWS.split()[1:]


def test_a_late_refusal_removes_the_partitions_before_it(backend, monkeypatch):
    monkeypatch.setattr("app.tables.files.formats.delimited.block_bytes", lambda _: 100)
    written, put = [], backend.blobs.put
    monkeypatch.setattr(backend.blobs, "put", lambda file: written.append(put(file)) or written[-1])
    with pytest.raises(Invalid, match="line 102"):
        convert(ROWS + "many,high\n", backend)
    assert written
    for blob in written:
        assert open_bucket(backend.settings).open(blob.key).read() == b""
