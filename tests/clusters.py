"""A real Dask scheduler and worker processes on loopback."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

from distributed import Client

from tests.servers import Process

PROJECT = Path(__file__).parents[1]
DASK = (sys.executable, "-P", "-m", "dask")
PRIVATE = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster(ExitStack):
    """`client` is for looking on. Each worker has one thread, and no nanny to restart it."""

    def __init__(self, folder, workers=2):
        super().__init__()
        self.folder, self.workers = folder, {}
        with ExitStack() as stack:
            stack.push(self)
            self.scheduler = self._start("scheduler", "--port", "0")
            self.address = self.scheduler.wait_for(r"Scheduler at: +(tcp://\S+)")[1]
            self.client = self.enter_context(Client(self.address, set_as_default=False))
            self.add_workers(workers)
            stack.pop_all()

    def add_workers(self, count, ahead=()):
        """`ahead` are folders that come first on their Python path."""
        options = (self.address, "--nthreads", "1", "--no-nanny", "--local-directory", ".")
        for worker in [self._start("worker", *options, ahead=ahead) for _ in range(count)]:
            worker.wait_for("Registered to")
            self.workers[worker.process.pid] = worker

    def tasks(self):
        """How many the scheduler knows of now."""
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    def clients(self):
        """How many are connected, `client` among them."""
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.client_comms))

    def passes(self):
        """How many plans the workers have been sent so far."""
        prefixes = self.client.run_on_scheduler(
            lambda dask_scheduler: {
                name: prefix.state_counts["memory"]
                for name, prefix in dask_scheduler.task_prefixes.items()
            }
        )
        return prefixes.get("loads", 0)

    def executed(self):
        """How many tasks each worker has run."""
        return self.client.run(lambda dask_worker: dask_worker.state.executed_count)

    def _start(self, *arguments, ahead=()):
        path = os.pathsep.join(map(str, [*ahead, PROJECT]))
        command = ("env", f"PYTHONPATH={path}", "OMP_NUM_THREADS=1", *DASK, *arguments, *PRIVATE)
        return self.enter_context(Process(self.folder, command))
