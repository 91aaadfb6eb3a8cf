"""Every page, behind a prefix and with keys on, over a table whose every text is markup."""

import csv
import io
import json
import re
import subprocess
import sys

import pytest

from tests.console.reading import BROWSER, buttons, by_id, text, visit
from tests.service import ROOT, refusal, running
from tests.uploads import created

MARKUP = '<em a="b">\'`&amp {{7}}'
SIZE, KIND, TARGET, CAT, DOG = (f"{MARKUP}{word}" for word in ("size", "kind", "pet", "cat", "dog"))
MODEL = "/ml/console/models/pets"


def pets(filename="<em>.csv"):
    table = io.StringIO()
    rows = [[i, i * 7 % 5, f"{MARKUP}{i % 2}", DOG if i > 11 else CAT] for i in range(24)]
    csv.writer(table).writerows([[SIZE, "age", KIND, TARGET], *rows])
    return {"file": (filename, table.getvalue().encode())}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    settings = {"root_path": "/ml", "api_keys": "predict:p,train:t,admin:a"}
    with running(tmp_path_factory.mktemp("console"), **settings) as client:
        client.headers["authorization"] = "Bearer a"
        client.params = {"wait": 120}
        client.empty_home = visit(client, "/ml/")
        data = {"dataset": created(client.post("/datasets", files=pets()))["id"]}
        request = {
            "data": data,
            "target": TARGET,
            "description": MARKUP,
            "validation": {"folds": 2},
        }
        for method in ({"algorithm": "knn"}, {"algorithm": "lda", "search": {"shrinkage": [0, 1]}}):
            created(client.post("/models/pets/train", json=request | method))
        client.post("/models/pets/compare", json={"versions": [2, 1], "data": data})
        client.post("/models/pets/evaluate", json={"data": data})
        own = {"authorization": "Bearer p"}
        client.post("/models/pets/predict/file", files=pets("<em>new.csv"), headers=own)
        client.post("/models/pets/train", json=request | {"target": MARKUP})
        client.params = {}
        for version in (1, 2):
            client.put("/models/pets/aliases/production", json={"version": version})
        yield client


def addresses(page):
    names = ("href", "src", "action", "data-api", "data-follow")
    return {e.get(name) for e in page.iter() for name in names if name in e.attrib}


def crawl(site, key):
    pages, waiting = {}, {"/ml/"}
    while waiting:
        path = waiting.pop()
        pages[path] = visit(site, path, key=key)
        links = {link.get("href") for link in pages[path].iter("a")}
        waiting |= {link for link in links if link.startswith("/ml/console")} - pages.keys()
    return pages


@pytest.fixture(scope="module")
def pages(site):
    return crawl(site, "a")


@pytest.mark.slow
def test_an_empty_registry_explains_the_first_step(site):
    assert "no models yet" in text(site.empty_home)
    assert site.empty_home.find(".//input[@type='file']") is not None


@pytest.mark.slow
def test_links_lead_to_every_kind_of_page(pages):
    assert {
        text(page.find("head/title")).removesuffix(" · classifyd") for page in pages.values()
    } == {
        *("Models", "Datasets", "<em>.csv", "Jobs", "Training pets", "Scoring with pets"),
        *(f"pets: {tab}" for tab in ("Report", "Try it", "Monitor", "Versions", "Schedule")),
        *("pets: comparison", "pets: evaluation"),
    }


def test_every_address_is_under_the_prefix_and_every_link_answers(site, pages):
    found = set().union(*map(addresses, pages.values()))
    assert {address for address in found if not address.startswith(("/ml/", "#", "?"))} == set()
    links = {e.get("href") or e.get("src") for page in pages.values() for e in page.iter()}
    for link in links - {None, "#main"} - pages.keys():
        assert site.get(ROOT + link).status_code == 200, link


def test_users_text_stays_text(pages):
    assert [path for path, page in pages.items() if page.find(".//em") is not None] == []
    assert {SIZE, CAT} <= {title.text for title in pages[MODEL].iter("title")}
    assert SIZE in {option.get("value") for option in pages[MODEL].iter("option")}


def test_no_page_has_inline_script_or_style(pages):
    for element in (element for page in pages.values() for element in page.iter()):
        assert element.tag != "style"
        assert element.tag != "script" or not element.text
        assert not [name for name in element.attrib if name == "style" or name.startswith("on")]


def test_a_predict_key_is_offered_nothing_that_it_may_not_do(site, pages):
    seen = crawl(site, "p")
    offered = set().union(*map(buttons, seen.values()))
    assert offered == {"Log out", "Predict", "Copy", "Upload"}
    assert {"Train", "Promote version 1", "Roll back to version 1", "Compare", "Delete"} <= (
        set().union(*map(buttons, pages.values()))
    )
    assert "<em>.csv" not in " ".join(map(text, seen.values()))
    closed = [path for path in pages.keys() - seen.keys() if "/models/" not in path]
    assert len(closed) == 8  # the datasets, one of them, and every job but its own scoring
    for path in closed:
        assert "role train" in text(visit(site, path, 403, key="p"))


def test_neighbours_need_the_train_role(site):
    path = f"{MODEL}/predict?version=1"
    assert "Nearest training rows" in text(visit(site, path, key="t"))
    assert "Nearest training rows" not in text(visit(site, path, key="p"))


def test_a_stranger_gets_the_login_form_and_a_probe_its_answer(site):
    for path in ("/ml/", MODEL):
        form = visit(site, path, 401, key="unknown")
        assert form.find(".//input[@name='next']").get("value") == path.removeprefix("/ml")
    assert site.get(f"{ROOT}/ml/", headers={"authorization": ""}).json() == {"status": "alive"}


def test_a_trial_shows_what_its_curl_command_would_get(site):
    page = visit(site, f"{MODEL}/predict", form={"f0": "20", "f1": "", "f2": f"{MARKUP}1"})
    command = by_id(page, "command").text
    url, body = re.fullmatch(
        r"curl '(.*?)'.*Bearer \$KEY.*<<'JSON'\n(.*)\nJSON", command, re.S
    ).groups()
    assert json.loads(body)["rows"] == [{SIZE: 20, "age": None, KIND: f"{MARKUP}1"}]
    answer = site.post(url, content=body).json()
    assert text(by_id(page, "prediction")) == answer["predictions"][0] == DOG
    shown = [float(bar.get("value")) for bar in by_id(page, "answer").iter("progress")]
    assert shown == sorted(answer["probabilities"][0], reverse=True)
    assert answer["warnings"][0]["message"] in text(page)


@pytest.mark.parametrize("typed", ["many", "nan", "1e999"])
def test_a_bad_number_is_refused_beside_the_form_that_keeps_it(site, typed):
    page = visit(site, f"{MODEL}/predict", 422, form={"f1": typed})
    assert f"'age' must be a finite number, not '{typed}'" in text(page)
    assert page.find(".//input[@name='f1']").get("value") == typed


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/models/absent", 404, "There is no model 'absent'"),
        ("/models/pets/versions?version=9", 404, "has no version 9"),
        ("/models/<em>", 422, "parameter 'name'"),
        ("/jobs/absent", 404, "'absent'"),
        ("/datasets?cursor=x", 422, "parameter 'cursor'"),
        ("/<em>", 404, "<em>"),
    ],
)
def test_an_error_is_a_page_for_a_browser_only(site, path, status, words):
    assert words in text(visit(site, f"/ml/console{path}", status))
    assert refusal(site.get(f"{ROOT}/ml/console{path}"))[0] == status


def test_the_api_answers_a_browser_with_problems_and_lists_no_page(site):
    assert refusal(site.get("/models/absent", headers=BROWSER)) == (404, "model_not_found")
    paths = site.get(f"{ROOT}/openapi.json").json()["paths"]
    assert [path for path in paths if path == "/" or "console" in path] == []


@pytest.mark.slow
def test_a_server_loads_no_template_or_chart_until_a_page_is_asked_for():
    code = "import sys, app.main, app.console.routes; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(("jinja2", "app.console.charts"))] == []
