from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from app.core.errors import Conflict, NotFound
from app.registry.aliases import Attribution, move_alias
from app.registry.canary import Canary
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


def test_a_move_is_undone_with_its_callers_transaction(aliases, database, registry):
    with suppress(ZeroDivisionError), database.write() as connection:
        move_alias(connection, "m", "a", 1, expected=0)
        raise ZeroDivisionError
    assert registry.models.state("m").aliases == {}


def test_a_move_records_who_made_it_why_and_what_was_serving(aliases):
    aliases.point("m", "production", 1, by=Attribution(actor="ana", reason="a\0b"))
    (move,) = aliases.history("m", "production", Paging()).items
    assert (move.actor, move.reason, move.previous_serving) == ("ana", "a\0b", 3)
    with pytest.raises(Conflict, match="not set before, when version 3 was serving"):
        aliases.roll_back("m", "production")


def test_a_rollback_ends_a_canary_before_it_moves_the_alias(aliases, registry):
    aliases.point("m", "a", 1)
    aliases.point("m", "a", 2)
    for share in (0.1, 0.5):
        aliases.point("m", "a", 2, canary=Canary(version=3, share=share))
    assert aliases.roll_back("m", "a").version == 2
    assert registry.models.state("m").canaries == {}
    moves = aliases.history("m", "a", Paging()).items
    assert [move.undone for move in moves] == [False, True, True, False, False]
    assert aliases.roll_back("m", "a").version == 1


def test_a_rollback_of_a_promoted_canary_does_not_start_it_again(aliases, registry):
    aliases.point("m", "a", 1)
    aliases.point("m", "a", 2)
    aliases.point("m", "a", 2, canary=Canary(version=3, share=0.5))
    aliases.point("m", "a", 3)
    assert aliases.roll_back("m", "a").version == 2
    assert registry.models.state("m").canaries == {}
    assert aliases.roll_back("m", "a").version == 1


def test_a_rollback_that_expects_another_state_changes_nothing(aliases):
    for version in (1, 2, 3, 2):
        aliases.point("m", "a", version)
    with pytest.raises(Conflict, match="points to version 2"):
        aliases.roll_back("m", "a", expected=3)
    with pytest.raises(Conflict, match="would go to version 3"):
        aliases.roll_back("m", "a", expected=2, expected_target=1)
    assert len(history(aliases)) == 4
