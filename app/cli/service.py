"""The commands that run the service."""

import gc
import logging
import os
import signal
import sys
import threading
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from app.tasks.backend import Backend

log = logging.getLogger(__name__)

DataDir = Annotated[
    Path | None,
    typer.Option(
        help="The folder for the database and stored files.", show_default="./classifyd-data"
    ),
]


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    data_dir: DataDir = None,
    workers: Annotated[int, typer.Option(min=1, help="Server processes.")] = 1,
) -> None:
    """Run the API, and the jobs that it accepts."""
    gc.disable()  # What is imported never becomes garbage, and searching it would slow the start.
    import uvicorn

    from app.api.multiprocess_metrics import shared_metrics
    from app.settings import WORKERS_VARIABLE

    os.environ[WORKERS_VARIABLE] = str(workers)  # The processes divide the memory between them.
    backend = _open_backend(data_dir)
    backend.close()
    if backend.settings.second_approver and not backend.settings.has_credentials:
        sys.exit("CLASSIFYD_SECOND_APPROVER needs keys or tokens, to tell who is who. Set either.")
    if workers == 1:
        import_module("app.main")
    gc.freeze()
    gc.enable()
    with shared_metrics(workers, backend.settings.data_dir):
        uvicorn.run(
            "app.main:app",
            host=host,
            port=port,
            workers=workers,
            server_header=False,
            log_config=None,
            access_log=False,
        )


def worker(data_dir: DataDir = None) -> None:
    """Run only jobs, for servers that share this database and storage."""
    from app.tasks.worker import run_workers

    stop = threading.Event()
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, lambda *_: stop.set())
    with closing(_open_backend(data_dir)) as backend:
        if not backend.settings.job_slots:
            sys.exit("CLASSIFYD_JOB_SLOTS is 0, so this worker would run nothing. Raise it.")
        with run_workers(backend, stop):
            log.info("Waiting for jobs. Press Ctrl+C to stop.")
            stop.wait()


def _open_backend(data_dir: Path | None) -> "Backend":
    """Open the backend, or exit with a one-line message, not a traceback, if a setting is bad."""
    from pydantic import ValidationError

    from app.core.errors import ClassifydError
    from app.core.logs import configure_logs
    from app.settings import Settings
    from app.tasks.backend import Backend

    if data_dir is not None:
        os.environ["CLASSIFYD_DATA_DIR"] = str(data_dir)  # Server processes read it from there.
    try:
        settings = Settings()
        configure_logs(settings.log_level)
        return Backend(settings)
    except ValidationError as error:
        sys.exit(
            "\n".join(f"CLASSIFYD_{e['loc'][0]}".upper() + f": {e['msg']}" for e in error.errors())
        )
    except (ClassifydError, OSError) as error:
        sys.exit(f"Cannot start: {error}")
