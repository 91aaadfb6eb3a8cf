"""Training and predicting in this process, and seeded tables to do it on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pytest

from app.compute.partitions import IN_PROCESS
from app.config.limits import Limits
from app.config.roles import Role
from app.core.errors import ClassifydError
from app.serving.predictor import Predictor
from app.serving.protocols import native
from app.serving.protocols.call import Call
from app.tables.inline import inline_table
from app.tables.table import Partition
from app.training.report import Report
from app.training.request import TrainingRequest
from app.training.train import train

DATA = Path(__file__).parents[2] / "shared" / "data"


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"the reference data set {name} is not beside this checkout")
    return DATA / name


@dataclass
class Model:
    predictor: Predictor
    report: Report

    def ask(self, rows, **request):
        body = orjson.dumps({"rows": plain(rows), **request})
        return orjson.loads(native.predict(Call(self.predictor, body, Role.TRAIN)).body)

    def predict(self, rows, **request):
        return self.ask(rows, **request)["predictions"]

    def probabilities(self, rows):
        return np.array(self.ask(rows)["probabilities"])

    def scores(self, rows):
        return np.array(self.ask(rows, include=["scores"])["scores"])

    @property
    def pipeline(self):
        return self.predictor.pipeline

    @property
    def parameters(self):
        return self.pipeline.parameters()

    @property
    def metrics(self):
        return self.report.metrics

    @property
    def warnings(self):
        return {warning.code: warning.message for warning in self.report.warnings}


def plain(values):
    return values.tolist() if isinstance(values, np.ndarray) else values


def table_of(request, cuts=()):
    """`cuts` are the rows at which further partitions begin."""
    table = inline_table(request.data, request.target, request.types, Limits())
    names = [column.name for column in table.columns]
    whole = pa.concat_tables(partition.load(names) for partition in table.partitions)
    reader = [whole[a:b] for a, b in zip([0, *cuts], [*cuts, len(whole)], strict=True)]
    return replace(table, partitions=[Partition(len(chunk), chunk.select) for chunk in reader])


def request_for(rows, labels, columns=None, **spec):
    data = {"rows": plain(rows), "labels": plain(labels), "columns": columns}
    return TrainingRequest.model_validate({"data": data, "validation": None, **spec})


def learn(algorithm, rows, labels, params=None, *, cuts=(), limits=None, runner=IN_PROCESS, **spec):
    """Without validation, unless it is asked for."""
    request = request_for(rows, labels, algorithm=algorithm, params=params or {}, **spec)
    limits = limits or Limits()
    pipeline, report, *_ = train(table_of(request, cuts), request, limits, lambda *_: None, runner)
    return Model(Predictor("model", 1, pipeline, limits), report)


def refused(*args, **spec):
    with pytest.raises(ClassifydError) as raised:
        learn(*args, **spec)
    return raised.value


def clouds(rows=150, features=4, classes=3, seed=0, apart=1.0):
    """Overlapping Gaussian classes of unequal sizes, with correlated features in unlike units."""
    shape, rng = np.random.default_rng(features), np.random.default_rng(seed)
    centres = apart * shape.normal(size=(classes, features))
    mixing = np.eye(features) + 0.3 * shape.normal(size=(features, features))
    y = rng.permutation(np.arange(rows) % (2 * classes + 1) % classes)
    x = (centres[y] + rng.normal(size=(rows, features))) @ mixing
    return x * 3.0 ** (np.arange(features) % 4) + np.arange(features), y


def mixed(rows=150, seed=0):
    """Records with two numbers, a category and some gaps, and their text labels."""
    (x, y), rng = clouds(rows, 3, 3, seed), np.random.default_rng(seed)
    shades = np.array(["pale", "mid", "dark"])[
        np.digitize(x[:, 2] + rng.normal(0, 9, rows), [-4, 8])
    ]
    records = [
        {
            "size": size,
            "mass": None if i % 17 == 3 else mass,
            "shade": None if i % 11 == 5 else shade,
        }
        for i, (size, mass, shade) in enumerate(
            zip(*x.T[:2].tolist(), shades.tolist(), strict=True)
        )
    ]
    return records, [["ash", "elm", "oak"][k] for k in y]


def messages(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    common = [f"word{i}" for i in range(40)]
    pools = {
        "spam": ["free", "prize", "winner", "cash"],
        "ham": ["lunch", "meeting", "mum", "late"],
    }
    labels = rng.choice(["ham", "spam"], rows).tolist()
    texts = [" ".join(rng.choice(common + 4 * pools[label], 12)) for label in labels]
    return [{"message": text} for text in texts], labels
