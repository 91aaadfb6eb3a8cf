"""Which datasets `append` trains on: the parent's, the sound ones since, and then the new ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from app.core.errors import Invalid, NotFound
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.registry.datasets import StoredDataset
from app.registry.models import ModelState
from app.registry.registry import Registry
from app.registry.versions import Version
from app.tables.table import DatasetSource, SuspectSpan

MIN_NEW_SHARE = 0.9
"""A table with fewer new rows is a whole history, and appending it would double the earlier
ones."""


@dataclass
class Appended:
    ids: dict[str, str] = field(default_factory=dict)
    """By checksum, in order."""
    checked: set[str] = field(default_factory=set)
    """The ids of those that an earlier gate let through."""
    suspect_log: list[SuspectSpan] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)

    def warn(self, code: str, message: str) -> None:
        self.warnings.append(Notice(code=code, message=message))


def choose_datasets(
    registry: Registry,
    model: str,
    parent_number: int,
    new: Mapping[str, StoredDataset],
    *,
    with_log: bool,
    accept_data: bool,
) -> Appended:
    """Never returns silently with only a part of the parent's datasets.

    `accept_data` overrules the last refusal of logged rows, and not the faults of earlier months.
    """
    state, chosen = registry.models.state(model), Appended()
    parent = registry.versions.get(model, str(parent_number))
    own = _list_own_datasets(registry, parent, with_log, chosen)
    # Whoever promotes a version by hand accepts its data.
    is_accepted = parent.version in (state.fallback, *state.aliases.values())
    is_sound = {} if is_accepted else _read_verdicts(parent)
    later: dict[str, DatasetSource] = {}
    held_back = list(_list_held_back(registry, state, parent))
    refused = held_back if is_accepted else [parent, *held_back]
    chosen.suspect_log = _list_suspect_log(parent, refused[:-1] if accept_data else refused)
    for version in filter(_adds_datasets, held_back):
        is_sound |= _read_verdicts(version)
        later |= {source.checksum: source for source in _datasets(version)}
    for source in own:
        if is_accepted or is_sound.get(source.checksum, True):
            if (found := _locate(registry, source)) is None:
                raise _dataset_gone(parent, source)
            chosen.ids[source.checksum] = found
    for checksum, source in later.items():
        if is_sound[checksum] and (found := _locate(registry, source)):
            chosen.ids.setdefault(checksum, found)
    chosen.checked = {found for checksum, found in chosen.ids.items() if is_sound.get(checksum)}
    for dataset_id, dataset in new.items():
        if dataset.profile.checksum in chosen.ids:
            message = f"The rows of {quoted(dataset.name)} are there already, so they count once."
            chosen.warn("already_included", message)
        chosen.ids.setdefault(dataset.profile.checksum, dataset_id)
    _warn_of_left_out(registry.versions.get(model, str(state.latest)), parent, is_sound, chosen)
    return chosen


def _datasets(version: Version) -> list[DatasetSource]:
    return version.data.datasets if version.data else []


def _read_verdicts(version: Version) -> dict[str, bool]:
    """By checksum, whether its gate found each dataset sound. Empty if it did not look."""
    if version.promotion is None or (suspect := version.promotion.suspect_datasets) is None:
        return {}
    return {source.checksum: source.id not in suspect for source in _datasets(version)}


def _list_suspect_log(parent: Version, refused: Sequence[Version]) -> list[SuspectSpan]:
    inherited = parent.data.log.left_out if parent.data and parent.data.log else []
    gates = [version.promotion for version in refused if version.promotion]
    return [*inherited, *(span for gate in gates for span in gate.suspect_log)]


def _list_held_back(registry: Registry, state: ModelState, parent: Version) -> Iterator[Version]:
    """The versions that were trained like the parent on further rows, and that a gate refused.

    A version that only changed the decision stands for the one whose fit it has.
    """
    family, fitted = {parent.version}, parent
    while fitted.parent in state.versions:
        earlier = registry.versions.get(state.name, str(fitted.parent))
        if earlier.checksum != parent.checksum:
            break
        family.add((fitted := earlier).version)
    for number in sorted(n for n in state.versions - family if n > fitted.version):
        version = registry.versions.get(state.name, str(number))
        if version.parent not in family or not (gate := version.promotion) or gate.moved:
            continue
        family.add(number)
        yield version


def _adds_datasets(version: Version) -> bool:
    difference = version.promotion.difference if version.promotion else None
    is_new = difference is not None and difference.rows >= MIN_NEW_SHARE * version.rows
    return bool(_read_verdicts(version) and ((version.request or {}).get("append") or is_new))


def _list_own_datasets(
    registry: Registry, parent: Version, with_log: bool, chosen: Appended
) -> list[DatasetSource]:
    named, had_log = _datasets(parent), parent.data is not None and parent.data.log is not None
    if had_log and not with_log:
        if not named:
            raise _nothing_to_append(parent, "was trained on the log alone", "Give `log` too")
        message = f"Version {parent.version} was also trained on the log, and this one is not."
        chosen.warn("log_left_out", message)
    if named or had_log:
        return named
    if (copy := registry.datasets.find(parent.checksum)) is None:
        raise _nothing_to_append(
            parent,
            "was trained on rows that were not kept as a dataset",
            "Train once on the earlier file with `like` and `keep_dataset`, or upload the "
            "files and name them in `data.datasets`",
        )
    return [DatasetSource.model_validate(registry.datasets.get(copy), from_attributes=True)]


def _locate(registry: Registry, source: DatasetSource) -> str | None:
    """The dataset's id. One that was deleted and uploaded again is found by its checksum."""
    try:
        return registry.datasets.get(source.id).id
    except NotFound:
        return registry.datasets.find(source.checksum)


def _warn_of_left_out(
    latest: Version, parent: Version, is_sound: Mapping[str, bool], chosen: Appended
) -> None:
    left_out = [source for source in _datasets(latest) if source.checksum not in chosen.ids]
    if names := [each.name for each in left_out if is_sound.get(each.checksum) is False]:
        message = (
            f"Left out, since a gate found it suspect: {listed(names)}. If it is sound, send it "
            "again with `accept_data`."
        )
        chosen.warn("suspect_data_left_out", message)
    if names := [each.name for each in left_out if each.checksum not in is_sound]:
        message = (
            f"The newest version was also trained on {listed(names)}, and this one is not, "
            f"since version {parent.version} was not. To include it, give `like` as `latest`."
        )
        chosen.warn("datasets_left_out", message)


def _dataset_gone(parent: Version, source: DatasetSource) -> Invalid:
    return _nothing_to_append(
        parent,
        f"was trained on the dataset {quoted(source.name)} ({source.id}), which is gone",
        "Name the datasets to train on in `data.datasets`",
    )


def _nothing_to_append(parent: Version, cause: str, remedy: str) -> Invalid:
    detail = f"`append` cannot apply: version {parent.version} {cause}. {remedy}."
    return Invalid.at(["append"], "nothing_to_append", detail)
