"""Saves artifacts to blob storage and loads them from it."""

from contextlib import AbstractContextManager
from typing import IO

from app.errors import Invalid, Unavailable
from app.registry.artifact import Artifact, read_artifact, write_artifact
from app.registry.versions import Stored
from app.settings import Settings
from app.storage.blobs import Blob, Blobs
from app.values import quoted


class ArtifactStore:
    def __init__(self, blobs: Blobs, settings: Settings) -> None:
        self._blobs = blobs
        self._settings = settings

    def put(self, artifact: Artifact) -> Blob:
        with self._blobs.scratch() as file:
            write_artifact(artifact, file)
            return self._blobs.put(file)

    def open(self, stored: Stored) -> AbstractContextManager[IO[bytes]]:
        return self._blobs.open(stored.blob, _title(stored))

    def load(self, stored: Stored) -> Artifact:
        # The upload limit is for imports. What the service wrote is uncompressed, and must load.
        settings = self._settings.model_copy(update={"max_upload_bytes": stored.blob.size})
        with self.open(stored) as file:
            try:
                return read_artifact(file, settings)
            except Invalid as error:
                # The stored file is at fault, not the request, so this is not a 4xx error.
                raise Unavailable(error.code, f"{_title(stored)} cannot load. {error}") from error


def _title(stored: Stored) -> str:
    return f"Version {stored.version} of the model {quoted(stored.model)}"
