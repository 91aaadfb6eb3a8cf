"""The files at a dataset location, as a mapping that opens each one on demand."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import IO

from app.errors import Invalid
from app.locations import Location, allowed, parse_prefixes
from app.settings import Settings
from app.storage.shelves import Disk, Objects, Shelf
from app.values import quoted


class Holdings(Mapping[str, IO[bytes]]):
    """The first file stays open. Any other is closed when the next one is opened."""

    def __init__(self, text: str, settings: Settings) -> None:
        location = allowed(text, settings.dataset_prefixes)
        self._shelf = _shelf(location, settings)
        entries = [entry for entry in self._shelf.entries(location.path) if entry.size]
        if not entries:
            detail = f"There is no file with any content at {quoted(text)}."
            raise Invalid.at(["location"], "invalid_location", detail)
        largest = max(entry.size for entry in entries)
        remedy = "Split it into a folder of smaller ones."
        settings.enforce("max_upload_bytes", largest, "A file there has {} bytes", remedy)
        self._entries = {
            str(entry.path.relative_to(location.path)): entry
            for entry in sorted(entries, key=lambda entry: entry.path)
        }
        self._first, self._latest = ExitStack(), ExitStack()

    def __getitem__(self, name: str) -> IO[bytes]:
        holder = self._first if name == next(iter(self)) else self._latest
        holder.close()
        return holder.enter_context(self._shelf.open(self._entries[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def close(self) -> None:
        self._latest.close()
        self._first.close()


def _shelf(location: Location, settings: Settings) -> Shelf:
    if location.bucket is not None:
        return Objects(location.bucket, settings.data_dir)
    prefixes = parse_prefixes(settings.dataset_prefixes)
    return Disk([prefix.path for prefix in prefixes if prefix.bucket is None])
