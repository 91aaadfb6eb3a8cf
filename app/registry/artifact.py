"""The artifact: a trained model as one data-only zip, which is both stored and exported.

    manifest.json       format version, pipeline settings, training report, arrays' checksums
    arrays/NAME.npy     the pipeline's and the training record's; nothing is ever unpickled

The container is a plain zip, whose own CRC covers the manifest.
"""

import struct
import tokenize
import zipfile
import zlib
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Annotated, Any, Literal, Self

from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from app.config.limits import MB
from app.core.errors import Invalid, Unavailable
from app.core.values import Value, listed, quoted
from app.pipeline.model import Pipeline
from app.registry import npy
from app.registry.upgrade import upgrade_format_1, upgrade_format_2
from app.registry.versions import StoredVersion
from app.settings import Settings
from app.storage.blobs import Blob, Blobs
from app.storage.disk import FileCache, sha256
from app.training.record import TrainingRecord
from app.training.report import Report

FORMAT_VERSION = 3

MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 256 * MB
# What zipfile, NumPy's header parser and our own checks raise on bytes that make no sense.
SIGNS_OF_CORRUPTION = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, OverflowError),
    *(ValueError, TypeError, LookupError, SyntaxError, tokenize.TokenError, Invalid),
)


class UnsupportedFormat(Invalid):
    """A later release wrote the file."""


class FormatHeader(BaseModel):
    """The two fields that every format, past or future, has."""

    format: Literal["classifyd"]
    format_version: int = Field(ge=1, strict=True)


class ArrayChecksum(Value):
    size: NonNegativeInt
    sha256: str = Field(pattern="^[0-9a-f]{64}$")


class Manifest(FormatHeader, Value):
    arrays: dict[Annotated[str, Field(max_length=200)], ArrayChecksum]
    pipeline: dict[str, Any]
    report: Report

    @classmethod
    def parse(cls, text: bytes) -> Self:
        try:
            found = FormatHeader.model_validate_json(text).format_version
            if found > FORMAT_VERSION:
                raise UnsupportedFormat(
                    "unsupported_format",
                    f"The file is in format version {found}, and this release reads up to "
                    f"version {FORMAT_VERSION}. Upgrade classifyd.",
                )
            manifest = cls.model_validate_json(text)
        except ValidationError as error:
            raise Invalid.from_validation(error, text, within=["manifest"]) from error
        if found == 1:
            pipeline, report = upgrade_format_1(manifest.pipeline, manifest.report)
            return manifest.model_copy(update={"pipeline": pipeline, "report": report})
        return manifest


@dataclass(frozen=True)
class Artifact:
    pipeline: Pipeline
    report: Report
    record: TrainingRecord | None = None
    """Release 0.1.0 kept none."""


def write_artifact(artifact: Artifact, file: IO[bytes]) -> None:
    document, arrays = artifact.pipeline.save()
    arrays |= artifact.record.arrays() if artifact.record else {}
    with zipfile.ZipFile(file, "w") as archive:
        manifest = Manifest(
            format="classifyd",
            format_version=FORMAT_VERSION,
            arrays={name: _write_array(archive, name, array) for name, array in arrays.items()},
            pipeline=document,
            report=artifact.report,
        )
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest.model_dump_json())


def read_artifact(file: IO[bytes], settings: Settings) -> Artifact:
    """Checks names, sizes, checksums, types and shapes before it allocates an array."""
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = _read_manifest(archive, settings)
            arrays = {
                name: _read_array(archive, name, entry, settings)
                for name, entry in manifest.arrays.items()
            }
        record = TrainingRecord.restore(arrays, len(manifest.report.classes))
        recorded = record.arrays() if record else {}
        fitted = {name: array for name, array in arrays.items() if name not in recorded}
        document = manifest.pipeline
        if manifest.format_version <= 2:
            document, fitted = upgrade_format_2(document, fitted)
        artifact = Artifact(Pipeline.restore(document, fitted), manifest.report, record)
        _check_agreement(artifact)
    except UnsupportedFormat:
        raise
    except SIGNS_OF_CORRUPTION as error:
        raise artifact_error(str(error)) from error
    return artifact


def artifact_error(reason: str) -> Invalid:
    return Invalid(
        "invalid_artifact",
        f"The file is not a sound export of a model: {reason.rstrip('.')[:500]}. Export it again.",
    )


def _member(name: str) -> str:
    return f"arrays/{name}.npy"


def _write_array(archive: zipfile.ZipFile, name: str, array: NDArray[Any]) -> ArrayChecksum:
    info = zipfile.ZipInfo(_member(name))
    with archive.open(info, "w", force_zip64=True) as member:
        npy.write(member, array)
    with archive.open(info) as member:
        return ArrayChecksum(size=info.file_size, sha256=sha256(member))


def _read_manifest(archive: zipfile.ZipFile, settings: Settings) -> Manifest:
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    settings.enforce("max_upload_bytes", size, "The file holds {} bytes", "Raise the limit.")
    if any(member.header_offset < 0 for member in members):
        raise ValueError("its directory points outside it")
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise ValueError("it is compressed by a method other than deflate")
    if (
        MANIFEST not in archive.namelist()
        or archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES
    ):
        raise ValueError(f"it has no {MANIFEST} of at most {MAX_MANIFEST_BYTES:,} bytes")
    with archive.open(MANIFEST) as member:
        manifest = Manifest.parse(member.read(archive.getinfo(MANIFEST).file_size))
    expected = {MANIFEST, *map(_member, manifest.arrays)}
    if odd := expected.symmetric_difference(archive.namelist()):
        raise ValueError(f"its contents and its manifest disagree on {listed(sorted(odd))}")
    return manifest


def _read_array(
    archive: zipfile.ZipFile, name: str, entry: ArrayChecksum, settings: Settings
) -> NDArray[Any]:
    info = archive.getinfo(_member(name))
    with archive.open(info) as member:
        if info.file_size != entry.size or sha256(member) != entry.sha256:
            raise ValueError(f"the array {quoted(name)} does not match its checksum")
        header = npy.NpyHeader.read(member, entry.size)
        if entry.size <= settings.mapped_array_bytes:
            return header.load(member)
        cache = FileCache(settings.data_dir / "cache", settings.array_cache_bytes)
        with cache.open(entry.sha256, member) as copy:
            return header.map(copy)


def _check_agreement(artifact: Artifact) -> None:
    pipeline, report = artifact.pipeline, artifact.report
    fitted = pipeline.algorithm, list(pipeline.classes), list(pipeline.schema.features)
    if fitted != (report.algorithm, list(report.classes), list(report.features)):
        raise ValueError("its report describes another model")


class ArtifactStore:
    def __init__(self, blobs: Blobs, settings: Settings) -> None:
        self._blobs = blobs
        self._settings = settings

    def put(self, artifact: Artifact) -> Blob:
        with self._blobs.scratch() as file:
            write_artifact(artifact, file)
            return self._blobs.put(file)

    def open(self, stored: StoredVersion) -> AbstractContextManager[IO[bytes]]:
        return self._blobs.open(stored.blob, _title(stored))

    def load(self, stored: StoredVersion) -> Artifact:
        # The upload limit is for imports. What the service wrote is uncompressed, and must load.
        settings = self._settings.model_copy(update={"max_upload_bytes": stored.blob.size})
        with self.open(stored) as file:
            try:
                return read_artifact(file, settings)
            except Invalid as error:
                # The stored file is at fault, not the request, so this is not a 4xx error.
                raise Unavailable(error.code, f"{_title(stored)} cannot load. {error}") from error


def _title(stored: StoredVersion) -> str:
    return f"Version {stored.version} of the model {quoted(stored.model)}"
