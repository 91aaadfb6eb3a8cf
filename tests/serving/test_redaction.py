"""The `predict` role is shown nothing that comes from a few training rows."""

import re
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from fastapi.routing import iter_route_contexts

from app.api.auth.permissions import ROLES
from app.config.roles import Role
from tests.console.reading import BROWSER
from tests.replacing import answer, as_csv, post_file, train
from tests.service import ROOT, running

LOW, HIGH = ({"authorization": f"Bearer {key}"} for key in ("p", "t"))
PLANTED = re.compile("covert|987654|4321\\.5|1931-07-19", re.IGNORECASE)
TOWNS = {"Covertville": 4, "Coverton": 1, "Fiveways": 5, "Leeds": 95, "York": 95}
ROW = {"town": "Covertvile", "note": "late again", "salary": 1e9, "born": "1200-01-01", "id": "x"}
MODELS = {
    "logistic": {
        "algorithm": "logistic",
        "exclude": ["weight"],
        "validation": {"folds": 2, "segments": ["town"]},
    },
    "weighted": {"algorithm": "logistic", "weights": "weight", "validation": {"folds": 2}},
    "knn": {"algorithm": "knn", "exclude": ["note", "weight"], "validation": {"folds": 2}},
    "search": {
        "algorithm": "logistic",
        "search": {"penalty": ["none", "l2"]},
        "exclude": ["note", "weight"],
        "validation": {"folds": 2, "group_by": "id"},
    },
}


def people():
    rng = np.random.default_rng(0)
    towns = [town for town, rows in TOWNS.items() for _ in range(rows)]
    rows = [
        {
            "id": f"covert-{n}@example.com",
            "town": town,
            "note": f"covert{n} covert{n} covert{n}",
            "salary": 20_000 + int(rng.integers(50_000)),
            "born": str(date(1960, 1, 1) + timedelta(int(rng.integers(9_000)))),
            "once": "covert" if n == 7 else "",
            "weight": 30 if town.startswith("Covert") else 1,
            "churn": "yes" if n < 5 or rng.random() < 0.4 else "no",
        }
        for n, town in enumerate(towns)
    ]
    rows[10] |= {"salary": 987_654, "born": "1931-07-19"}
    rows[11] |= {"salary": 4_321.5}
    return rows


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with running(tmp_path_factory.mktemp("site"), api_keys="predict:p,train:t") as client:
        client.headers.update(HIGH)
        content = "Prepared for Covert Smith\n\n" + as_csv(people())
        for name, fields in MODELS.items():
            types = {"note": "text", "once": "categorical"}
            answer(post_file(client, name, content, types=types, header_row=3, **fields))
            client.put(f"/models/{name}/aliases/production", json={"version": 1})
        yield client


def walk(client, name, headers, row):
    """Calls every route that the `predict` role may call. Yields each one's name and its answer."""
    lenient = {"unknown_keys": "ignore", "missing_keys": "impute"}
    extras = {"include": ["contributions"], "contributions_by": "word"} if name != "knn" else {}
    tensors = [
        {"name": key, "shape": [1], "datatype": "BYTES" if v == str(v) else "FP64", "data": [v]}
        for key, v in row.items()
    ]
    file = {"files": {"file": as_csv([row])}, "params": {"wait": 120}}
    bodies = {
        "predict": {"json": {"rows": [row], **lenient, **extras}},
        "v1_predict": {"json": {"instances": [row], **lenient}},
        "v2_infer": {"json": {"inputs": tensors, "parameters": lenient}},
        "project": {"json": {"rows": [row], **lenient}},
        "predict_file": file,
        "try_model": {"data": {f"f{n}": value for n, value in enumerate(["", *row.values()])}},
    }
    job = client.post(f"/models/{name}/predict/file", headers=headers, **file).headers["x-job-id"]
    values = {"name": name, "id": job, "alias": "production", "version": 1, "selector": 1}
    routes = [r for r in iter_route_contexts(client.app.routes) if ROLES[r.name] <= Role.PREDICT]
    for route in sorted(routes, key=lambda route: route.name == "delete_job"):
        path = ROOT + route.path.format_map(values)
        accept = BROWSER if route.path == "/" or route.path.startswith("/console") else {}
        for method in sorted(route.methods or ()):
            body = bodies.get(route.name, {}) if method == "POST" else {}
            response = client.request(method, path, headers=headers | accept, **body)
            assert response.status_code < 500, (path, response.text)
            yield route.name, f"{response.headers.items()} {response.text}"


@pytest.mark.parametrize("name", MODELS)
def test_no_route_shows_the_predict_role_a_planted_value(site, name):
    def showing(headers):
        answers = walk(site, name, headers, ROW | {"once": ""})
        return {route for route, text in answers if PLANTED.search(text.replace(ROW["town"], ""))}

    assert showing(LOW) == set()
    assert showing(HIGH) >= {
        *("get_version", "get_row_schema", "get_model_openapi", "show_model", "try_model"),
        *("get_card", "predict", "v1_predict", "v2_infer", "get_job", "list_jobs", "show_job"),
    }


def test_the_predict_role_still_sees_common_levels_and_a_rounded_range(site):
    version = site.get("/models/logistic/versions/1", headers=LOW).json()
    features = {feature["name"]: feature for feature in version["features"]}
    assert features["town"]["categories"] == ["Fiveways", "Leeds", "York"]
    assert [each["value"] for each in version["segments"]] == ["Fiveways", "Leeds", "York"]
    assert features["salary"]["range"] == [0, 990_000]
    assert features["born"]["range"][0] < "1931-07-19" < features["born"]["example"]
    (example,) = site.get("/models/logistic/schema", headers=LOW).json()["examples"]
    body = {"rows": [example | {"town": "Fivewais"}]}
    predicted = site.post("/models/logistic/predict", json=body, headers=LOW).json()
    assert any("did you mean 'Fiveways'" in each["message"] for each in predicted["warnings"])


def test_both_roles_get_the_same_prediction_for_a_rare_level(site):
    body = {"rows": [{"town": "Coverton"}], "missing_keys": "impute"}
    low, high = (site.post("/models/logistic/predict", json=body, headers=h) for h in (LOW, HIGH))
    assert low.json() == high.json()


@pytest.mark.parametrize("name", ["logistic", "weighted"])
def test_explanations_name_no_rare_level_to_the_predict_role(site, name):
    """Only a rare town takes a row past this threshold."""
    usual = {"salary": 40_000, "born": "1970-01-01", "once": ""}
    rows = [ROW | usual | {"town": town} for town in ("Leeds", "COVERTVILLE")]
    asked = {"changeable": ["town", "salary"], "threshold": 0.8}

    def shown(headers):
        body = {"rows": rows, "include": ["reasons", "counterfactual"], **asked}
        sent = {"files": {"file": as_csv(rows)}, "data": asked | {"reasons": 4, "keep": "salary"}}
        answers = (
            site.post(f"/models/{name}/predict", json=body, headers=headers),
            site.post(f"/models/{name}/predict/file?wait=120", **sent, headers=headers),
        )
        assert [each.status_code for each in answers] == [200, 200]
        return [len(PLANTED.findall(each.text.replace("COVERTVILLE", ""))) for each in answers]

    assert shown(LOW) == [0, 0]
    assert min(shown(HIGH)) >= 2


def test_a_gates_reason_does_not_quote_the_cell_that_stopped_a_comparison(site):
    rows = [{"x": n, "churn": "yes" if n % 2 else "no"} for n in range(40)]
    train(site, "gated", rows)
    words = [row | {"x": "covert" if n == 0 else "ab"[n % 2]} for n, row in enumerate(rows)]
    assert "covert" in train(site, "gated", words, promote={})["promotion"]["reason"]
    for path in "/models/gated/versions/2", f"{ROOT}/console/models/gated/versions":
        page = site.get(path, headers=LOW).text
        assert ("Not promoted" in page, "covert" in page) == (True, False)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_released_version_knows_its_common_levels(site, release):
    export = Path(__file__).parents[1] / "releases" / release / "exports" / "lda.zip"
    name = f"release-{release[2]}"
    stored = answer(site.post(f"/models/{name}/import?wait=120", content=export.read_bytes()))
    shown = site.get(f"/models/{name}/versions/1", headers=LOW).json()
    levels = [[f["categories"] for f in each["features"] if f["used"]] for each in (stored, shown)]
    assert any(levels[0])
    assert levels[0] == levels[1]


def test_the_predict_role_is_shown_an_order_of_levels_without_the_rare_ones(site):
    order = {"town": list(TOWNS), "salary": "increasing"}
    train(site, "ordered", people(), algorithm="logistic", features=list(order), monotone=order)
    shown = site.get("/models/ordered/versions/1", headers=LOW)
    assert shown.json()["request"]["monotone"] == order | {"town": ["Fiveways", "Leeds", "York"]}
    pages = "/models/ordered/card", f"{ROOT}/console/models/ordered"
    for page in shown, *(site.get(path, headers=LOW) for path in pages):
        assert (page.status_code, "Covert" in page.text) == (200, False)


def test_the_predict_role_is_not_shown_a_small_protected_group(site):
    train(site, "protected", people(), protected=["town"], features=["salary"])
    for path in "/models/protected/versions/1", "/models/protected/card":
        low, high = (site.get(path, headers=headers).text for headers in (LOW, HIGH))
        assert ("Fiveways" in low, "Covert" in low, "Covert" in high) == (True, False, True)


def panel():
    """Sixty people in 24 months. Four of them work at Covert Ltd."""
    rng, rows = np.random.default_rng(0), []
    employers = ["Covert Ltd"] * 4 + ["Fiveways"] * 5 + ["Mill"] * 51
    for month, (person, employer) in product(range(24), enumerate(employers)):
        usage = round(rng.normal(), 3)
        keys = {"customer": f"C{person}", "month": str(date(2024 + month // 12, month % 12 + 1, 1))}
        facts = {"employer": employer, "faith": employer, "usage": usage}
        rows.append(keys | facts | {"churn": "yes" if usage > rng.normal() else "no"})
    return rows


@pytest.mark.parametrize("keys", [{}, {"id_column": "customer", "time_column": "month"}])
def test_a_level_of_a_few_people_is_hidden_however_many_rows_they_have(site, name, keys):
    train(site, name, panel(), protected=["faith"], validation={"segments": ["employer"]}, **keys)
    row = {"employer": "Covert Lt", "usage": 1}
    answers = dict(walk(site, name, LOW, row))
    assert [route for route, text in answers.items() if "Covert Ltd" in text] == []
    assert "Covert Ltd" in dict(walk(site, name, HIGH, row))["predict"]
    shown = site.get(f"/models/{name}/versions/1", headers=LOW).json()
    (employer,) = (each for each in shown["features"] if each["name"] == "employer")
    groups = [[each["value"] for each in shown[part]] for part in ("segments", "fairness")]
    assert [employer["categories"], *groups] == [["Fiveways", "Mill"]] * 3
