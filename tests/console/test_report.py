"""What the report and the trial form say of a version's settings and columns."""

import numpy as np

from tests.console.reading import by_id, text, visit
from tests.service import train


def pairs(section):
    return dict(zip(map(text, section.iter("dt")), map(text, section.iter("dd")), strict=True))


def test_each_column_that_is_left_out_has_its_reason(client, name):
    columns = ["strong", "weak", "same", "shop", "weight", "secret", "y"]
    rows = [[n % 2 + n / 99, n * 7 % 5, 1, n // 4, 1 + n % 3, n, n % 2] for n in range(24)]
    request = {
        "algorithm": "lda",
        "target": "y",
        "data": {"columns": columns, "rows": rows},
        "exclude": ["secret"],
        "weights": "weight",
        "validation": {"folds": 2, "group_by": "shop"},
        "preprocess": {"select": {"top": 1}},
    }
    assert client.post(f"/models/{name}/train?wait=120", json=request).status_code == 201
    page = visit(client, f"/console/models/{name}")
    assert pairs(by_id(page, "left-out")) == {
        "Keeps rows together in validation": "shop",
        "Holds the rows' weights": "weight",
        "Left out on request": "secret",
        "Not among the strongest": "weak",
        "The same in every row": "same",
    }
    assert pairs(by_id(page, "given")) == {
        "algorithm": "lda",
        "weights": "weight",
        "preprocess.select.top": "1",
        "validation.folds": "2",
        "validation.group_by": "shop",
    }


def test_the_trial_form_of_a_wide_model_has_its_largest_coefficients(client, name):
    x = np.random.default_rng(0).normal(size=(20, 400))
    data = {"rows": x.tolist(), "labels": ["a", "b"] * 10}
    unscaled = {"scale": "none"}
    train(client, name, algorithm="nearest_centroid", data=data, preprocess=unscaled)
    effects = abs(x[::2].mean(axis=0) - x[1::2].mean(axis=0)) * np.ptp(x, axis=0)
    form = visit(client, f"/console/models/{name}/predict").find(".//form[@data-trial]")
    offered = {field.get("name") for field in form.iterfind(".//input[@type='number']")}
    assert len(offered) == 30
    assert offered >= {f"f{n}" for n in np.argsort(-effects)[:15]}
