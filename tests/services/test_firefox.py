"""The console's journey in Firefox, behind a prefix and with keys on."""

import csv

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.expected_conditions import alert_is_present
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.firefox import firefox
from tests.servers import Server, eventually
from tests.uploads import PENGUINS

GENTOO = {"bill_length_mm": "47", "bill_depth_mm": "14", "flipper_length_mm": "218"}


@pytest.fixture
def site(tmp_path):
    with Server(tmp_path, root_path="/ml", api_keys="admin:secret") as server:
        server.client.headers["authorization"] = "Bearer secret"
        yield server


@pytest.fixture
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture
def tab(downloads, monkeypatch):
    """A script error on any page fails the test."""
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    monkeypatch.setenv("SE_OFFLINE", "true")
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    with firefox(downloads) as tab:
        yield tab
    assert tab.script_errors == []


def downloaded(folder):
    """Firefox writes to a .part file, beside an empty one that holds the name."""
    files = eventually(lambda: [file for file in folder.glob("*.csv") if file.stat().st_size])
    return files[0]


def confirm(tab, button):
    tab.click(button)
    WebDriverWait(tab.driver, 60).until(alert_is_present()).accept()


def test_from_a_file_to_a_promoted_model_and_back(tab, site, downloads):
    tab.driver.get(f"{site.url}/ml/")
    tab.fill("Your API key", "wrong" + Keys.ENTER)
    tab.see("That key is not known", "*[@role = 'alert']")
    tab.fill("Your API key", "secret" + Keys.ENTER)
    tab.see("There are no models yet")

    tab.drop("Drop", PENGUINS)
    tab.see("Biscoe (168)")
    tab.field("Leave out year").click()
    tab.choose("Column to predict", "species")
    tab.choose("Method", "Logistic regression")
    tab.click("Train")
    tab.see("penguins version 1", "h1")
    tab.see("Baseline 44.2%")  # 152 Adelie of 344
    assert min(tab.find("//main//*[@role = 'img']").size.values()) > 100
    tab.click("Promote version 1")
    tab.see("production", "h1")

    tab.click("Try it")
    for feature, value in GENTOO.items():
        tab.fill(feature, value)
    tab.click("Predict")
    tab.see("Gentoo", "*[@id = 'prediction']")
    tab.drop("Drop rows to score", PENGUINS)
    tab.find("//a[starts-with(normalize-space(), 'Download')]").click()
    with downloaded(downloads).open() as scored, PENGUINS.open() as truth:
        pairs = zip(csv.DictReader(scored), csv.DictReader(truth), strict=True)
        assert sum(row["prediction"] == known["species"] for row, known in pairs) > 335

    tab.click("Datasets")
    tab.click("penguins.csv")
    tab.choose("Column to predict", "species")
    tab.choose("Method", "Fisher's discriminant")
    tab.fill("Model name", "penguins")
    confirm(tab, "Train")
    tab.see("penguins version 2", "h1")
    tab.click("Versions")
    Select(tab.field("On the rows of")).select_by_index(2)
    tab.click("Compare")
    tab.see("'year' is now required")
    confirm(tab, "Promote version 2")
    tab.see("Version 2 is serving")
    tab.click("All versions")
    confirm(tab, "Roll back to version 1")
    tab.see("Version 1 is in production")
    assert site.client.get("/models/penguins").json()["serving"] == 1

    cookie = tab.driver.get_cookie("classifyd_session")
    tab.click("Log out")
    tab.field("Your API key")
    tab.driver.add_cookie(cookie)
    tab.driver.get(f"{site.url}/ml/console/models/penguins")
    tab.field("Your API key")
