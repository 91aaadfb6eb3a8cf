import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

from tests.learning import messages
from tests.service import refusal, running, train

ROWS, LABELS = messages(120)
DATA = {"rows": ROWS, "labels": LABELS}


def explain(client, name, rows, by="word"):
    body = {"rows": rows, "include": ["contributions", "scores"], "contributions_by": by}
    return client.post(f"/models/{name}/predict", json=body)


def test_a_words_part_is_its_count_times_scikit_learns_log_ratio(client, name):
    train(client, name, algorithm="naive_bayes", data=DATA)
    vectorizer = CountVectorizer()
    counts = vectorizer.fit_transform(row["message"] for row in ROWS)
    ham, spam = MultinomialNB().fit(counts, LABELS).feature_log_prob_
    ratios = dict(zip(vectorizer.get_feature_names_out(), spam - ham, strict=True))
    rows = [{"message": "word1 Free free unheard"}]
    (entry,) = explain(client, name, rows).json()["contributions"]
    assert list(entry["words"]["message"].items()) == [
        ("free", pytest.approx(2 * ratios["free"])),
        ("word1", pytest.approx(ratios["word1"])),
    ]


@pytest.mark.parametrize("algorithm", ["logistic", "naive_bayes", "lda", "qda"])
def test_the_listed_words_add_up_to_the_lead(client, name, algorithm):
    rows = [row | {"size": i % 7, "title": ROWS[-i]["message"]} for i, row in enumerate(ROWS)]
    train(client, name, algorithm=algorithm, data=DATA | {"rows": rows})
    asked = [*rows[:3], {"message": "unheard", "title": None, "size": 5}]
    answer = explain(client, name, asked).json()
    for row, entry, scores in zip(asked, answer["contributions"], answer["scores"], strict=True):
        lead = max(scores) - min(scores)
        assert entry["base"] + sum(entry["values"].values()) == pytest.approx(lead)
        for text in "message", "title":
            words = entry["words"].get(text, {})
            assert set(words) <= set((row[text] or "").split())
            assert sum(words.values()) == pytest.approx(entry["values"].get(text, 0))
        assert all(entry["values"].values())
    assert [len(entry["words"]) for entry in answer["contributions"]] == [2, 2, 2, 0]


def test_a_model_without_text_lists_no_words(client, name):
    train(client, name)
    by_word, by_feature = (
        explain(client, name, [[21, 2000]], by).json()["contributions"][0]
        for by in ("word", "feature")
    )
    assert by_word == by_feature | {"words": {}}


@pytest.mark.slow
def test_more_words_than_an_answer_may_hold_are_refused(tmp_path):
    with running(tmp_path, max_answer_values=30) as client:
        train(client, "spam", algorithm="naive_bayes", data=DATA)
        rows = [{"message": " ".join(f"word{i}" for i in range(31))}]
        assert explain(client, "spam", rows, "feature").status_code == 200
        assert refusal(explain(client, "spam", rows))[0] == 413
