"""A churn team, a lender and a fraud team each do their whole job in Chromium, with no JSON."""

import csv
import io
import math

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.browser import answer_dialog, checked_page, downloaded, drop, file, follow, press, unfold
from tests.servers import Server
from tests.warehouses import Warehouse, month


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    return Warehouse(f"sqlite:///{tmp_path_factory.mktemp('warehouse')}/warehouse.db")


@pytest.fixture(scope="module")
def site(tmp_path_factory, warehouse):
    warehouse.load(
        "customers", pd.concat(month(number, cents=number == 6) for number in range(1, 7))
    )
    settings = {"connections": warehouse.setting("scores"), "job_idle_seconds": 600}
    with Server(tmp_path_factory.mktemp("teams"), **settings) as server:
        yield server


@pytest.fixture
def page(browser, site):
    with checked_page(browser, base_url=f"{site.url}/console/") as page:
        page.goto(site.url)
        yield page


def choose(page, target, name):
    page.get_by_label("Column to predict").select_option(target)
    page.get_by_role("combobox", name="Method").select_option("logistic")
    page.get_by_label("Model name").fill(name)


def trained(page, site, name):
    press(page, "Train")
    expect(page.locator("h1")).to_contain_text(f"{name} version 1")
    return site.client.get(f"/models/{name}/versions/1").json()


def as_records(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_churn_team_goes_from_a_query_to_a_monthly_routine(page, site, warehouse):
    unfold(page, "Or query a database")
    page.get_by_label("Query on").fill("select * from customers where month < '2025-04'")
    press(page, "Read the rows")
    choose(page, "gone", "churn")
    expect(page.get_by_text("If the file is misread")).to_be_hidden()
    unfold(page, "More settings", "Ids and times")
    page.get_by_label("Id column").fill("customer")
    page.get_by_label("Time column").fill("month")
    version = trained(page, site, "churn")
    assert (version["id_column"], version["time_column"]) == ("customer", "month")

    follow(page, "Schedule")
    before = "month = date(:as_of, '-1 month')"
    for step, query in {
        "outcomes": f"select customer, month, gone from customers where {before}",
        "score": "select customer, month, fee, plan from customers where month = :as_of",
    }.items():
        source = page.locator(f"select:has([data-shows~={step}-query])")
        source.select_option(label="From a query")
        page.locator(f"[name='{step}.data.query']").fill(query)
    page.get_by_label("Write the scores to").select_option(label="The table scores in warehouse")
    press(page, "Save the schedule")
    for day in ("2025-04-01", "2025-05-01"):
        page.locator("#next-run").wait_for()
        page.get_by_label("As of").fill(day)
        with page.expect_navigation():
            press(page, "Run now")
        expect(page.get_by_role("row", name=day)).to_contain_text("300 rows")
    expect(page.get_by_role("row", name="2025-05-01")).to_contain_text("300 matched")
    assert warehouse.run("select count(*) from scores") == [(600,)]
    assert_fits_a_phone(page)

    site.client.post("/models/churn/schedule/run?wait=120", json={"as_of": "2025-06-01"})
    expect(page.get_by_label("Alerts")).to_contain_text("'fee' is far from its training values")
    unfold(page, "Why")
    for _ in range(2):  # The list is refreshed, and the fold stays as it was left.
        page.wait_for_event("response", lambda answer: "/schedule" in answer.url)
    assert page.locator("#runs details[open]").count() == 0
    assert warehouse.run("select count(*) from scores") == [(600,)]
    answer_dialog(page, "The world did change", accept=True)
    expect(page.locator("#written")).to_contain_text("300 rows written to the table scores")

    page.goto("models/churn/schedule")
    schedule = site.client.get("/models/churn/schedule").json()
    site.client.put(
        "/models/churn/schedule", json={"cron": "0 6 * * 1", "score": schedule["score"]}
    )
    press(page, "Save the schedule")
    expect(page.get_by_text("Someone changed the schedule while this page")).to_be_visible()
    expect(page.locator("#next-run")).to_contain_text("Each Monday")

    follow(page, "Monitor")
    months = page.get_by_role("region", name="By month").get_by_role("rowheader")
    expect(months).to_have_text(["Jun 2025", "May 2025", "Apr 2025"])
    expect(page.locator(".tiles")).to_contain_text("On 600 outcomes")
    assert_fits_a_phone(page)

    follow(page, "Versions")
    form = page.locator("#retrain")
    form.get_by_label("Rows from").select_option(label="A query")
    form.locator("[name='data.query']").fill("select * from customers where month = '2025-06-01'")
    press(page, "Retrain")
    expect(page.locator(".verdict")).to_contain_text("Check its unit")
    assert "training rows suspect" in answer_dialog(page, "Promote version 2", accept=False)
    assert site.client.get("/models/churn").json()["serving"] == 1


def applicants(rows, seed=0):
    random = np.random.default_rng(seed)
    debt, bureau = random.beta(2, 5, rows).round(2), random.normal(680, 50, rows).round()
    grade = random.choice([*"ABC"], rows)
    risk = -1 + 8 * (debt - 0.3) - (bureau - 680) / 80 + 0.5 * (grade == "C")
    columns = {
        "application_id": [f"A{n}" for n in range(rows)],
        "race": np.where(debt + random.normal(0, 0.2, rows) > 0.35, "minority", "majority"),
        "debt": debt,
        "bureau": np.where(random.random(rows) < 0.1, -9, bureau),
        "grade": grade,
        "defaulted": np.where(random.logistic(size=rows) < risk, "yes", "no"),
    }
    return file("loans.csv", pd.DataFrame(columns).to_csv(index=False))


def test_a_lender_gets_points_reasons_fairness_and_the_card(page, site):
    drop(page, applicants(600))
    choose(page, "defaulted", "loans")
    for column in ("race", "debt", "bureau", "grade"):
        unfold(page.locator(f"[data-column={column}]"), "Rules")
    page.get_by_label("race: name in a reason").fill("Dropped with its rules")
    page.get_by_label("race: protected").check()
    page.get_by_label("debt: as it rises").select_option("increasing")
    page.get_by_label("debt: name in a reason").fill("Debt to income")
    page.get_by_label("bureau: special codes").fill("−9")
    page.get_by_label("grade: levels in order").fill("A, B, C")
    unfold(page, "More settings", "Points, directions and fairness")
    page.get_by_label("Bins").fill("5")
    unfold(page, "If the file is misread")
    with page.expect_navigation():
        press(page, "Read it again")
    expect(page.locator("#train .in-force")).to_contain_text("bureau: special codes: −9")
    version = trained(page, site, "loans")
    request, options = version["request"], version["request"]["feature_options"]
    assert request["monotone"] == {"debt": "increasing", "grade": ["A", "B", "C"]}
    assert (request["protected"], request["preprocess"]["expand"]["bins"]) == (["race"], 5)
    assert (set(options), options["bureau"]["special_values"]) == ({"debt", "bureau"}, [-9])

    expect(page.get_by_role("region", name="Features", exact=True)).to_contain_text("never falls")
    group = next(one for one in version["fairness"] if one["value"] == "minority")
    shown = page.get_by_role("region", name="Fairness by race").get_by_role("row", name="minority")
    expect(shown).to_contain_text(f"{group['favourable_ratio']:.3f}")
    usual = as_records(downloaded(page, "Download the points"))
    expect(page.locator(".points td b")).to_have_text([line["points"] for line in usual])
    page.get_by_label("Base points").fill("900")
    raised = as_records(downloaded(page, "Download the points"))
    assert {int(a["points"]) - int(b["points"]) for a, b in zip(raised, usual, strict=True)} == {
        100
    }
    page.get_by_label("Reasons for each row").fill("2")
    query = downloaded(page, "Download SQL").decode()
    assert [word in query for word in ("application_id", "reason_2", "race")] == [True, True, False]
    assert_fits_a_phone(page)

    follow(page, "Try it")
    debt = page.get_by_role("spinbutton", name="debt")
    debt.fill("0.7")
    unfold(page, "What would change the answer", "What would change each answer")
    page.get_by_role("checkbox", name="debt", exact=True).check()
    press(page, "Predict")
    expect(page.locator("#counterfactual h3")).to_have_text("What would make it no")
    expect(page.locator("#reasons li").first).to_have_text("Debt to income is high")
    debt.fill(page.locator("#counterfactual b").inner_text())
    press(page, "Predict")
    expect(page.locator("#prediction")).to_have_text("no")
    page.get_by_label("May change debt").check()
    page.get_by_label("Reasons for each row").fill("3")
    drop(page, applicants(20, seed=1))
    expect(page.get_by_role("columnheader")).to_contain_text(
        ["application_id", "probability_yes", "explanation_3", "counterfactual"]
    )

    page.goto("models/loans/versions")
    page.get_by_label("File to evaluate on").set_input_files(applicants(200, seed=2))
    press(page, "Evaluate")
    expect(page.get_by_role("region", name="Fairness by race")).to_contain_text("minority")
    follow(page, "Its training report")
    follow(page, "Model card")
    expect(page.locator("#points")).to_contain_text("special value -9")


def payments(rows, seed=0):
    random = np.random.default_rng(seed)
    fraud = (random.random(rows) < 0.3).astype(int)
    amount, speed = random.integers(5, 900, rows), (random.normal(size=rows) + 2 * fraud).round(2)
    return pd.DataFrame({"amount": amount, "speed": speed, "fraud": fraud})


def test_a_fraud_team_prices_its_errors_and_ranks_by_the_amount_at_risk(page, site):
    drop(page, file("payments.csv", payments(400).to_csv(index=False)))
    choose(page, "fraud", "fraud")
    unfold(page, "More settings", "Decision", "Weights and sampling")
    page.get_by_label("Decide by").select_option("costs")
    for box, cost in {
        "1 taken for 0": "amount",
        "0 taken for 1": 3,
        "1 answered rightly": 3,
    }.items():
        page.get_by_label(f"Costs, {box}").fill(str(cost))
    page.get_by_label("Share sampled, 0").fill("0.5")
    version = trained(page, site, "fraud")
    assert version["decision"]["costs"] == {"1": {"0": "amount", "1": 3}, "0": {"1": 3}}
    assert version["request"]["sampling"] == {"0": 0.5}
    expect(page.locator(".lead dt")).to_have_text("Average precision")
    cost = float(page.locator("#cost .figure").inner_text())
    assert math.isclose(cost, version["metrics"]["mean_cost"], rel_tol=1e-3)
    expect(page.locator("#used")).to_contain_text("1 taken for 0 costs the row's amount")

    follow(page, "Try it")
    page.get_by_label("Only the top rows").fill("2")
    page.get_by_label("Times the amount in").fill("amount")
    unfold(page, "Ids and times")
    page.get_by_label("Date of the rows").fill("2024-03-05")
    drop(page, file("new.csv", "payment_id,amount,speed\nsure,6,4\nlarge,800,2\nsmall,9,0\n"))
    ranked = as_records(downloaded(page, "Download"))
    assert [row["payment_id"] for row in ranked] == ["large", "sure"]
    page.goto("models/fraud/monitor")
    expect(page.get_by_role("row", name="Mar 2024")).to_be_visible()

    follow(page, "Versions")
    form, later = page.locator("#evaluate"), payments(200, seed=1)
    spelt = later.assign(fraud=later.fraud.map({0: "ok", 1: "chargeback"}))
    form.get_by_label("File to evaluate on").set_input_files(
        file("a.csv", spelt.to_csv(index=False))
    )
    unfold(form, "If the data has changed")
    form.get_by_label("Other spellings of 0").fill("ok")
    form.get_by_label("Other spellings of 1").fill("chargeback")
    form.get_by_label("Share sampled, 0").fill("0.25")
    press(page, "Evaluate")
    frauds = later.fraud.sum()
    expect(page.locator(".lead")).to_contain_text(f"{frauds / (frauds + 4 * (200 - frauds)):.3f}")
