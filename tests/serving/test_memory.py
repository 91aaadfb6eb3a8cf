import gc
import tracemalloc

import numpy as np
import pytest

from app.serving.predictor import Predictor
from tests.service import services, train


@pytest.mark.parametrize(("algorithm", "shape"), [("lda", (12, 2)), ("knn", (2000, 16))])
def test_a_version_counts_for_no_less_than_it_holds(client, name, algorithm, shape):
    rows = np.random.default_rng(0).normal(size=shape)
    data = {"rows": rows.tolist(), "labels": [0, 1] * (len(rows) // 2)}
    train(client, name, algorithm=algorithm, data=data)
    registry, settings = services(client).registry, services(client).settings
    stored = registry.versions.locate(name, "1")

    def load():
        return Predictor(name, 1, registry.artifacts.load(stored).pipeline, settings)

    load()  # Whatever the first of all imports or compiles is not the version's.
    tracemalloc.start()
    loaded = [load() for _ in range(20)]
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held <= sum(predictor.nbytes for predictor in loaded) < 8 * held
