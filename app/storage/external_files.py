"""Listing and opening the files at a dataset's `location`, on this machine or in a bucket."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Protocol

from obstore.exceptions import PermissionDeniedError, PreconditionError

from app.errors import Conflict, Forbidden, Invalid
from app.locations import Location, parse_prefixes, require_allowed
from app.settings import Settings
from app.storage.bucket import s3_store, translate_s3_errors
from app.storage.disk import scratch_file
from app.values import quoted

if TYPE_CHECKING:
    from obstore import ObjectMeta


@dataclass(frozen=True)
class FileInfo:
    path: PurePosixPath
    size: int
    stamp: str | None
    """An ETag, or the device, inode and modification time. It changes with the content."""


class FileSystem(Protocol):
    def entries(self, path: PurePosixPath) -> list[FileInfo]:
        """The file at `path`, or those at any depth below it that are not hidden."""

    def open(self, entry: FileInfo) -> AbstractContextManager[IO[bytes]]:
        """Open as a local file. Raises Conflict if it has changed since it was listed."""


def _is_hidden(name: str) -> bool:
    """True for names such as `_SUCCESS`, `_temporary/` and `.part-0.crc`."""
    return name.startswith((".", "_"))


class LocalFileSystem:
    """Local files. A symbolic link is followed only if its target lies within `roots`."""

    def __init__(self, roots: Sequence[PurePosixPath]) -> None:
        self._roots = [Path(os.path.realpath(root)) for root in roots]

    def entries(self, path: PurePosixPath) -> list[FileInfo]:
        """A file that is reachable by several paths, through links, is listed once."""
        found = sorted(self._walk(path), key=lambda entry: entry.path, reverse=True)
        return list({entry.stamp: entry for entry in found}.values())

    def _walk(self, path: PurePosixPath) -> list[FileInfo]:
        with _translate_read_errors(path):
            status = self._resolve(path).stat()
            if stat.S_ISREG(status.st_mode):
                return [_file_entry(path, status)]
            # Listed by the unresolved path, so that a loop of links ends in an error.
            inside = [child for child in Path(path).iterdir() if not _is_hidden(child.name)]
        return [entry for child in inside for entry in self._walk(PurePosixPath(child))]

    def open(self, entry: FileInfo) -> AbstractContextManager[IO[bytes]]:
        with ExitStack() as stack, _translate_read_errors(entry.path):
            real = self._resolve(entry.path)
            file = stack.enter_context(open(real, "rb", opener=_open_nonblocking))
            if _file_entry(entry.path, os.fstat(file.fileno())) != entry:
                raise _changed_error(entry)
            stack.pop_all()
        return file

    def _resolve(self, path: PurePosixPath) -> Path:
        real = Path(os.path.realpath(path))
        if not any(map(real.is_relative_to, self._roots)):
            raise Forbidden(
                "location_forbidden",
                f"{quoted(str(path))} is a link out of the prefixes that this service may read "
                "(CLASSIFYD_DATASET_PREFIXES).",
            )
        Path(path).stat()  # `realpath` gives up at a loop and leaves later links unresolved.
        return real


class S3FileSystem:
    """Objects in S3. Each is downloaded to a temporary file in `scratch` while it is open."""

    def __init__(self, bucket: str, scratch: Path) -> None:
        self._store, self._scratch = s3_store(f"s3://{bucket}"), scratch

    def entries(self, path: PurePosixPath) -> list[FileInfo]:
        with translate_s3_errors(), _translate_read_errors(path):
            with suppress(FileNotFoundError):
                if path.name and (found := self._store.head(_key(path)))["size"]:
                    return [_object_entry(found)]
            below = map(_object_entry, self._store.list(_key(path)).collect())
        return [e for e in below if not any(map(_is_hidden, e.path.relative_to(path).parts))]

    @contextmanager
    def open(self, entry: FileInfo) -> Iterator[IO[bytes]]:
        with scratch_file(self._scratch) as file:
            with translate_s3_errors():
                try:
                    for chunk in self._store.get(
                        _key(entry.path), options={"if_match": entry.stamp}
                    ):
                        file.write(chunk)
                except (PreconditionError, FileNotFoundError):
                    raise _changed_error(entry) from None
            yield file


def _file_entry(path: PurePosixPath, status: os.stat_result) -> FileInfo:
    return FileInfo(path, status.st_size, f"{status.st_dev} {status.st_ino} {status.st_mtime_ns}")


def _open_nonblocking(path: str, flags: int) -> int:
    """A plain open of a named pipe would block until it had a writer."""
    return os.open(path, flags | os.O_NONBLOCK)


def _object_entry(found: "ObjectMeta") -> FileInfo:
    return FileInfo(PurePosixPath("/", found["path"]), found["size"], found["e_tag"])


def _key(path: PurePosixPath) -> str:
    return str(path).removeprefix("/")


def _changed_error(entry: FileInfo) -> Conflict:
    detail = f"{quoted(str(entry.path))} changed while it was read. Let its writer finish first."
    return Conflict("location_changed", detail)


@contextmanager
def _translate_read_errors(path: PurePosixPath) -> Iterator[None]:
    try:
        yield
    except (OSError, PermissionDeniedError) as error:
        reason = getattr(error, "strerror", None) or "it is missing, or access is denied"
        detail = f"{quoted(str(path))} cannot be read: {reason}."
        raise Invalid.at(["location"], "invalid_location", detail) from None


class LocationFiles(Mapping[str, IO[bytes]]):
    """The first file stays open. Any other is closed when the next one is opened."""

    def __init__(self, text: str, settings: Settings) -> None:
        location = require_allowed(text, settings.dataset_prefixes)
        self._file_system = _file_system(location, settings)
        entries = [entry for entry in self._file_system.entries(location.path) if entry.size]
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
        return holder.enter_context(self._file_system.open(self._entries[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def close(self) -> None:
        self._latest.close()
        self._first.close()


def _file_system(location: Location, settings: Settings) -> FileSystem:
    if location.bucket is not None:
        return S3FileSystem(location.bucket, settings.data_dir)
    prefixes = parse_prefixes(settings.dataset_prefixes)
    return LocalFileSystem([prefix.path for prefix in prefixes if prefix.bucket is None])
