"""A model's report, trial, scoring, exports and API page, in Chromium."""

import csv
import io
import sqlite3
import zipfile
from itertools import combinations

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.browser import checked_page, downloaded
from tests.service import train
from tests.uploads import train_file

KEY = "ref, of the loan"
LOANS = f'"{KEY}",age,loan,late\n' + "".join(
    f"L{n},{20 + n},{n * 7 % 11},{'yes' if n > 14 or n == 9 else 'no'}\n" for n in range(24)
)


@pytest.fixture
def page(browser, server):
    with checked_page(browser, base_url=server.url) as page:
        yield page


@pytest.fixture(scope="module")
def loans(server):
    spec = {"exclude": f'["{KEY}"]', "params": '{"shrinkage": 0.25}'}
    train_file(server.client, "late-loans", LOANS, "late", **spec)
    return "/console/models/late-loans"


def score(page, text):
    file = {"name": "new.csv", "mimeType": "text/csv", "buffer": text.encode()}
    page.locator("#score input[type=file]").set_input_files(file)


def test_the_report_says_what_was_set_and_left_out(page, loans):
    page.goto(loans)
    shown = ["algorithm", "lda", "params.shrinkage", "0.25", "validation", "none"]
    expect(page.locator("#given :is(dt, dd)")).to_have_text(shown)
    expect(page.locator("#left-out :is(dt, dd)")).to_have_text(["Left out on request", KEY])


def test_a_trial_by_keyboard_leaves_the_row_out_of_the_history_and_the_log(page, loans, server):
    page.goto(loans)
    page.get_by_role("link", name="Try it").press("Enter")
    page.wait_for_url("**/predict?version=1")
    address, age = page.url, page.get_by_role("spinbutton", name="age")
    for typed, answer in [("43.0625", "yes"), ("20.0625", "no")]:
        age.fill(typed)
        age.press("Enter")
        expect(page.locator("#command")).to_contain_text(typed)
        expect(page.locator("#prediction")).to_have_text(answer)
    expect(age).to_be_focused()
    page.get_by_role("link", name="Versions").press("Enter")
    page.wait_for_url("**/versions?version=1")
    assert page.go_back().request.method == "GET"
    assert page.url == address
    expect(age).to_have_value("31.5")  # The form is that of the answer beside it.
    assert "43.0625" not in server.log.read_text()


def test_a_trial_after_the_session_has_ended_keeps_its_row(page, loans):
    page.goto(f"{loans}/predict")
    page.route("**/predict?*", lambda route: route.fulfill(status=401), times=1)
    page.get_by_role("spinbutton", name="age").fill("43.5")
    page.get_by_role("button", name="Predict").click()
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#command")).to_contain_text("43.5")


def test_scoring_keeps_an_id_that_was_left_out_and_ranks_with_reasons(page, loans):
    page.goto(f"{loans}/predict")
    page.get_by_label("Only the top rows").fill("2")
    page.get_by_label("Reasons for each row").fill("1")
    score(page, f'"{KEY}",age,loan\nyoung,20,5\noldest,70,5\nold,45,5\n')
    expect(page.get_by_role("region", name="Preview")).to_contain_text("oldest")
    rows = csv.DictReader(io.StringIO(downloaded(page, "Download").decode()))
    assert [(row[KEY], row["reason_1"]) for row in rows] == [("oldest", "age"), ("old", "age")]


def test_a_file_whose_rows_all_fail_says_so(page, loans):
    page.goto(f"{loans}/predict")
    score(page, "age,loan\nold,1\nolder,2\n30,much\n")
    page.get_by_role("button", name="Go on without it").click()  # The file has no id.
    expect(page.locator("#counts .figure")).to_have_text(["3", "0", "3"])
    expect(page.locator("#errors b")).to_have_text(["2 rows, such as:", "1 row:"])
    expect(page.get_by_role("region", name="Preview")).to_contain_text("'older'")
    expect(page.locator("main")).not_to_contain_text("succeeded", ignore_case=True)
    page.goto("/console/jobs")
    expect(page.get_by_text("3 of 3 rows failed")).to_be_visible()


def test_each_export_is_downloaded_or_refused_in_place(page, loans):
    page.goto(loans)
    page.get_by_label("Dialect").select_option("SQLite")
    page.get_by_label("Table", exact=True).fill("new loans")
    page.get_by_text("Other columns").click()
    page.get_by_label("Any others").fill("ref\nREF")
    page.get_by_text("Download SQL").click()
    expect(page.get_by_role("alert")).to_contain_text("for the same column")
    page.get_by_label("Any others").fill("ref")
    query, database = downloaded(page, "Download SQL").decode(), sqlite3.connect(":memory:")
    database.execute(f"""CREATE TABLE "new loans" AS SELECT 7 "{KEY}", 'a' ref, 70 age, 5 loan""")
    assert database.execute(query).fetchone()[:3] == (7, "a", "yes")
    database.close()
    assert onnx.load_from_string(downloaded(page, "Download ONNX")).graph.name == "late-loans"
    assert b"points_yes" in downloaded(page, "Download the scorecard")
    archive = zipfile.ZipFile(io.BytesIO(downloaded(page, "Download the zip")))
    assert "manifest.json" in archive.namelist()


def test_a_text_model_names_its_words_and_says_why_it_is_no_formula(page, server, name):
    texts = "message,kind\n" + "win a prize,spam\nlunch at noon,ham\n" * 6
    fields = {"algorithm": "naive_bayes", "types": '{"message": "text"}'}
    train_file(server.client, name, texts, "kind", **fields)
    page.goto(f"/console/models/{name}/predict")
    page.get_by_role("textbox", name="message").fill("Prize, prize or lunch")
    page.get_by_role("button", name="Predict").click()
    expect(page.locator("#contributions text.name")).to_contain_text(["“prize”", "“lunch”"])
    page.get_by_role("textbox", name="message").fill("unheard of")
    page.get_by_role("button", name="Predict").click()
    expect(page.locator("#contributions")).to_have_count(0)
    expect(page.locator("#prediction")).to_be_visible()
    page.goto(f"/console/models/{name}")
    expect(page.locator("#export-unsupported")).to_contain_text("message is a text feature")


def test_the_api_page_of_a_wide_model_is_small_and_its_example_runs(page, server, name):
    rows = np.random.default_rng(0).normal(size=(6, 7_129)).round(2).tolist()
    data = {"rows": rows, "labels": ["a", "b"] * 3}
    train(server.client, name, algorithm="nearest_centroid", data=data)
    with page.expect_response("**/openapi.json*") as document:
        page.goto(f"/api/v1/models/{name}/docs")
    assert len(document.value.body()) < 20_000
    expect(page.get_by_text("Its 7,129 features are not listed here")).to_be_visible()
    page.get_by_text("Predict rows").click()
    with page.expect_response("**/predict?*") as answer:
        page.get_by_role("button", name="Execute").click()
    assert answer.value.json()["predictions"] in (["a"], ["b"])


def test_thirty_long_class_names_can_be_read_on_a_phone(page, server, name):
    classes = [f"Complaint of category {k} sent to the regional office" for k in range(30)]
    random = np.random.default_rng(0)
    rows = np.tile(random.normal(size=(30, 3)), (4, 1)) * 3 + random.normal(size=(120, 3))
    columns = [f"How did you like the {what} on your last visit to us" for what in "abc"]
    data = {"rows": rows.tolist(), "labels": classes * 4, "columns": columns}
    train(server.client, name, algorithm="lda", data=data, validation={"folds": 2})
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"/console/models/{name}")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    read = """all => all.map(text => [text.lastChild.data, text.firstChild.textContent,
        text.getBoundingClientRect().toJSON()])"""
    expect(page.locator("#coefficients text.name")).to_have_count(3)
    for shown in page.locator("#coefficients text.name").all():
        assert " ".join(shown.locator("tspan").all_text_contents()) in columns
    for chart in ("regions", "discriminants"):
        numbers, names, boxes = zip(
            *page.locator(f"#{chart} .label").evaluate_all(read), strict=True
        )
        assert len(boxes) > 5
        keys = dict(line.split(" ", 1) for line in page.locator(f"#{chart} li").all_inner_texts())
        assert [keys[number] for number in numbers] == list(names)
        assert not [(a, b) for a, b in combinations(boxes, 2) if overlap(a, b)]
    assert "…" not in "".join(page.locator(".label, .legend, #coefficients").all_text_contents())
    legend = page.locator("#roc .legend li").all_inner_texts()
    assert len(legend) == 5
    assert {entry.partition(" (")[0] for entry in legend} < set(classes)

    matrix = page.get_by_role("region", name="Confusion matrix")
    matrix.scroll_into_view_if_needed()
    matrix.evaluate("box => box.scrollTo(2000, 2000)")
    expect(matrix.get_by_role("rowheader").last).to_contain_text(max(classes))
    expect(matrix.get_by_role("rowheader").last).to_be_in_viewport(ratio=0.9)
    expect(matrix.get_by_role("columnheader").last).to_be_in_viewport(ratio=0.9)
    confusion = np.array(
        server.client.get(f"/models/{name}/versions/1").json()["metrics"]["confusion"]
    )
    np.fill_diagonal(confusion, 0)
    expect(page.locator(".mistakes b")).to_have_text(list(map(str, -np.sort(-confusion, None)[:5])))


def overlap(a, b):
    """By more than the room that a line has above and below its letters."""
    across = min(a["right"], b["right"]) - max(a["left"], b["left"])
    return across > 3 and min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) > 4


def test_a_stale_rollback_does_not_undo_a_canary_that_it_never_showed(page, server, name):
    alias = f"/models/{name}/aliases/production"
    for version in (1, 2):
        train(server.client, name)
        server.client.put(alias, json={"version": version})
    page.goto(f"/console/models/{name}/versions")
    server.client.put(alias, json={"version": 2, "canary": {"version": 1, "share": 0.5}})
    page.get_by_role("button", name="Roll back to version 1").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")
    expect(page.locator("#state")).to_contain_text("Version 1, its canary, takes 50.0%")


FOCUSED = """() => {
    const control = document.activeElement, box = control.getBoundingClientRect();
    return control !== document.body && {
        name: control.ariaLabel || (control.labels?.[0] ?? control).innerText.trim(),
        outlined: getComputedStyle(control.closest(".drop") ?? control).outlineStyle !== "none",
        in_view: box.bottom > 0 && box.top < innerHeight && box.left < innerWidth,
    };
}"""


def test_each_stop_of_the_tab_key_is_named_outlined_and_in_view(page, server, name):
    train(server.client, name, validation={"folds": 2}, positive_class="Y")
    page.set_viewport_size({"width": 390, "height": 800})
    names = set()
    for tab in ("", "/predict", "/monitor", "/versions"):
        page.goto(f"/console/models/{name}{tab}")
        page.keyboard.press("Tab")
        while stop := page.evaluate(FOCUSED):
            assert all(stop.values()), (tab, stop)
            names.add(stop["name"])
            page.keyboard.press("Tab")
    assert names >= {"Download SQL", "Predict", "Reasons for each row", "13 weeks", "Threshold"}
