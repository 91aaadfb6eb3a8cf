"""How ids are made, stored and hashed."""

import json
import re
import tracemalloc

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from app.config.roles import Role
from app.monitoring.log import index
from app.monitoring.log.ids import make_ids
from app.monitoring.log.segment_files import encode_ids
from app.pipeline.batch import Batch
from app.serving.protocols.call import Call, identify_rows

TEXTS = st.text('ab-,"\\[]é7\0', min_size=1, max_size=30)
PLAIN_TEXTS = st.text("ab-,[]é7", min_size=1, max_size=30)
INTEGERS = st.integers(-(2**63), 2**64 - 1)
REQUESTS = st.one_of(
    st.lists(st.lists(ids, min_size=1), min_size=1, max_size=3)
    for ids in (PLAIN_TEXTS, INTEGERS, PLAIN_TEXTS | INTEGERS, TEXTS | INTEGERS)
)


@pytest.mark.parametrize("count", [0, 1, 999, 1_000, 1_001, 2_500])
def test_made_ids_differ_within_and_between_requests(count):
    ids = json.loads(make_ids(count)) + json.loads(make_ids(count))
    assert len(ids) == len(set(ids)) == 2 * count
    assert all(re.fullmatch(r"cfd_[0-9a-z]{16}-\d{3}", each) for each in ids)


@given(REQUESTS)
@example([['""', 7]])  # It has two quotes for each id, as plain strings do.
def test_ids_are_stored_as_their_texts_with_their_types(requests):
    ids = [each for request in requests for each in request]
    texts, are_integers = encode_ids([*map(msgspec.json.encode, requests)], len(ids))
    assert (texts.type, texts.to_pylist()) == (pa.string(), [*map(str, ids)])
    assert are_integers.tolist() == [type(each) is int for each in ids]


def plain_hash(text):
    """The hash of one id, in Python's integers."""
    content = text.encode()
    mixed = len(content)
    if len(content) == 24 and content.startswith(b"cfd_"):
        content = content[:20]
    for start in range(0, len(content), 8):
        mixed ^= int.from_bytes(content[start : start + 8], "little")
        for _ in range(2):
            mixed = mixed * 0x9E3779B97F4A7C15 % 2**64
            mixed ^= mixed >> 32
    return mixed >> 32 << 32


@given(st.lists(TEXTS | st.from_regex("cf[de]_[a-]{19,21}", fullmatch=True)), st.integers(0, 2))
@example(["", "a", ""], 0)
def test_ids_hashed_together_get_the_hashes_that_each_gets_alone(ids, skipped):
    hashes = index.hash_ids(pa.array(ids, pa.string())[skipped:])
    assert hashes.tolist() == [*map(plain_hash, ids[skipped:])]


def test_hashes_are_those_that_stored_indexes_hold():
    ids = pa.array(["7", "2025-06-01T12:00:00Z-eu1", "3f9c0a7be1d24c58a6f0-007", "é" * 9])
    assert (index.hash_ids(ids) >> 32).tolist() == [0x6F56BCB0, 0xE3486454, 0xEE918E93, 0x60B51FA9]


@pytest.mark.parametrize(
    "ids",
    [None, ["c-17"], [*range(100)], [f"{n:036}" for n in range(100)]],
    ids=["made", "one", "numbers", "long texts"],
)
def test_a_record_takes_about_the_memory_that_it_declares(ids):
    call = Call(None, b"", Role.ADMIN, logs=True)
    batch = Batch(np.empty((len(ids or [0]), 0)))
    tracemalloc.start()
    records = [identify_rows(call, ids, None, batch)[1] for _ in range(1_000)]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < sum(record.nbytes + 500 for record in records)


@pytest.mark.parametrize("form", ["{}", "customer-{:012}", "{}/é"])
def test_hashes_spread_evenly_and_depend_on_the_id_alone(form):
    ids = pa.array([form.format(n) for n in range(16_000)])
    hashes = index.hash_ids(ids)
    assert len(np.unique(hashes)) > 15_995
    assert np.bincount((hashes >> 60).astype(int)) == pytest.approx([1_000] * 16, abs=130)
    assert index.hash_ids(ids[777:778]).tolist() == [hashes[777]]
