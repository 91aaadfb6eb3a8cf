"""The context that a task is given: its input, storage and progress reporting."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO

from sqlalchemy import Connection

from app.jobs.job import JsonResult
from app.jobs.leases import Commit, Lease
from app.jobs.process import OnProgress
from app.registry.artifact import Artifact
from app.registry.promotion import PendingPromotion, carry_out
from app.registry.versions import WEAK_VERSION_SERVING, read_version
from app.tasks.backend import Backend

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskContext:
    backend: Backend
    lease: Lease
    progress: OnProgress
    needs_approval: bool = False
    """Whether the job must leave it to a person to make a version serve."""

    def open_input(self) -> AbstractContextManager[IO[bytes]]:
        assert self.lease.input is not None, f"A {self.lease.kind} job is submitted with a body."
        return self.backend.blobs.open(self.lease.input, "The job's input")

    def stage(self, name: str, start: float, end: float) -> Callable[[float], None]:
        """Reports a stage's own progress, from 0 to 1, as that part of the job's."""
        self.progress(start, name)
        return lambda done: self.progress(start + (end - start) * done, name)

    def begin_commit(self) -> None:
        self.backend.leases.begin_commit(self.lease)

    def publish(
        self,
        name: str,
        artifact: Artifact,
        pending: PendingPromotion | None = None,
        *,
        imported: bool = False,
        rows_checksum: str | None = None,
    ) -> Commit:
        """Store an artifact now. When the job commits, make it a version and apply its gate."""
        self.progress(1, "saving")
        registry = self.backend.registry
        blob = registry.artifacts.put(artifact)

        def commit(connection: Connection) -> JsonResult:
            report, actor = artifact.report, self.lease.actor
            if pending is not None:
                promotion = pending.decide(
                    connection, name, actor, needs_approval=self.needs_approval
                )
                warnings = [*report.warnings, *pending.result.warnings]
                report = report.model_copy(update={"promotion": promotion, "warnings": warnings})
            version = registry.versions.add(
                connection,
                name,
                blob,
                report,
                imported=imported,
                needs_approval=self.needs_approval,
                rows_checksum=rows_checksum,
            )
            if pending is not None:
                carry_out(connection, name, promotion, version.version, actor)
                version = read_version(connection, name, str(version.version))
            for warning in version.warnings:
                if warning.code == WEAK_VERSION_SERVING:
                    log.warning(warning.message, extra={"fields": {"model": name}})
            path = f"/models/{name}/versions/{version.version}"
            return JsonResult(text=version.model_dump_json(), created=path)

        return commit
