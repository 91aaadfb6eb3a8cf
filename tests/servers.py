"""Real classifyd processes on loopback, and waiting for what they do."""

import os
import re
import socket
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress

import httpx
import psutil

CLASSIFYD = (sys.executable, "-P", "-c", "from app.cli.main import cli; cli()")
SERVE = (*CLASSIFYD, "serve", "--port", "0")


def eventually(condition, seconds=60):
    """The first true value of `condition`. The bound is only there to end a hung test."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class PoolPerThread(httpx.BaseTransport):
    """Loses no request by its own doing, as httpx's default transport can.

    That one's shared pool may close a connection that another thread is using.
    """

    def __init__(self):
        self._pools = defaultdict(lambda: httpx.HTTPTransport(verify=False))

    def handle_request(self, request):
        return self._pools[threading.get_ident()].handle_request(request)

    def close(self):
        for pool in self._pools.values():
            pool.close()


def api_client(url, timeout=60, headers=None):
    """A client that is rooted at the API of the server at `url`, and that threads may share."""
    return httpx.Client(
        base_url=f"{url}/api/v1", headers=headers, timeout=timeout, transport=PoolPerThread()
    )


class Process:
    """A command run in `folder`, where its data and log go. Keywords are settings."""

    def __init__(self, folder, command, **settings):
        self.log = folder / f"{time.monotonic_ns()}.log"
        environment = {f"CLASSIFYD_{key.upper()}": str(value) for key, value in settings.items()}
        with self.log.open("wb") as log:
            self.process = psutil.Popen(
                command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log
            )

    def wait_for(self, pattern, seconds=60):
        def found():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        return eventually(found, seconds)

    def kill(self):
        """`kill -9` of the process and all that it started."""
        with suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Server(Process):
    """`client` is rooted at the API, like the in-process fixture of that name."""

    def __init__(self, folder, command=SERVE, **settings):
        super().__init__(folder, command, **settings)
        try:
            self.url = self.wait_for(r"running on (http://127\.0\.0\.1:\d+)")[1]
            eventually(self._answers)  # With --workers, that line comes before any of them listens.
        except BaseException:
            self.kill()
            raise
        self.client = api_client(self.url)

    def _answers(self):
        address = ("127.0.0.1", httpx.URL(self.url).port)
        with suppress(ConnectionRefusedError), socket.create_connection(address):
            return True

    def __exit__(self, *_):
        self.client.close()
        self.kill()
