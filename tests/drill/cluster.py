"""Two replicas and two workers on one registry, as real processes."""

from contextlib import ExitStack

from tests.backends import free_ports
from tests.servers import CLASSIFYD, Process, api_client

LEASE_SECONDS = 3
START_SECONDS = 600
"""A long drill must outlast other work on its machine."""


class Member:
    """A process that can be killed and started again."""

    def __init__(self, folder, arguments, ready, settings):
        folder.mkdir(parents=True)
        self._start = lambda: Process(folder, [*CLASSIFYD, *arguments], **settings)
        self._ready = ready
        self.running = self._start()

    def wait(self):
        self.running.wait_for(self._ready, START_SECONDS)

    def is_ready(self):
        text = self.running.log.read_text()
        assert self.running.process.poll() is None, text
        return self._ready in text

    def restart(self):
        self.running.process.terminate()
        self.running.process.wait(60)
        self.running = self._start()

    def crash(self):
        """`kill -9` of this process alone, so that its job process may still try to commit."""
        self.running.process.kill()
        self.running.process.wait()
        self.running = self._start()


class Cluster(ExitStack):
    """`clients` reach the `replicas`, in order. Keywords are settings."""

    def __init__(self, folder, **settings):
        super().__init__()
        self._folder = folder
        self._settings = {"job_lease_seconds": LEASE_SECONDS, "threads": 1} | settings

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            ports = free_ports(2)
            self.clients = [self._client(port) for port in ports]
            self.replicas = [
                self._member(f"replica-{port}", ["serve", f"--port={port}"], "running on")
                for port in ports
            ]
            self.workers = [self._member(f"worker-{n}", ["worker"], "Waiting for") for n in "12"]
            self.wait()
            undo.pop_all()
        return self

    def wait(self):
        for member in self.replicas + self.workers:
            member.wait()

    def list_dispensable(self):
        """The members that have started, and without which a replica still answers."""
        replicas = self.replicas if all(each.is_ready() for each in self.replicas) else []
        return replicas + [each for each in self.workers if each.is_ready()]

    def _member(self, name, arguments, ready):
        member = Member(self._folder / name, arguments, ready, self._settings)
        self.callback(lambda: member.running.kill())
        return member

    def _client(self, port):
        return self.enter_context(api_client(f"http://127.0.0.1:{port}", timeout=150))
