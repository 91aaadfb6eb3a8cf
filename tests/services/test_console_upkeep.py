"""Looking after a model in Chromium: each page is true, does what it shows, and leads on."""

import csv
import io
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests import replacing
from tests.browser import answer_dialog, checked_page, downloaded, drop, file, follow, press, unfold
from tests.learning import data_file
from tests.service import train
from tests.uploads import train_file


@pytest.fixture
def page(browser, server):
    options = {"permissions": ["clipboard-write"], "base_url": f"{server.url}/console/"}
    with checked_page(browser, **options) as page:
        yield page


def customers(rows, seed=0, labels=("no", "yes")):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    left = x[:, 0] + random.normal(size=rows) > 0.5
    lines = (f"{a:.3f},{b:.3f},{labels[int(y)]}\n" for (a, b), y in zip(x, left, strict=True))
    return "spend,calls,left\n" + "".join(lines)


def test_no_action_does_more_than_it_shows(page, server, name):
    client, alias = server.client, f"/models/{name}/aliases/production"
    train_file(client, name, customers(200), "left", validation="{}")
    page.goto(f"models/{name}/versions")
    page.get_by_role("slider").fill("20")
    page.get_by_label("A miss costs").press("Enter")
    page.get_by_role("slider").press("Enter")
    page.get_by_role("slider").fill("30")
    press(page, "Save as a new version")
    expect(page.locator(".verdict")).to_contain_text("It answers once it is promoted")
    expect(page.get_by_role("row", name="Version 2")).to_contain_text(
        re.compile(r"from version 1.*Threshold 0\.3", re.DOTALL)
    )
    model = client.get(f"/models/{name}").json()
    assert (model["serving"], model["latest"]) == (1, 2)

    page.get_by_label("New labelled rows").set_input_files(file("new.csv", customers(50, 1)))
    for share, button in [(0.5, "Retrain"), (0.25, "End the canary"), (0.05, "Promote version 2")]:
        canary = {"version": 2, "share": share}
        client.put(alias, json={"version": 1, "canary": canary})
        press(page, button)
        expect(page.locator("#state")).to_contain_text(f"takes {share:.1%}")
        expect(page.get_by_role("alert")).to_contain_text("Someone changed the canary while")
        model = client.get(f"/models/{name}").json()
        assert (model["latest"], model["canaries"]) == (2, {"production": canary})

    page.goto(f"models/{name}/predict")
    expect(page.locator("#scorer")).to_contain_text("The canary, version 2, takes no share")
    page.goto(f"models/{name}/predict?version=2")
    drop(page, file("new.csv", customers(5)))
    follow(page, "Score another file")
    expect(page.locator("h1")).to_contain_text("version 2")

    train_file(client, name, customers(200, labels=("stays", "goes")), "left")
    page.goto(f"models/{name}?version=3")
    question = answer_dialog(page, "Promote version 3", accept=False)
    assert "The classes are 'goes', 'stays'" in question
    assert "ends the canary of version 2" in question
    assert client.get(f"/models/{name}").json()["serving"] == 1


def test_no_page_says_what_is_no_longer_true(page, server, name):
    client, month = server.client, replacing.month
    replacing.post_file(client, name, replacing.as_csv(replacing.scrambled(month(1, 60))))
    replacing.post_file(client, name, replacing.as_csv(month(2)), like=1, promote={})
    page.goto(f"models/{name}?version=1")
    expect(page.locator("main")).not_to_contain_text("serving")
    follow(page, "Versions")
    expect(page.locator(".verdict")).to_contain_text("Promoted")
    press(page, "Roll back to version 1")
    expect(page.locator(".verdict")).to_contain_text("No longer in production")
    expect(page.locator(".verdict")).not_to_contain_text("Promoted")

    follow(page, "Try it")
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    press(page, "Predict")
    expect(page.get_by_role("button", name="Copy", exact=True)).to_be_visible()
    client.put(f"/models/{name}/aliases/production", json={"version": 2})
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#outdated")).to_contain_text("Someone put version 2 in production")


def test_late_outcomes_and_a_changed_file_lead_on(page, server, name):
    client = server.client
    train_file(client, name, customers(200), "left", validation="{}", keep_dataset="true")
    client.put(f"/models/{name}/monitoring", json={"log": True})
    served = list(csv.DictReader(io.StringIO(customers(80, 1, labels="NZ"))))
    rows = [[float(row["spend"]), float(row["calls"])] for row in served]
    body = {"rows": rows, "ids": [*range(80)], "times": ["2024-03-01"] * 80}
    client.post(f"/models/{name}/predict", json=body)
    client.get(f"/models/{name}/monitor")
    train_file(client, name, customers(200, 2), "left", validation="{}", keep_dataset="true")

    page.goto(f"models/{name}/monitor?version=2&span=week")
    outcomes = "id,left\n" + "".join(f"{n},{row['left']}\n" for n, row in enumerate(served))
    drop(page, file("outcomes.csv", outcomes.replace("N", "no")))
    expect(page.get_by_role("alert")).not_to_contain_text("label_map")
    press(page, "'Z' means 'yes'")
    follow(page, "See them under Monitor")
    expect(page.get_by_role("row", name="Mar 2024")).to_contain_text("80")
    expect(page.locator(".tiles")).to_contain_text("On 80 outcomes")

    follow(page, "Versions")
    page.get_by_label("On the rows of").select_option(label="Logged predictions")
    press(page, "Compare")
    expect(page.locator(".verdict")).to_contain_text("the prediction log (80 rows)")
    page.goto(f"models/{name}/monitor")
    page.get_by_label("Labels are due after").fill("60")
    press(page, "Save the settings")
    expect(page.locator("[name=outcome_delay_days][value='60']")).to_be_visible()
    answer_dialog(page, "Turn off the log", accept=True)
    expect(page.get_by_role("button", name="Turn on the log")).to_be_visible()

    follow(page, "Versions")
    form = page.locator("#retrain")
    lacking = re.sub(r"(?m),.*,", ",", customers(100, 3, labels=("no", "Y")))
    form.get_by_label("New labelled rows").set_input_files(file("a.csv", lacking.encode("utf-16")))
    unfold(form, "If the file is misread")
    form.get_by_label("Encoding").fill("utf-16")
    press(page, "Retrain")
    expect(page.get_by_role("alert").locator("q")).to_have_text("Leave out")
    form.get_by_label("Leave out").fill("calls")
    form.get_by_label("Other spellings of yes").fill("Y")
    press(page, "Retrain")
    expect(page.locator("h1")).to_contain_text("version 3")
    version = client.get(f"/models/{name}/versions/3").json()
    assert (version["classes"], version["rows"], version["parent"]) == (["no", "yes"], 300, 2)


@pytest.mark.parametrize(("labels", "positive"), [(("0", "1"), 1), (("0.0", "1.0"), "1.0")])
def test_numbered_classes_take_a_direction_and_later_words(page, server, name, labels, positive):
    page.goto(server.url)
    drop(page, file("a.csv", customers(200, labels=labels) + f"0.5,-999,{labels[0]}\n"))
    page.get_by_label("Column to predict").select_option("left")
    page.get_by_role("combobox", name="Method").select_option("logistic")
    page.get_by_label("Model name").fill(name)
    unfold(page.locator("[data-column=spend]"), "Rules")
    page.get_by_label("spend: as it rises").select_option("increasing")
    unfold(page, "If the file is misread")
    page.get_by_label("Cells with no value").fill("−999")
    with page.expect_navigation():
        press(page, "Read it again")
    expect(page.locator("[data-column=calls]").get_by_role("cell").nth(2)).to_have_text("1")
    press(page, "Train")

    follow(page, "Versions")
    form, worded = page.locator("#retrain"), customers(100, 1, labels=("stays", "goes"))
    form.get_by_label("New labelled rows").set_input_files(file("b.csv", worded))
    press(page, "Retrain")
    expect(page.get_by_role("alert")).to_contain_text("Other spellings of a label")
    form.get_by_label("Other spellings of 0").fill("stays")
    form.get_by_label("Other spellings of 1").fill("goes")
    press(page, "Retrain")
    expect(page.locator("h1")).to_contain_text("version 2")
    first, second = (server.client.get(f"/models/{name}/versions/{n}").json() for n in (1, 2))
    assert (second["classes"], second["rows"]) == (first["classes"], 301)
    assert first["positive_class"] == second["positive_class"] == positive


def test_costs_and_an_empty_schedule_are_put_in_words(page, server, name):
    decision = '{"costs": {"yes": {"no": 4}}}'
    train_file(server.client, name, customers(200), "left", validation="{}", decision=decision)
    train_file(server.client, name, customers(200), "left", validation="{}")
    page.goto(f"models/{name}/versions")
    press(page, "Compare")
    expect(page.locator("main")).to_contain_text("4 for 'yes' answered 'no' in the old one")
    page.goto(f"models/{name}/schedule")
    press(page, "Save the schedule")
    expect(page.get_by_role("alert")).to_have_text("Choose the rows for at least one step.")


def test_the_cards_words_are_not_squeezed_on_a_phone(page, server, name):
    content = customers(100).replace("calls", "calls_to_support_in_the_last_year")
    train_file(server.client, name, content, "left")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"models/{name}")
    follow(page, "Model card")
    features = page.get_by_role("region", name="Features", exact=True)
    assert features.get_by_role("cell").first.bounding_box()["width"] > 120
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_rare_class_is_not_flattered(page, server, name):
    random = np.random.default_rng(0)
    y = random.random(3_000) < 0.02
    x, days = random.normal(size=3_000) + 1.5 * y, random.integers(0, 5, 3_000)
    data = {"rows": np.column_stack([x, days]).tolist(), "labels": y.astype(int).tolist()}
    spec = {"validation": {"order_by": "x2"}, "decision": {"costs": {"1": {"0": 19}}}}
    train(server.client, name, algorithm="logistic", data=data, **spec)
    metrics = server.client.get(f"/models/{name}/versions/1").json()["metrics"]
    page.goto(f"models/{name}")
    expect(page.locator(".lead dt")).to_have_text("Average precision")
    assert metrics["confusion"][0][0] > 1_000
    counts = [f"{count:,}" for row in metrics["confusion"] for count in row]
    expect(page.locator("#confusion tbody td")).to_have_text(counts)

    diagonal, curve = (
        np.array([point.split(",") for point in line.get_attribute("points").split()], float)
        for line in page.locator("#roc polyline").all()
    )
    across, up = ((curve - diagonal[0]) / (diagonal[1] - diagonal[0])).T
    legend = float(re.search(r"\((.*)\)", page.locator("#roc .legend").inner_text())[1])
    assert legend == pytest.approx(np.trapezoid(up, across), abs=0.001)

    follow(page, "Versions")
    expect(page.get_by_role("row", name="Version 1")).to_contain_text("average precision")
    threshold = float(page.locator("[data-shows=threshold]").inner_text())
    assert threshold == pytest.approx(1 / (1 + 19), abs=0.005)
    page.goto("jobs/absent")
    expect(page.locator("main")).not_to_contain_text("GET /")


def test_no_id_is_left_out_without_a_word(page, server, name):
    train_file(server.client, name, customers(60), "left")
    page.goto(f"models/{name}")
    assert "no id" in answer_dialog(page, "Download SQL", accept=False)
    page.get_by_label("Id column").fill("account")
    assert b'"account"' in downloaded(page, "Download SQL")

    follow(page, "Try it")
    drop(page, file("a.csv", "customer_id,spend,calls\n007,1,2\n"))
    expect(page.get_by_role("region", name="Preview")).to_contain_text("007")
    follow(page, "Score another file")
    unnamed = file("b.csv", "who,spend,calls\nAda,1,2\n")
    drop(page, unnamed)
    expect(page.get_by_label("Warnings")).to_contain_text("has no id, and leaves out 'who'")
    follow(page, "Score another file")
    unfold(page, "Other columns")
    page.get_by_label("Any others").fill("who")
    drop(page, unnamed)
    expect(page.get_by_role("region", name="Preview")).to_contain_text("Ada")


def test_real_tables_get_no_misleading_chart_or_warning(page, server, name):
    telco = data_file("telco_churn.csv").read_text()
    train_file(server.client, name, telco, "Churn", algorithm="naive_bayes", validation="{}")
    page.goto(f"models/{name}")
    bars = page.locator("#importance text.name").all_text_contents()
    ranked = [[bar.startswith(start) for bar in bars[:3]] for start in ("Contract", "gender")]
    assert list(map(any, ranked)) == [True, False]

    genes = data_file("golub_train.csv").read_text()
    train_file(server.client, name, genes, "cancer", algorithm="nearest_centroid")
    page.goto(f"models/{name}?version=2")
    expect(page.locator(".head")).to_contain_text("7,129 features")
    expect(page.locator("main")).not_to_contain_text("Excel")
