"""Uploading, the training form and the jobs, in Chromium, behind a prefix and with keys on."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import checked_page, drop, file, follow, press, unfold
from tests.servers import Server
from tests.service import LOANS, train
from tests.tables.files.reading import xlsx
from tests.uploads import PENGUINS, created, train_file, upload

PETS = "size,age,pet\n" + "".join(
    f"{n + 1}.125,{n * 7 % 5},{'dog' if n > 11 or n == 8 else 'cat'}\n" for n in range(24)
)


def serve(folder, **settings):
    with Server(
        folder, root_path="/ml", api_keys="admin:secret,predict:reader", **settings
    ) as server:
        server.client.headers["authorization"] = "Bearer secret"
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    yield from serve(tmp_path_factory.mktemp("forms"))


@pytest.fixture
def idle_site(tmp_path):
    """Its jobs wait for ever."""
    yield from serve(tmp_path, job_slots=0)


def log_in(page, key="secret"):
    page.get_by_label("Your API key").fill(key)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Log out").wait_for()
    page.wait_for_load_state()


@pytest.fixture
def page(browser, site):
    """Logged in, at the home page."""
    with checked_page(browser, base_url=f"{site.url}/ml/console/") as page:
        page.goto(f"{site.url}/ml/console")
        log_in(page)
        yield page


def open_dataset(page, site, content, target, name, keep_file="true"):
    dataset = created(upload(site.client, "/datasets", content, keep_file=keep_file))
    page.goto(f"datasets/{dataset['id']}")
    page.get_by_label("Column to predict").select_option(target)
    page.get_by_label("Method").select_option("lda")
    page.get_by_label("Model name").fill(name)


def trained(page, site, name, version=1):
    expect(page.locator("h1")).to_contain_text(f"{name} version {version}")
    return site.client.get(f"/models/{name}/versions/{version}").json()


def row(page, column):
    return page.get_by_role("row").filter(
        has=page.get_by_role("rowheader", name=column, exact=True)
    )


def setting(page, label):
    return page.get_by_label(label, exact=True).filter(visible=True)


def click_twice(page, button):
    target = page.get_by_role("button", name=button)
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.wait_for_timeout(250)


def test_read_options_are_shown_and_belong_to_one_file(page):
    def set_comma():
        unfold(page, "If the file is misread")
        page.get_by_label("Decimal mark").fill(",")
        unfold(page, "If the file is misread")
        expect(page.locator(".in-force")).to_contain_text("Decimal mark: ,")

    set_comma()
    drop(page, file("comma.csv", PETS))
    expect(row(page, "size")).to_contain_text("1125 to 24125")
    expect(page.locator(".head")).to_contain_text("Decimal mark: ,")
    page.go_back()
    expect(page.get_by_label("Decimal mark")).to_have_value("")

    set_comma()
    drop(page, file("empty.csv", "a,b\n"))
    expect(page.get_by_role("alert")).to_contain_text("no rows")
    drop(page, file("point.csv", PETS))
    expect(row(page, "size")).to_contain_text("1.125 to 24.125")
    follow(page, "Datasets")
    expect(page.get_by_role("row", name="comma.csv")).to_contain_text("Decimal mark: ,")


def test_settings_need_no_json_and_do_not_outlive_back(page, site):
    open_dataset(page, site, PETS, "pet", "settings")
    unfold(page, "More settings", "Settings of the method")
    unfold(page, "Scaling and selection", "Validation", "Decision")
    setting(page, "Shrinkage").fill("0.9")  # of a method that is then left
    page.get_by_label("Method").select_option("logistic")
    expect(setting(page, "Strength")).to_have_attribute("placeholder", "auto")
    expect(setting(page, "Strength")).to_have_accessible_description(re.compile("cross-validated"))
    setting(page, "Penalty").select_option("l2")
    setting(page, "Strength").fill("0.5")
    setting(page, "Class weight").select_option(label="by class")
    setting(page, "Class weight, dog").fill("3")
    setting(page, "Scale").select_option("minmax")
    setting(page, "Range from").fill("-1")
    setting(page, "Range to").fill("1")
    setting(page, "Folds").fill("3")
    setting(page, "Decide by").select_option("costs")
    setting(page, "Costs, dog taken for cat").fill("4")
    unfold(page, "Weights and sampling")
    setting(page, "Row weights").fill("age")
    expect(page.locator("#train .in-force")).to_contain_text("Folds: 3")
    press(page, "Train")
    request = trained(page, site, "settings")["request"]
    params = {name: value for name, value in request["params"].items() if value is not None}
    assert params == {"penalty": "l2", "strength": 0.5, "class_weight": {"dog": 3}}
    assert (request["preprocess"]["scale"], request["preprocess"]["range"]) == ("minmax", [-1, 1])
    assert request["decision"]["costs"] == {"dog": {"cat": 4}}
    assert (request["validation"]["folds"], request["weights"]) == (3, "age")

    page.go_back()
    expect(page.get_by_label("Model name")).to_have_value("table")
    expect(page.locator("#train .in-force")).to_be_hidden()
    expect(page.get_by_label("Folds")).to_have_value("")


def test_the_suggested_name_is_free_and_one_in_use_is_confirmed(page, site):
    train(site.client, "model")
    drop(page, file("продажи.csv", PETS))
    expect(page.get_by_label("Model name")).to_have_value("model-2")
    page.get_by_label("Column to predict").select_option("pet")
    page.get_by_label("Method").select_option("lda")
    page.get_by_label("Model name").fill("model")
    expect(page.locator("#name-note")).to_contain_text("in place of version 1")
    for answer in ("dismiss", "accept"):
        with page.expect_event("dialog") as asked:
            page.once("dialog", lambda dialog, answer=answer: getattr(dialog, answer)())
            press(page, "Train")
        assert "The model 'model' exists" in asked.value.message
    trained(page, site, "model", 2)
    assert len(site.client.get("/jobs?model=model").json()["items"]) == 2


def test_a_double_click_acts_once(page, site):
    open_dataset(page, site, PETS, "pet", "twice")
    click_twice(page, "Train")
    trained(page, site, "twice")
    assert len(site.client.get("/jobs?model=twice").json()["items"]) == 1
    train(site.client, "twice")
    train(site.client, "twice")
    for version in (1, 2, 3):
        site.client.put("/models/twice/aliases/production", json={"version": version})
    page.goto("models/twice/versions")
    click_twice(page, "Roll back")
    expect(page.get_by_text("Version 2 is in production")).to_be_visible()
    assert len(site.client.get("/models/twice/aliases/production/history").json()["items"]) == 4


def test_each_doubt_about_a_file_is_asked_in_turn_after_one_drop(page):
    rows = [["day", "amount"], *(["03/04/2025", n] for n in range(40)), ["05/04/2025", "gone"]]
    drop(page, file("book.xlsx", xlsx(North=[["a", "b"], [1, 2]], South=rows)))
    press(page, "South")
    press(page, "3 April 2025: the day comes first")
    press(page, "'gone' means no value")
    expect(row(page, "day")).to_contain_text("2025-04-03 to 2025-04-05")
    expect(row(page, "amount")).to_contain_text("0 to 39")
    expect(page.locator(".head")).to_contain_text("Cells with no value: the usual and gone")


@pytest.mark.parametrize("keep_file", ["true", "false"])
def test_a_doubt_at_training_reads_the_file_again(page, site, keep_file):
    content = "x,region\n" + "".join(f"{n % 7},{r}\n" for n, r in enumerate(["EU", "NA", "SA"] * 6))
    open_dataset(page, site, content, "region", f"regions-{keep_file}", keep_file)
    press(page, "Train")
    press(page, "'NA' is a class")
    if keep_file == "false":
        page.get_by_role("alert").get_by_label("The file").set_input_files(file("r.csv", content))
    assert trained(page, site, f"regions-{keep_file}")["classes"] == ["EU", "NA", "SA"]


def test_scoring_and_evaluation_uploads_ask_too(page, site):
    train_file(site.client, "commas", PETS, "pet", decimal=",")
    page.goto("models/commas/predict")
    drop(page, file("new.csv", PETS))
    press(page, "',', as in training")
    expect(page.get_by_role("link", name="Download")).to_be_visible()
    page.goto("models/commas/versions")
    page.get_by_label("File to evaluate on").set_input_files(file("new.csv", PETS))
    press(page, "Evaluate")
    press(page, "',', as in training")
    expect(page.locator("#drift")).to_be_visible()


def test_a_columns_type_can_be_changed(page, site):
    open_dataset(page, site, PETS, "pet", "retyped")
    page.get_by_label("Type of age").select_option("categorical")
    press(page, "Read again with these types")
    expect(row(page, "age")).to_contain_text("0 (5)")
    page.get_by_label("Column to predict").select_option("pet")
    page.get_by_label("Method").select_option("lda")
    page.get_by_label("Model name").fill("retyped")
    page.get_by_label("Type of age").select_option("numeric")
    press(page, "Train")
    assert [one["type"] for one in trained(page, site, "retyped")["features"]] == ["numeric"] * 2


def test_reading_again_keeps_the_choices_and_adds_to_the_missing_cells(page, site):
    cells = ["NA", "-999", *range(22)]
    content = "x,note,ref,flag,level,grade\n" + "".join(
        f"{x},{'gone' if n % 2 else n % 7},{n % 3},{'TRUE' if n % 2 else 'FALSE'},{n % 2}.0,"
        f"{(1, 2, 5)[n % 3]}\n"
        for n, x in enumerate(cells)
    )
    open_dataset(page, site, content, "grade", "again")
    unfold(page, "More settings", "Settings of the method")
    setting(page, "Priors").select_option(label="by class")
    boxes = page.locator("fieldset[data-field='params.priors']:enabled label")
    for target, classes in {"flag": "false true", "level": "0 1", "grade": "1 2 5"}.items():
        page.get_by_label("Column to predict").select_option(target)
        expect(boxes).to_have_text(classes.split())
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("Priors: fill in at least one class")
    for label, prior in {1: "0.2", 2: "0.3", 5: "0.5"}.items():
        setting(page, f"Priors, {label}").fill(prior)
    page.get_by_label("Leave out ref").check()

    unfold(page, "If the file is misread")
    page.get_by_label("Cells with no value").fill("-999")
    press(page, "Read it again")
    expect(row(page, "x").get_by_role("cell").nth(2)).to_have_text("2")
    page.get_by_label("Type of note").select_option("numeric")
    page.route("**/train?*", lambda route: route.fulfill(status=503, json={}), times=1)
    press(page, "Train")
    press(page, "'gone' means no value")
    expect(page.get_by_role("alert")).to_contain_text("stays under Datasets")
    press(page, "Train")
    press(page, "Read 'note' as categories")
    version = trained(page, site, "again")
    assert (version["target"], version["request"]["exclude"]) == ("grade", ["ref"])
    assert version["request"]["params"]["priors"] == {"1": 0.2, "2": 0.3, "5": 0.5}
    assert version["features"][1]["type"] == "categorical"


def test_any_column_of_a_wide_table_can_be_found_and_left_out_on_a_phone(page, site):
    names = [f"gene.{n}" for n in range(150)]
    lines = [",".join([*(str(n * k % 11) for k in range(1, 151)), "ab"[n % 2]]) for n in range(12)]
    page.set_viewport_size({"width": 390, "height": 800})
    open_dataset(page, site, "\n".join([",".join([*names, "y"]), *lines]), "y", "wide")
    for name in ("gene.120", "gene.70"):
        page.get_by_label("Find a column").fill(name.upper())
        box = page.get_by_label(f"Leave out {name}").bounding_box()
        assert 0 < box["x"] < box["x"] + box["width"] < 390
        page.get_by_label(f"Leave out {name}").check()
    page.get_by_label("Find a column").clear()
    for start in (0, 50, 100):
        expect(page.get_by_role("rowheader")).to_have_text(names[start : start + 50])
        press(page, "Next")
    expect(page.get_by_role("rowheader")).to_have_text(["y"])
    assert page.locator("html").evaluate("html => html.scrollWidth") == 390
    page.get_by_label("Find a column").fill("absent")
    press(page, "Train")
    assert trained(page, site, "wide")["request"]["exclude"] == ["gene.70", "gene.120"]


def test_dropping_a_folder_or_two_files_says_what_is_wrong(page, tmp_path):
    devtools, box = page.context.new_cdp_session(page), page.locator(".drop").bounding_box()

    def drag(*paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        place = {"x": box["x"] + 20, "y": box["y"] + 20, "data": data}
        for kind in ("dragEnter", "dragOver", "drop"):
            devtools.send("Input.dispatchDragEvent", {"type": kind, **place})

    (other := tmp_path / "pets.csv").write_text(PETS)
    drag(tmp_path)
    expect(page.get_by_role("alert")).to_contain_text("That is a folder")
    drag(PENGUINS, other)
    expect(page.get_by_role("alert")).to_contain_text("2 files")
    drag(other)
    expect(page.locator("h1")).to_contain_text("pets.csv")


def test_the_drop_zone_comes_before_the_models(page, site):
    train(site.client, "listed")
    page.reload()
    zone, models = page.locator(".drop").bounding_box(), page.locator("table").bounding_box()
    assert zone["y"] + zone["height"] < min(models["y"], 400)


def test_a_session_that_ends_at_train_keeps_the_form(page, site):
    open_dataset(page, site, PETS, "pet", "resumed")
    page.get_by_label("Leave out age").check()
    page.context.clear_cookies()
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    with page.context.expect_page() as tab:
        page.get_by_role("link", name="Log in").click()
    log_in(tab.value)
    press(page, "Try again")
    assert trained(page, site, "resumed")["request"]["exclude"] == ["age"]


def test_a_page_that_a_key_may_not_see_leads_to_another_key(page):
    press(page, "Log out")
    log_in(page, "reader")
    assert page.goto("datasets").status == 403
    follow(page, "Log in with another key")
    log_in(page)
    follow(page, "Datasets")
    expect(page.locator("h1")).to_have_text("Datasets")


def test_the_list_of_jobs_names_uploads_and_keeps_up(page, idle_site):
    page.goto(f"{idle_site.url}/ml/")
    page.context.clear_cookies()
    page.reload()
    log_in(page)
    drop(page, file("pets.csv", PETS))
    press(page, "Cancel")
    expect(page.get_by_role("alert")).to_have_text("It was cancelled.")
    follow(page, "Jobs")
    page.get_by_role("link", name="Reading pets.csv").focus()
    training = idle_site.client.post("/models/loans/train?wait=0", json=LOANS).json()
    expect(page.get_by_role("row", name="Training loans")).to_contain_text("queued")
    expect(page.get_by_role("link", name="Reading pets.csv")).to_be_focused()

    page.route("**/cancel", lambda route: route.fulfill(status=503, json={}), times=1)
    press(page, "Cancel")
    expect(page.get_by_role("alert")).to_contain_text("503")
    long_name = "customers_" * 20 + ".csv"
    idle_site.client.post("/datasets?wait=0", files={"file": (long_name, PETS)})
    page.set_viewport_size({"width": 390, "height": 800})
    cancel = page.get_by_role("row", name=long_name).get_by_role("button", name="Cancel")
    expect(cancel).to_be_in_viewport(ratio=1)
    cancel.click()
    expect(page.get_by_role("row", name=long_name)).to_contain_text("cancelled")

    follow(page, "Models")
    expect(page.locator(".running")).to_contain_text("Training loans")
    idle_site.client.post(f"/jobs/{training['id']}/cancel")
    expect(page.locator(".running")).to_contain_text("cancelled")
