import json

import pytest

from tests.console.reading import buttons, by_id, text, visit
from tests.replacing import answer, as_csv, month, post_compare, post_file, scrambled, upload
from tests.service import train

MARKUP = "<em>'&amp"


def tab(client, name):
    return visit(client, f"/console/models/{name}/versions")


def promote(client, name, version, **fields):
    answer(client.put(f"/models/{name}/aliases/production", json={"version": version} | fields))


@pytest.fixture
def pair(client, name):
    train(client, name), train(client, name)
    return name


def test_a_rollback_is_offered_when_the_move_is_older_than_the_history_shown(client, pair):
    for version in [1, 2] * 12:
        promote(client, pair, version)
    for _ in range(21):
        answer(client.post(f"/models/{pair}/aliases/production/rollback"))
    assert "Roll back to version 2" in buttons(tab(client, pair))


def test_after_a_first_promotion_the_version_that_was_serving_is_offered(client, pair):
    promote(client, pair, 1, reason=MARKUP)
    history = by_id(tab(client, pair), "history")
    assert buttons(history) == {"Promote version 2 again"}
    assert MARKUP in text(history)
    client.delete(f"/models/{pair}/versions/2")
    assert buttons(by_id(tab(client, pair), "history")) == set()


def test_the_history_tells_of_canaries(client, pair):
    promote(client, pair, 1, canary={"version": 2, "share": 0.1})
    promote(client, pair, 1, canary={"version": 2, "share": 0.33})
    page = tab(client, pair)
    assert "Version 2, its canary, takes 33.0%" in text(by_id(page, "state"))
    assert buttons(by_id(page, "canary")) == {"Change the canary", "End the canary"}
    promote(client, pair, 1)
    lines = [" ".join(one.text.split()) for one in by_id(tab(client, pair), "history").iter("li")]
    assert lines == [
        "Ended the canary",
        "Kept version 1, with 33.0% for version 2",
        "Promoted version 1, with 10.0% for version 2",
    ]


def test_a_gated_version_shows_its_verdict_and_its_data(client, name):
    first = answer(post_file(client, name, as_csv(month(1)), positive_class="yes"))
    content = as_csv(month(2))
    fields = {"like": 1, "keep_dataset": True, "promote": {}}
    second = answer(post_file(client, name, content, "<em>.csv", **fields))
    page = tab(client, name)
    shown = text(page.find(".//*[@class='card verdict']"))
    assert second["promotion"]["reason"] in shown
    assert "95% interval" in shown
    assert "Data: <em>.csv (400 rows)." in shown
    half = json.loads(by_id(page, "threshold").get("data-points"))[50]
    errors = half["false_positives"] + half["false_negatives"]
    assert errors == pytest.approx(1 - first["metrics"]["accuracy"])


def test_a_comparison_shows_its_verdict_and_its_data(client, name):
    for rows in (scrambled(month(1, 60)), month(2)):
        answer(post_file(client, name, as_csv(rows)))
    compared = post_compare(
        client, name, data={"dataset": upload(client, month(3), "new.csv")["id"]}
    )
    page = visit(client, f"/console/jobs/{compared.headers['x-job-id']}")
    shown = text(page.find(".//*[@class='card verdict']"))
    assert shown.startswith("Version 2 against version 1 better On 400 rows, log loss changes by -")
    assert shown.endswith("Data: new.csv (400 rows).")
