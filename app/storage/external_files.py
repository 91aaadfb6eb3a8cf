"""Listing and opening the files at a dataset's `location`, on this machine or in a bucket."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, TYPE_CHECKING, Protocol
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError, PermissionDeniedError, PreconditionError

from app.config.locations import FolderColumns, Glob, Location, require_allowed, usable_prefixes
from app.core.errors import Conflict, Forbidden, Invalid
from app.core.values import quoted
from app.settings import Settings
from app.storage.bucket import s3_store, translate_s3_errors
from app.storage.disk import scratch_file
from app.storage.lakes import DELTA_LOG, LOG_FOLDERS, partition_cells, refuse_table_formats

if TYPE_CHECKING:
    from obstore import ObjectMeta

_PAGE = 1_000
"""How many of a folder's names are looked at, to see whether it is a table's log."""


@dataclass(frozen=True)
class FileInfo:
    path: PurePosixPath
    size: int
    stamp: str | None
    """An ETag, or the device, inode and modification time. It changes with the content."""


class NoFiles(Invalid):
    """Nothing is at a location, as before a day's files have been written."""


class FileSystem(Protocol):
    roots: Sequence[PurePosixPath]
    """The allowed prefixes."""

    def entries(self, glob: Glob) -> list[FileInfo]:
        """The file at the glob's `folder`, or those below it that match and are not hidden.

        Raises Invalid if they are part of a table in a format such as Delta Lake.
        """

    def has_delta_log(self, path: PurePosixPath) -> bool: ...

    def require_readable(self, path: PurePosixPath) -> None:
        """For a file that another library is about to open."""

    def open(self, entry: FileInfo) -> AbstractContextManager[IO[bytes]]:
        """Open as a local file. Raises Conflict if it has changed since it was listed."""


def _is_hidden(name: str) -> bool:
    """True for names such as `_SUCCESS`, `_temporary/` and `.part-0.crc`, but not `_day=1/`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _log_folders(folders: Iterable[PurePosixPath]) -> list[PurePosixPath]:
    """Where the log would be, if one of these folders were a table's."""
    return [folder / name for folder, name in product(folders, LOG_FOLDERS)]


class LocalFileSystem:
    """Local files. A symbolic link is followed only if its target lies within `roots`."""

    def __init__(self, roots: Sequence[PurePosixPath], own: Sequence[PurePath]) -> None:
        self.roots = roots
        self._roots = [Path(os.path.realpath(root)) for root in roots]
        self._own = [Path(os.path.realpath(folder)) for folder in own]

    def entries(self, glob: Glob) -> list[FileInfo]:
        """A file that is reachable by several paths, through links, is listed once."""
        path = glob.folder
        found = sorted(self._walk(path, glob), key=lambda entry: entry.path, reverse=True)
        files = [PurePosixPath(os.path.realpath(entry.path)) for entry in found]
        refuse_table_formats(files)
        folders = {path, *path.parents, *(folder for file in files for folder in file.parents)}
        for log in _log_folders(sorted(folders)):
            with suppress(OSError), os.scandir(log) as inside:
                refuse_table_formats([log, *(log / each.name for each in islice(inside, _PAGE))])
        found.sort(key=lambda entry: str(entry.path).count("="))  # `month=3`, and not `latest`
        return list({entry.stamp: entry for entry in found}.values())

    def has_delta_log(self, path: PurePosixPath) -> bool:
        if not os.path.isdir(log := path / DELTA_LOG):  # noqa: PTH112 (`Path.is_dir` may raise.)
            return False
        self._walk(log, Glob(log))  # No link may lead out of it.
        return True

    def require_readable(self, path: PurePosixPath) -> None:
        with _translate_read_errors(path):
            self._resolve(path)

    def _walk(self, path: PurePosixPath, glob: Glob) -> list[FileInfo]:
        with _translate_read_errors(path):
            status = self._resolve(path).stat()
            if stat.S_ISREG(status.st_mode):
                return [_file_entry(path, status)]
            # Listed by the unresolved path, so that a loop of links ends in an error.
            inside = [
                PurePosixPath(child)
                for child in Path(path).iterdir()
                if not _is_hidden(child.name)
                and glob.matches(PurePosixPath(child), is_folder=child.is_dir())
            ]
        return [entry for child in inside for entry in self._walk(child, glob)]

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
        _refuse_own_data(real, self._own, self._roots)
        Path(path).stat()  # `realpath` gives up at a loop and leaves later links unresolved.
        return real


class S3FileSystem:
    """Objects in S3. Each is downloaded to a temporary file in `scratch` while it is open."""

    def __init__(
        self, bucket: str, scratch: Path, roots: Sequence[PurePosixPath], own: Sequence[PurePath]
    ) -> None:
        self.roots, self._own = roots, own
        self._store, self._scratch = s3_store(f"s3://{bucket}"), scratch

    def entries(self, glob: Glob) -> list[FileInfo]:
        self.require_readable(path := glob.folder)
        found = self._list(path)
        matching = [entry for entry in found if glob.matches(entry.path)]
        for entry in matching:
            self.require_readable(entry.path)
        visible = [e for e in matching if not any(map(_is_hidden, e.path.relative_to(path).parts))]
        folders = {path, *(folder for entry in visible for folder in entry.path.parents)}
        logs = set(_log_folders(folders))
        in_logs = [entry for entry in found if not logs.isdisjoint(entry.path.parents)]
        refuse_table_formats(entry.path for entry in visible + in_logs)
        for log in _log_folders(path.parents):
            refuse_table_formats(self._first_page(log))
        return visible

    def has_delta_log(self, path: PurePosixPath) -> bool:
        self.require_readable(path)
        return bool(self._first_page(path / DELTA_LOG))

    def require_readable(self, path: PurePosixPath) -> None:
        _refuse_own_data(path, self._own, self.roots)

    def _first_page(self, folder: PurePosixPath) -> list[PurePosixPath]:
        """Empty where the service's credentials may not list the folder."""
        with translate_s3_errors():
            try:
                page = next(iter(self._store.list(_key(folder), chunk_size=_PAGE)), [])
            except BaseError as error:  # A listing's errors all have one type.
                if "403 Forbidden" not in str(error):
                    raise
                return []
        return [_object_entry(found).path for found in page]

    def _list(self, path: PurePosixPath) -> list[FileInfo]:
        with translate_s3_errors(), _translate_read_errors(path):
            with suppress(FileNotFoundError):
                if path.name and (found := self._store.head(_key(path)))["size"]:
                    return [_object_entry(found)]
            return list(map(_object_entry, self._store.list(_key(path)).collect()))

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


def _refuse_own_data(path: PurePath, own: Sequence[PurePath], roots: Sequence[PurePath]) -> None:
    """The service's `own` folders hold every key's uploads and results.

    A root that contains one does not open it. A root inside one was listed on purpose.
    """
    for folder in filter(path.is_relative_to, own):
        if not any(path.is_relative_to(root) and folder in root.parents for root in roots):
            raise Forbidden(
                "location_forbidden",
                f"{quoted(str(folder))} holds the service's own data, which is never read as a "
                "table. Name a file or folder outside it.",
            )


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
        kind = NoFiles if isinstance(error, FileNotFoundError) else Invalid
        raise kind.at(["location"], "invalid_location", detail) from None


class LocationFiles(Mapping[str, IO[bytes]]):
    """The first file stays open. Any other is closed when the next one is opened."""

    def __init__(self, text: str, settings: Settings) -> None:
        location = require_allowed(text, settings.dataset_prefixes)
        self._file_system = open_file_system(location, settings)
        folder, found = _find(self._file_system, location.path)
        if not (entries := [entry for entry in found if entry.size]):
            detail = f"There is no file with any content at {quoted(text)}."
            raise NoFiles.at(["location"], "invalid_location", detail)
        largest = max(entry.size for entry in entries)
        remedy = "Split it into a folder of smaller ones."
        settings.enforce("max_upload_bytes", largest, "A file there has {} bytes", remedy)
        self._entries = {
            str(entry.path.relative_to(folder)): entry
            for entry in sorted(entries, key=lambda entry: entry.path)
        }
        self.folder_columns: FolderColumns = {
            name: partition_cells(entry.path, folder) for name, entry in self._entries.items()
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


def _find(file_system: FileSystem, path: PurePosixPath) -> tuple[PurePosixPath, list[FileInfo]]:
    """The folder to which the files' names are relative, and the files.

    A name such as `sales[1].csv` stands for itself if it exists.
    """
    glob = Glob.parse(path, file_system.roots)
    if glob.pattern:
        with suppress(NoFiles):
            if found := file_system.entries(Glob(path)):
                return path, found
    return glob.folder, file_system.entries(glob)


def open_file_system(location: Location, settings: Settings) -> FileSystem:
    def in_bucket(locations: Iterable[Location]) -> list[PurePosixPath]:
        return [each.path for each in locations if each.bucket == location.bucket]

    roots = in_bucket(usable_prefixes(settings.dataset_prefixes))
    url = urlsplit(settings.storage_url or "")
    storage = Location(url.netloc or None, PurePosixPath("/", unquote(url.path)))
    own = in_bucket([storage] if settings.storage_url else [])
    if location.bucket is None:
        return LocalFileSystem(roots, [settings.data_dir, *own])
    return S3FileSystem(location.bucket, settings.data_dir, roots, own)
