"""A real PostgreSQL and a real S3 server on loopback, which a test may stop and start again."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import httpx
import psycopg
import pytest
from obstore.exceptions import BaseError
from obstore.store import from_url

from tests.servers import Process, eventually

BUCKET = "classifyd"
# PostgreSQL refuses to run as root.
AS_POSTGRES = ("setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups")


def program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    folders = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1:], os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    assert found, f"`{name}` is not installed; .ci/run shows where it comes from."
    return found


def free_ports(count):
    """Below the range that outgoing connections use, so that none is taken during a restart."""
    with ExitStack() as stack:
        ports = []
        while len(ports) < count:
            with suppress(OSError):
                address = ("127.0.0.1", 20_000 + uuid4().int % 12_000)
                ports.append(stack.enter_context(socket.create_server(address)).getsockname()[1])
        return ports


class Daemon:
    """A server with a folder of its own, which goes when the server does."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="classifyd-test-"))
        self.running = None

    def start(self):
        def ready():
            assert self.running.process.poll() is None, self.running.log.read_text()
            return self.answers()

        self.running = Process(self.folder, self.command())
        eventually(ready, 120)

    def stop(self):
        self.running.process.send_signal(self.stop_signal)
        self.running.process.wait()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def __enter__(self):
        with ExitStack() as stack:
            stack.push(self)
            self.prepare()
            self.start()
            stack.pop_all()
        return self

    def __exit__(self, *_):
        if self.running and self.running.process.poll() is None:
            self.stop()
        shutil.rmtree(self.folder)


class Postgres(Daemon):
    stop_signal = signal.SIGQUIT  # At once and with no checkpoint, as in a crash.

    def prepare(self):
        (self.port,) = free_ports(1)
        self.user = AS_POSTGRES if os.geteuid() == 0 else ()
        if self.user:
            shutil.chown(self.folder, "postgres")
        initdb = [program("initdb"), "-Upostgres", "-Atrust", "-EUTF8", "--no-sync", "data"]
        subprocess.run([*self.user, *initdb], cwd=self.folder, check=True, capture_output=True)

    def command(self):
        return [
            *self.user,
            program("postgres"),
            "-Ddata",
            "-h127.0.0.1",
            f"-p{self.port}",
            f"-k{self.folder}",
        ]

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True

    def url(self, name):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"test_{uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class PgBouncer(Daemon):
    """With fewer sessions than the service has connections."""

    stop_signal = signal.SIGKILL

    def __init__(self, postgres, mode="transaction"):
        super().__init__()
        self.postgres, self.mode = postgres, mode

    def prepare(self):
        (self.port,) = free_ports(1)
        self.folder.chmod(0o755)
        (self.folder / "users.txt").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users.txt\n"
            f"pool_mode = {self.mode}\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )

    def command(self):
        return [*self.postgres.user, program("pgbouncer"), "pgbouncer.ini"]

    def answers(self):
        url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True


class S3(Daemon):
    """SeaweedFS. While it exists, the `AWS_*` variables point to it and nowhere else."""

    stop_signal = signal.SIGKILL

    def prepare(self):
        parts = [f"{part}.port" for part in ("s3", "master", "volume", "filer")]
        options = [*parts, *(f"{part}.grpc" for part in parts)]
        self.ports = dict(zip(options, free_ports(len(options)), strict=True))
        self.patch = pytest.MonkeyPatch()
        for variable in [key for key in os.environ if key.startswith("AWS_")]:
            self.patch.delenv(variable)
        self.patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{self.ports['s3.port']}")
        self.patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        self.patch.setenv("AWS_ACCESS_KEY_ID", "classifyd")
        self.patch.setenv("AWS_SECRET_ACCESS_KEY", uuid4().hex)

    def command(self):
        return [
            *(program("weed"), "server", "-dir=.", "-s3", "-s3.port.iceberg=0"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0"),
            "-master.electionTimeout=1s",
            *(f"-{option}={port}" for option, port in self.ports.items()),
        ]

    def answers(self):
        with suppress(httpx.TransportError, BaseError, OSError):
            httpx.get(os.environ["AWS_ENDPOINT_URL"], trust_env=False)
            # The first write makes the bucket; the second waits while SeaweedFS adds volumes.
            return all(open_store(f"s3://{BUCKET}").put(key, b"ready") for key in "12")

    def new_storage(self):
        return f"s3://{BUCKET}/{uuid4().hex}"

    def __exit__(self, *_):
        super().__exit__()
        self.patch.undo()


def open_store(url):
    options = {"client_options": {"allow_http": True}} if url.startswith("s3:") else {}
    return from_url(url, **options)


def storage_url(settings):
    return settings.storage_url or (settings.data_dir / "blobs").as_uri()


def stored_keys(settings):
    """What is in storage, whatever the ledger says."""
    return {entry["path"] for entry in open_store(storage_url(settings)).list().collect()}
