from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from app.errors import Conflict, NotFound
from app.storage.pagination import Paging


@pytest.fixture
def aliases(registry, add):
    add(), add(), add()
    return registry.aliases


def history(aliases):
    return [(m.action, m.previous, m.version) for m in aliases.history("m", "a", Paging()).items]


def test_each_rollback_goes_one_move_further_back(aliases):
    for version in (1, 2, 3):
        aliases.point("m", "a", version)
    assert [aliases.roll_back("m", "a").version for _ in range(2)] == [2, 1]
    assert history(aliases)[:3] == [("rollback", 2, 1), ("rollback", 3, 2), ("set", 2, 3)]
    with pytest.raises(Conflict, match="not set before"):
        aliases.roll_back("m", "a")


def test_a_rollback_restores_a_deleted_alias(aliases):
    aliases.point("m", "a", 2)
    aliases.delete("m", "a")
    assert aliases.roll_back("m", "a").version == 2


def test_a_rollback_to_a_deleted_version_is_refused(aliases, registry):
    aliases.point("m", "a", 1)
    aliases.point("m", "a", 2)
    registry.versions.delete("m", 1)
    with pytest.raises(Conflict, match="version 1 has been deleted"):
        aliases.roll_back("m", "a")


def test_repeating_a_move_records_nothing(aliases):
    aliases.point("m", "a", 1)
    aliases.point("m", "a", 1)
    assert history(aliases) == [("set", None, 1)]


def test_of_moves_that_expect_the_same_version_one_wins(aliases):
    def move(version):
        with suppress(Conflict):
            return aliases.point("m", "a", version, expected=0)

    with ThreadPoolExecutor(3) as pool:
        assert sum(moved is not None for moved in pool.map(move, (1, 2, 3))) == 1


def test_a_model_trained_again_does_not_inherit_history(aliases, registry, add):
    aliases.point("m", "a", 1)
    registry.models.delete("m")
    add()
    with pytest.raises(NotFound, match="no alias 'a'"):
        history(aliases)
