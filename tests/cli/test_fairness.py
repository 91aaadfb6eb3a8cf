import re

from classifyd import Client
from tests.cli.test_remote import run
from tests.protected_groups import applicants
from tests.replacing import as_csv


def test_fairness_is_printed_and_the_card_is_saved(server, name, tmp_path):
    (file := tmp_path / "loans.csv").write_text(as_csv(applicants()))
    options = ["--target", "bad", "--algorithm", "lda", "--protected", "race,age"]
    outputs = [run(server.url, "train", file, "--name", name, *options).stdout]
    run(server.url, "monitoring", name, "--log")
    run(server.url, "predict", name, file)
    outputs += [
        run(server.url, "evaluate", name, file).stdout,
        run(server.url, "monitor", name).stdout,
    ]
    for output in outputs:
        assert re.search(r"race: blue +\d+ +0\.\d+ +0\.\d\d \(0\.\d\d to 0\.\d\d\)", output)
        assert "age: under " in output
    assert run(server.url, "card", name, "-o", tmp_path / "card.html").exit_code == 0
    with Client(server.url) as client:
        pages = (tmp_path / "card.html").read_text(), client.card(name, version=1)
    assert all(f"<title>Model card: {name}, version 1</title>" in page for page in pages)
