import re

import pytest

from app.core.ids import make_ids


@pytest.mark.parametrize("count", [0, 1, 2_500])
def test_made_ids_differ_within_and_between_requests(count):
    ids = (
        make_ids(count) + make_ids(count) + make_ids(count, b"a" * 16) + make_ids(count, b"b" * 16)
    )
    assert len(ids) == len(set(ids)) == 4 * count
    assert all(re.fullmatch("cfd_[0-9a-f]{32}", each) for each in ids)
