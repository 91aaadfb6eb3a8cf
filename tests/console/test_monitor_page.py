import time

import pytest

from app.monitoring.count_store import DAY, Slot, Totals, add_totals
from app.monitoring.counts import Counts
from app.pipeline.batch import Batch
from tests.learning import clouds

NAMES = ["<b>bold</b>", "b", "c", "d"]


def train(client, name, **spec):
    x, y = clouds(300)
    body = {"data": {"rows": x.tolist(), "labels": y.tolist(), "columns": NAMES}, **spec}
    assert client.post(f"/models/{name}/train?wait=120", json=body).status_code == 201


def serve(client, name, shift=0):
    rows = clouds(100, seed=1)[0] + [shift, 0, 0, 0]
    client.post(f"/models/{name}/predict", json={"rows": rows.tolist()})
    return client.get(f"/models/{name}/monitor").json()


def tab(client, name, query=""):
    page = client.get(client.base_url.join(f"/console/models/{name}/monitor{query}"))
    assert page.status_code == 200
    return page.text


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"algorithm": "lda"}, "Expected accuracy"),
        ({"algorithm": "lda", "validation": None}, "was not validated"),
        ({"algorithm": "nearest_centroid"}, "gives no probabilities"),
    ],
)
def test_the_tab_says_what_can_be_known_of_each_kind_of_version(client, name, spec, words):
    train(client, name, **spec)
    empty = tab(client, name, "?version=1&span=month")
    assert "No predictions by version 1 in the last 30 days" in empty
    serve(client, name, shift=3)
    for span in ("day", "week", "quarter"):
        page = tab(client, name, f"?span={span}")
        assert words in page
        assert "&lt;b&gt;bold&lt;/b&gt;&#39; has drifted" in page
        assert NAMES[0] not in page


def test_the_log_can_be_turned_on_before_the_first_prediction(client, name):
    train(client, name, algorithm="lda", validation=None)
    assert "Turn on the log" in tab(client, name)
    client.put(f"/models/{name}/monitoring", json={"log": True})
    assert "Turn on the log" not in tab(client, name)


def test_a_change_since_yesterday_and_dropped_rows_are_shown(client, name):
    train(client, name, algorithm="lda")
    services = client.app.state.lifecycle.start()
    pipeline = services.registry.artifacts.load(
        services.registry.versions.locate(name, "1")
    ).pipeline
    batch = Batch(clouds(20_000, seed=2)[0])
    counts, then = Counts.of(pipeline, batch, pipeline.predict(batch)), time.time() - 2 * DAY
    earlier = Totals.of(counts, then) + Totals(uncounted=70)
    with services.database.write() as connection:
        add_totals(connection, {Slot.at(name, 1, then): earlier})
    report = serve(client, name, shift=3)
    assert (report["alerts"], report["recent_alerts"][0]["feature"]) == ([], NAMES[0])
    page = tab(client, name)
    assert "Feature drift, on the latest rows." in page
    assert "Missing from the figures below: 70 rows" in page
