import random

import pytest

from app.console.abbreviation import abbreviate, width


@pytest.mark.parametrize(
    ("names", "short"),
    [
        (["age", "loan"], ["age", "loan"]),
        (["a long name that ends in 2024"], ["a long n…in 2024"]),
        (
            [f"Complaint of category {k} sent to the office" for k in (10, 11)],
            ["Complaint of…10…", "Complaint of…11…"],
        ),
        (["顧客満足度調査の質問項目その一"], ["顧客満足…その一"]),
    ],
)
def test_a_name_keeps_the_part_that_tells_it_from_the_others(names, short):
    assert list(abbreviate(names, 16).values()) == short


@pytest.mark.parametrize("letters", [9, 11, 20, 27])
def test_short_forms_fit_and_differ(letters):
    choose = random.Random(letters)
    for _ in range(200):
        pieces = ["a", "b ", "same long piece ", "顧客", "…", "1"]
        names = {"".join(choose.choices(pieces, k=choose.randint(0, 9))) for _ in range(30)}
        short = abbreviate(sorted(names), letters).values()
        assert len(set(short)) == len(names)
        assert max(map(width, short)) <= letters
