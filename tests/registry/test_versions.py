from concurrent.futures import ThreadPoolExecutor

import pytest

from app.core.errors import Conflict, NotFound
from app.storage.pagination import Paging
from tests.backends import stored_keys


def test_versions_added_together_get_consecutive_numbers(add):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(add, "m" * 8)) == list(range(1, 9))


def test_numbers_are_not_reused_after_any_deletion(add, registry):
    add(), add()
    registry.versions.delete("m", 2)
    assert add() == 3
    registry.models.delete("m")
    assert registry.models.page(Paging()).items == []
    assert add() == 4


def test_a_model_goes_with_its_last_version(add, registry):
    registry.versions.delete("m", add())
    with pytest.raises(NotFound, match="no model 'm'"):
        registry.models.state("m").describe()


def test_an_alias_protects_its_version_but_not_its_model(add, registry, blobs, settings):
    registry.aliases.point("m", "staging", add())
    with pytest.raises(Conflict, match="staging"):
        registry.versions.delete("m", 1)
    registry.models.delete("m")
    blobs.sweep()
    assert not stored_keys(settings)


def test_production_serves_if_set_and_else_the_newest(add, registry):
    def serving():
        return [v.version for v in registry.versions.page("m", Paging()).items if v.serving]

    add(), add()
    assert serving() == [2]
    registry.aliases.point("m", "production", 1)
    assert serving() == [1]
    assert registry.versions.get("m", "latest").version == 2


def test_models_are_paged_by_name(add, registry):
    for name in "cab":
        add(name)
    first = registry.models.page(Paging(limit=2))
    second = registry.models.page(Paging(limit=2, cursor=first.next))
    assert [model.name for model in [*first.items, *second.items]] == ["a", "b", "c"]
    assert second.next is None
