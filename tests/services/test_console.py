"""The console in Chromium, behind a prefix and with keys on."""

import csv
import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests import replacing
from tests.browser import drop, follow, press
from tests.service import LOANS, train
from tests.uploads import PENGUINS, train_file

GENTOO = {"bill_length_mm": "47", "bill_depth_mm": "14", "flipper_length_mm": "218"}


def train_penguins(page, method, version):
    page.get_by_label("Column to predict").select_option("species")
    page.get_by_label("Method").select_option(label=method)
    page.get_by_label("Model name").fill("penguins")
    press(page, "Train")
    expect(page.locator("h1")).to_contain_text(f"penguins version {version}")


def test_from_a_file_to_a_promoted_model_and_back(page, site):
    drop(page, PENGUINS)
    expect(page.get_by_role("row", name="island categorical")).to_contain_text("Biscoe (168)")
    page.get_by_label("Leave out year").check()
    train_penguins(page, "Choose for me", 1)
    expect(page.locator(".lead")).to_contain_text("Baseline 44.2%")  # 152 Adelie of 344
    expect(page.get_by_role("region", name="Leaderboard")).to_contain_text("chosen")
    expect(page.get_by_role("region", name="Features")).not_to_contain_text("year")
    page.get_by_label("Across").select_option("body_mass_g")
    page.locator("#regions button").click()
    expect(page.get_by_role("img", name=re.compile("against body_mass_g"))).to_be_visible()
    press(page, "Promote version 1")
    expect(page.locator("h1")).to_contain_text("production")

    follow(page, "Try it")
    for feature, value in GENTOO.items():
        page.get_by_role("spinbutton", name=feature).fill(value)
    page.keyboard.press("Enter")
    expect(page.locator("#prediction")).to_have_text("Gentoo")
    shell = os.environ | {"KEY": "secret", "no_proxy": "*"}
    answer = subprocess.check_output(page.locator("#command").text_content(), shell=True, env=shell)
    assert json.loads(answer)["predictions"] == ["Gentoo"]

    drop(page, PENGUINS)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    with download.value.path().open() as scored, PENGUINS.open() as truth:
        pairs = zip(csv.DictReader(scored), csv.DictReader(truth), strict=True)
        assert sum(row["prediction"] == known["species"] for row, known in pairs) > 335

    follow(page, "Datasets")
    follow(page, "penguins.csv")
    page.once("dialog", lambda dialog: dialog.accept())
    train_penguins(page, "Fisher's discriminant", 2)
    follow(page, "Versions")
    page.get_by_label("On the rows of").select_option(index=2)
    press(page, "Compare")
    expect(page.get_by_text("'year' is now required")).to_be_visible()
    expect(page.get_by_role("region", name="Answers that change")).to_contain_text("of 344 rows")
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Promote version 2")
    expect(page.get_by_text("Version 2 is serving")).to_be_visible()
    follow(page, "All versions")
    press(page, "Roll back to version 1")
    expect(page.get_by_text("Version 1 is in production")).to_be_visible()
    assert site.client.get("/models/penguins").json()["serving"] == 1

    page.get_by_label(re.compile("^Labelled rows")).select_option(index=1)
    press(page, "Evaluate")
    expect(page.locator("#drift")).to_be_visible()
    press(page, "Log out")
    expect(page.get_by_label("Your API key")).to_be_visible()


def test_mistakes_are_explained_where_they_are_made(page):
    table = {
        "name": "towns.csv",
        "mimeType": "text/csv",
        "buffer": "<b>é,y\n1,a\n".encode("cp1252"),
    }
    drop(page, table)
    expect(page.get_by_role("alert")).to_contain_text("set Encoding")
    page.get_by_text("If the file is misread").click()
    page.get_by_label("Encoding").fill("cp1252")
    press(page, "Upload")
    page.get_by_label("Column to predict").select_option("<b>é")
    page.get_by_text("More settings").click()
    page.get_by_text("Notes and other fields").click()
    for settings, words in [("{", "not JSON"), ('{"<i>": 1}', "<i>: Extra inputs"), ("", "class")]:
        page.get_by_label("Other fields, as JSON").fill(settings)
        press(page, "Train")
        expect(page.get_by_role("alert")).to_contain_text(words)
    follow(page, "Jobs")
    follow(page, "Training towns")
    expect(page.locator("h1")).to_contain_text("failed")
    press(page, "Go back")
    expect(page.locator("h1")).to_have_text("Jobs")
    follow(page, "Datasets")
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.get_by_role("link", name="towns.csv")).to_have_count(0)


def test_a_stale_page_does_not_overrule_another_promotion(page, site):
    train(site.client, "loans")
    train(site.client, "loans")
    page.goto(f"{site.url}/ml/console/models/loans")
    site.client.put("/models/loans/aliases/production", json={"version": 1})
    press(page, "Promote version 2")
    expect(page.get_by_role("alert")).to_contain_text("Someone put version 1 in production")


@pytest.mark.parametrize("site", [{"job_slots": 0}], indirect=True)
def test_a_waiting_job_shows_its_progress_and_can_be_cancelled(page, site):
    job = site.client.post("/models/loans/train?wait=0", json=LOANS).json()
    follow(page, "Jobs")
    follow(page, "Training loans")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.get_by_role("status")).to_have_text("queued")
    press(page, "Cancel")
    expect(page.locator("h1")).to_contain_text("cancelled")
    assert site.client.get(f"/jobs/{job['id']}").json()["state"] == "cancelled"


def test_no_page_is_wider_than_a_phone(page, site):
    name = "penguins_of_the_palmer_archipelago_in_antarctica"
    train_file(site.client, name, PENGUINS.read_text(), "species", validation="{}")
    page.set_viewport_size({"width": 360, "height": 740})
    tabs = [f"/console/models/{name}{tab}" for tab in ("", "/predict", "/versions")]
    for path in ("/", "/console/jobs", "/console/datasets", "/console/absent", *tabs):
        page.goto(f"{site.url}/ml{path}")
        assert page.locator("html").evaluate("html => html.scrollWidth") == 360, path


def test_a_stale_page_does_not_undo_a_move_that_it_never_showed(page, site):
    for version in (1, 2, 3):
        train(site.client, "loans")
        site.client.put("/models/loans/aliases/production", json={"version": version})
        if version == 2:
            page.goto(f"{site.url}/ml/console/models/loans/versions")
    press(page, "Roll back to version 1")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")
    expect(page.get_by_text("Version 3 is in production")).to_be_visible()
    assert site.client.get("/models/loans").json()["serving"] == 3


def test_retraining_moving_the_threshold_and_trying_a_canary(page, site, tmp_path):
    weak = replacing.as_csv(replacing.scrambled(replacing.month(1, 60)))
    replacing.post_file(site.client, "churn", weak, keep_dataset=True, positive_class="yes")
    (december := tmp_path / "december.csv").write_text(replacing.as_csv(replacing.month(2)))
    page.goto(f"{site.url}/ml/console/models/churn/versions")
    page.get_by_label("New labelled rows").set_input_files(december)
    press(page, "Retrain")
    verdict = page.locator(".verdict")
    expect(verdict).to_contain_text(re.compile("is better than version 1.*95% interval"))
    expect(verdict).to_contain_text("month.csv (60 rows), december.csv (400 rows)")

    page.wait_for_load_state()
    page.get_by_role("slider").fill("20")
    page.get_by_label("A miss costs").fill("5")
    shown = page.locator(".readings output").all_inner_texts()
    press(page, "Save as a new version")
    expect(page.locator("h1")).to_contain_text("version 3")
    saved = site.client.get("/models/churn/versions/3").json()
    metrics, ((_, alarms), (misses, _)) = saved["metrics"], saved["metrics"]["confusion"]
    assert saved["decision"]["threshold"] == 0.2
    assert shown[:2] == [f"{metrics[name]:.1%}" for name in ("precision", "recall")]
    assert float(shown[3]) == pytest.approx((alarms + 5 * misses) / 460, abs=1e-4)

    page.locator("#canary").get_by_label("Share").select_option(label="25.0%")
    press(page, "Start the canary")
    expect(page.get_by_text("Version 3, its canary, takes 25.0%")).to_be_visible()
    press(page, "End the canary")
    expect(page.get_by_text("Ended the canary")).to_be_visible()
    assert site.client.get("/models/churn").json()["canaries"] == {}
