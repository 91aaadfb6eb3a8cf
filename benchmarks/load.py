"""A server on one core, and wrk on another."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psutil

SERVER_CORE, *_, CLIENT_CORE = sorted(os.sched_getaffinity(0))
HOST = "127.0.0.1"
PATIENCE_SECONDS = 120

SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("body", "rb"):read("*a")
function done(summary, latency)
  local e = summary.errors
  local result = io.open("result", "w")
  result:write(string.format("[%f, %f, %d]",
    summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
  result:close()
end
"""

FRESH = "@@@@@@@@"
"""In a body, this becomes eight hexadecimal digits, new for each request."""
FRESH_SCRIPT = f"""
local parts = {{}}
function init()
  for part in (wrk.format() .. "{FRESH}"):gmatch("(.-){FRESH}") do table.insert(parts, part) end
end
function request()
  return table.concat(parts, string.format("%08x", math.random(0, 2^31 - 1)))
end
"""


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})


@dataclass(frozen=True)
class Load:
    per_second: float
    p99_ms: float


@dataclass(frozen=True)
class Server:
    process: psutil.Popen
    client: httpx.Client
    folder: Path
    launched: float

    def ask(self, request: Request) -> httpx.Response:
        method = "POST" if request.body else "GET"
        return self.client.request(
            method, request.path, content=request.body, headers=request.headers
        )

    def first_answer(self, request: Request) -> float:
        """Seconds from launch."""
        while self.process.poll() is None and time.monotonic() < self.launched + PATIENCE_SECONDS:
            with suppress(httpx.TransportError):
                if self.ask(request).is_success:
                    return time.monotonic() - self.launched
            time.sleep(0.01)
        raise SystemExit(f"The server did not answer:\n{(self.folder / 'log').read_text()[-3000:]}")

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def megabytes(self) -> float:
        """Resident memory, summed over all the server's processes."""
        return sum(process.memory_info().rss for process in self.family()) / 1e6

    def load(self, request: Request, seconds: int, connections: int = 16) -> Load:
        (self.folder / "body").write_bytes(request.body)
        script = SCRIPT + FRESH_SCRIPT if FRESH.encode() in request.body else SCRIPT
        (self.folder / "post.lua").write_text(script)
        headers = [f"--header={name}: {value}" for name, value in request.headers.items()]
        wrk = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=30", "-spost.lua"]
        command = on_core(
            CLIENT_CORE, [*wrk, *headers, str(self.client.base_url.join(request.path))]
        )
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
        per_second, p99_ms, failures = json.loads((self.folder / "result").read_text())
        if failures:
            raise SystemExit(f"{failures} requests to {request.path} failed, so nothing is timed.")
        return Load(per_second, p99_ms)

    def pause(self) -> None:
        """So that its background threads take nothing from the server being timed."""
        _signal_all(self.family(), psutil.Process.suspend)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        _signal_all(self.family(), psutil.Process.resume)
        yield
        # wrk leaves requests in flight; a paused server would finish them in its next turn.
        time.sleep(0.3)
        self.pause()


@contextmanager
def launched(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], port: int
) -> Iterator[Server]:
    fresh = {"Connection": "close"}  # A kept connection would time out while the server is paused.
    client = httpx.Client(
        base_url=f"http://{HOST}:{port}", headers=fresh, timeout=600, trust_env=False
    )
    with client, (folder / "log").open("wb") as log:
        started = time.monotonic()
        process = psutil.Popen(
            on_core(SERVER_CORE, command), cwd=folder, env=environment, stdout=log, stderr=log
        )
        server = Server(process, client, folder, started)
        try:
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                _signal_all(server.family(), psutil.Process.kill)
            process.wait()


def _signal_all(processes: list[psutil.Process], signal: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            signal(process)


def on_core(core: int, command: Sequence[str]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *command]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]
