import pytest
from numpy.testing import assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer

from app.pipeline.words import word_counts, words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Free CASH, now!", ["free", "cash", "now"]),
        ("win £100 or 5€", ["win", "£", "100", "or", "5", "€"]),
        ("Straße STRASSE", ["strasse", "strasse"]),
        ("caf\u00e9 cafe\u0301", ["caf\u00e9", "caf\u00e9"]),
        ("ＦＲＥＥ ﬁsh", ["free", "fish"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("免费abcです", ["免", "费", "abc", "で", "す"]),
        ("a" * 50, ["a" * 40, "a" * 10]),
        (" ... ", []),
    ],
)
def test_text_is_split_into_normalised_words(text, expected):
    assert words(text) == expected


def test_counts_are_scikit_learns_and_skip_unknown_words():
    peer = CountVectorizer(token_pattern=r"\w+").fit(["free cash prize", "late for a lunch"])
    texts = ["Cash, cash and a FREE lunch", "", "nothing known"]
    found = word_counts(texts, peer.vocabulary_)
    assert_array_equal(found.toarray(), peer.transform(texts).toarray())
    assert found.has_canonical_format
    alone = [word_counts([text], peer.vocabulary_) for text in texts]
    for text, row in zip(texts, alone, strict=True):
        row.check_format(full_check=True)
        assert row.has_canonical_format
        assert_array_equal(row.toarray(), peer.transform([text]).toarray())


def test_a_missing_text_has_no_words():
    assert word_counts([None, "cash"], {"cash": 0}).toarray().tolist() == [[0], [1]]


def test_ascii_has_the_same_words_alone_as_beside_other_letters():
    text = "x".join(map(chr, range(128))) + " $5 " + "Ab_1" * 25
    assert [*words(text), "é"] == words(f"{text} é")
