import numpy as np
import pytest
from sklearn import metrics

from app.evaluation.evaluate import evaluate
from app.tables.reader import TableReader
from app.training.data.columns import target_column
from tests.learning import learn, refused, request_for, table_of
from tests.uploads import created, train_file

REGIONS = ["east", "north", "south", None]


def customers(rows=800, seed=0, blind="south"):
    """The one feature says nothing in the region `blind`."""
    rng = np.random.default_rng(seed)
    y, regions = rng.integers(0, 2, rows), rng.choice(REGIONS, rows)
    x = rng.normal(size=rows) + np.where(regions == blind, 1, 2 * y)
    weights = rng.integers(1, 4, rows).tolist()
    cells = zip(x.tolist(), regions, weights, strict=True)
    return [{"x": x, "region": region, "w": w} for x, region, w in cells], y


def segmented(rows, y, by=learn, column="region", **spec):
    return by("lda", rows, y, features=["x"], validation={"segments": [column]}, **spec)


def evaluated(model, rows, y, weights=None):
    table = table_of(request_for(rows, y), cuts=[1, 300])
    reader, pipeline = TableReader(table, weights=weights), model.pipeline
    return evaluate(pipeline, pipeline.rule, reader, target_column(table, None), {}, ["region"])


@pytest.mark.parametrize("weights", [None, "w"])
def test_each_segment_agrees_with_scikit_learn(weights):
    model, (rows, y) = segmented(*customers()), customers(seed=1)
    found, p = evaluated(model, rows, y, weights), model.probabilities(rows)[:, 1]
    assert [(each.column, each.value) for each in found.segments] == [
        ("region", r) for r in REGIONS
    ]
    for segment in found.segments:
        its = np.array([row["region"] == segment.value for row in rows])
        w = np.array([row["w"] if weights else 1 for row in rows])[its]
        said, mine = p[its] > 0.5, segment.metrics
        assert segment.rows == its.sum()
        assert [mine.roc_auc, mine.recall, mine.predicted_positive] == pytest.approx(
            [
                metrics.roc_auc_score(y[its], p[its], sample_weight=w),
                metrics.recall_score(y[its], said, sample_weight=w),
                np.average(said, weights=w),
            ]
        )
        interval = mine.intervals["predicted_positive"]
        assert interval.low < mine.predicted_positive < interval.high


@pytest.mark.parametrize("spec", [{}, {"calibration": "sigmoid"}, {"cuts": [1, 500]}])
def test_validation_points_out_the_one_segment_that_is_worse(spec):
    report = segmented(*customers(), **spec).report
    [warning] = report.warnings
    assert (warning.code, "'south'" in warning.message) == ("weak_segment", True)
    right = sum(each.rows * each.metrics.accuracy for each in report.segments)
    assert right == pytest.approx(800 * report.metrics.accuracy)


def test_segments_that_are_alike_are_rarely_called_worse():
    model = segmented(*customers(blind="nowhere"))
    found = [evaluated(model, *customers(400, seed, "nowhere")).warnings for seed in range(1, 61)]
    assert sum(map(bool, found)) <= 3


@pytest.mark.parametrize(("column", "cause"), [("x", "up to 100 values"), ("area", "'area'")])
def test_an_unfit_column_is_refused(column, cause):
    assert cause in segmented(*customers(), by=refused, column=column).detail


def test_segments_and_weights_through_the_service(client, name):
    rows, y = customers()
    lines = [f"{r['x']},{r['region'] or ''},{r['w']},{k}" for r, k in zip(rows, y, strict=True)]
    fields = {"exclude": '["region"]', "weights": "w", "validation": '{"segments": ["region"]}'}
    version = train_file(client, name, "\n".join(["x,region,w,y", *lines]), "y", **fields)
    assert [each["value"] for each in version["segments"]] == REGIONS
    request = {"like": 1, "decision": {"threshold": 0}}
    changed = created(client.post(f"/models/{name}/train?wait=120", json=request))
    assert [each["metrics"]["predicted_positive"] for each in changed["segments"]] == [1] * 4
    assert changed["metrics"]["intervals"]["recall"]["high"] == 1

    def measure(route, **request):
        request |= {"data": {"rows": rows, "labels": y.tolist()}, "weights": "w"}
        return client.post(f"/models/{name}/{route}?wait=120", json=request).json()

    found, weights = measure("evaluate", segments=["region"]), [row["w"] for row in rows]
    assert sum(each["rows"] for each in found["segments"]) == 800
    assert found["metrics"]["accuracy"] == pytest.approx(np.average(y, weights=weights))
    assert measure("compare", versions=[1, 2])["metrics"][1]["weight"] == sum(weights)
    page = client.get(f"http://testserver/console/models/{name}")
    assert "south" in page.text
