"""The model card."""

import csv
import math
import re

import numpy as np
import pytest

from tests.api.test_costs import FRAUD, payments
from tests.console.reading import by_id, charts, parse, text
from tests.learning import clouds
from tests.protected_groups import applicants, by_value, train_lender
from tests.replacing import WAIT, answer, train
from tests.service import refusal, running

PREDICT, TRAINER, APPROVER = ({"authorization": f"Bearer {key}"} for key in "pta")
MARKUP = "</style><script>alert(1)</script>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A version on 10 features that was trained, promoted, served and then replaced."""
    keys = "predict:p,train:t,admin:a"
    with running(tmp_path_factory.mktemp("site"), api_keys=keys) as client:
        client.headers.update(TRAINER)
        rows = [
            row | {f"x{k}": row["debt"] + (n * k) % 7 for k in range(1, 7)} | {"y": n % 11}
            for n, row in enumerate(applicants(600))
        ]
        rows = [row | {"race": row["race"].replace("coral", MARKUP)} for row in rows]
        fields = {"preprocess": {"expand": {"ramps": 3}}, "description": f"Car loans. {MARKUP}"}
        train_lender(client, "loans", rows, decision={"threshold": 0.3}, **fields)
        move = {"version": 1, "reason": "Minute 12"}
        answer(client.put("/models/loans/aliases/production", json=move, headers=APPROVER))
        client.put("/models/loans/monitoring", json={"log": True}, headers=APPROVER)
        ids = answer(client.post("/models/loans/predict", json={"rows": rows[:250]}))["ids"]
        outcomes = {"ids": ids[:200], "labels": [row["bad"] for row in rows[:200]]}
        answer(client.post("/models/loans/outcomes", params=WAIT, json=outcomes))
        train(client, "loans", like=1, decision={"threshold": 0.5})
        answer(client.put("/models/loans/aliases/production", json={"version": 2}))
        yield client


def card(client, name="loans", headers=None, **query):
    response = client.get(f"/models/{name}/card", params=query, headers=headers)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/html")
    return parse(response.text)


def test_it_loads_nothing_and_users_text_stays_text(site):
    page = card(site, version=1)
    assert not {"script", "link", "img", "form", "a"} & {each.tag for each in page.iter()}
    assert not any(re.search(r"url\(|@import", style.text) for style in page.iter("style"))
    assert all(MARKUP in text(by_id(page, part)) for part in ("purpose", "fairness", "live"))
    assert "makes no claim of compliance" in text(page)


def test_it_has_every_shape_and_the_versions_own_figures(site):
    page, version = card(site, version=1), site.get("/models/loans/versions/1").json()
    titles = {text(each) for each in by_id(page, "shapes").iter("h3")}
    assert len(version["features"]) == 10
    assert titles >= {f"Effect of {feature['name']}" for feature in version["features"]}
    assert charts(page) >= {"roc", "calibration", "confusion"}
    assert "yes, where its probability is over 0.3" in text(by_id(page, "purpose"))
    assert f"{version['metrics']['roc_auc']:.3f}" in text(by_id(page, "performance"))
    blue = by_value(version["fairness"])["blue"]
    assert f"clearly under 0.8 {blue['favourable_ratio']:.3f}" in text(by_id(page, "fairness"))
    assert "Where 'race' is 'blue'" in text(by_id(page, "findings"))
    assert "Protectedrace" in text(by_id(page, "left-out")).replace(" ", "")


def test_it_says_who_did_what_and_how_it_has_done_since(site):
    page = card(site, version=1)
    promoted, replaced = reversed(
        site.get("/models/loans/aliases/production/history").json()["items"]
    )
    _, *rows = (text(row) for row in by_id(page, "history").iter("tr"))
    assert promoted["actor"] != replaced["actor"]
    assert rows[0].endswith(f"Trained. {replaced['actor']}")
    assert rows[1].endswith(f"Promoted to production. Reason: Minute 12 {promoted['actor']}")
    assert "Replaced in production by version 2" in rows[2]
    assert re.search("250 rows .* 200 with a known outcome", text(by_id(page, "live")))
    assert "has no rows of this version" in text(by_id(card(site), "live"))


def test_its_scorecard_is_the_exports_and_its_cutoffs_are_where_the_decision_changes(client, name):
    rows, costs = applicants(600), {"yes": {"no": 4, "yes": 1}}
    fields = {"preprocess": {"expand": {"bins": 6}}, "monotone": {"debt": "increasing"}}
    train_lender(client, name, rows, decision={"costs": costs}, **fields)
    page, export = card(client, name), client.get(f"/models/{name}/export?format=points").text
    purpose, points = (text(by_id(page, part)) for part in ("purpose", "points"))
    assert "Predicting no where the truth is yes costs 4." in purpose
    assert "over 0.25, which gives the least expected cost" in purpose
    found = answer(client.post(f"/models/{name}/predict", json={"rows": rows}))
    assert found["predictions"] == ["yes" if p > 0.25 else "no" for _, p in found["probabilities"]]
    assert f"A total under {600 + 20 * math.log2(3 / 50):.1f} is predicted yes" in points
    shown = [(text(row[0]), text(row[3])) for row in by_id(page, "points").iter("tr")]
    assert sorted(line for line in shown if line[1] != "Points") == sorted(
        (line["bin"], line["points"]) for line in csv.DictReader(export.splitlines())
    )
    assert "The probability never falls as this rises" in text(by_id(page, "data"))


def test_a_predict_key_sees_neither_parameters_nor_traffic(site):
    page = card(site, headers=PREDICT, version=1)
    assert charts(by_id(page, "shapes")) == {"importance"}
    assert (
        text(by_id(page, "live")) == "Live performance This part needs a key with the role train."
    )
    assert refusal(site.get("/models/loans/card", headers={"authorization": ""}))[0] == 401


@pytest.mark.parametrize(
    ("fields", "drawn"),
    [
        ({"algorithm": "logistic"}, {"importance", "coefficients-1", "coefficients-2"}),
        ({"algorithm": "knn", "validation": None}, set()),
    ],
)
def test_any_version_has_one(client, name, fields, drawn):
    x, y = clouds()
    train(client, name, data={"rows": x.tolist(), "labels": y.tolist()}, target=None, **fields)
    page = card(client, name)
    assert charts(by_id(page, "shapes")) == drawn
    assert "fairness was not measured" in text(by_id(page, "fairness"))
    assert "Nobody has promoted it" in text(by_id(page, "history"))
    assert refusal(client.get(f"/models/{name}/card?version=9"))[0] == 404


def test_it_says_what_a_row_costs_and_that_the_table_was_a_sample(client, name):
    version = train(client, name, payments(0), **FRAUD, sampling={"0": 0.25})
    page = card(client, name)
    assert "costs the row's amount" in text(by_id(page, "purpose"))
    assert f"Mean cost{version['metrics']['mean_cost']:.3f}" in text(by_id(page, "findings"))
    assert "Any other mistake" not in text(by_id(page, "purpose"))
    assert "holds 25% of the rows of 0" in text(by_id(page, "data"))
    assert "95% intervals" not in text(by_id(page, "probabilities"))


def test_its_calibration_table_spreads_out_a_rare_class(client, name):
    """The table holds 1 in 50 of the honest rows, and nearly all probabilities are under 10%."""
    rows = payments(0, 3_000)
    train(client, name, rows, algorithm="logistic", target="fraud", sampling={"0": 0.02})
    cells = re.findall(
        r"([\d.]+)%", text(by_id(card(client, name), "probabilities").find(".//table"))
    )
    predicted, observed, shares = np.reshape(cells, (-1, 3)).astype(float).T / 100
    frauds = sum(row["fraud"] for row in rows)
    assert (predicted < 0.1).sum() >= 8
    assert (np.diff(predicted) > 0).all()
    assert shares.sum() == pytest.approx(1, abs=0.005)
    assert shares @ observed == pytest.approx(frauds / (frauds + 50 * (3_000 - frauds)), rel=0.01)
    assert observed[-3:] == pytest.approx(predicted[-3:], rel=0.4)


def test_it_says_what_a_mistake_costs_that_the_costs_leave_out(client, name):
    train(client, name, payments(0), **FRAUD | {"decision": {"costs": {"1": {"0": 5}}}})
    assert "costs 5. Any other mistake costs 1." in text(by_id(card(client, name), "purpose"))
