"""Tasks for a cluster, in a module that its workers can import."""

import os
import signal
import time
from dataclasses import dataclass
from itertools import count

from app.core.errors import Invalid

LOADS = count()


def whereabouts(index):
    return [(index, os.getpid())]


def joined(earlier, later):
    return [*earlier, *later, ("merge", os.getpid())]


def refuse(index):
    raise Invalid.at(["rows", index], "stray_value", f"Row {index} is wrong.")


def mark(path):
    path.touch()
    time.sleep(0.05)


def only_outside(pid, load, names):
    assert os.getpid() != pid
    return load(names)


def die_later(pid, armed, load, names):
    """At its third load once `armed` exists, when it holds results that the job needs."""
    if os.getpid() == pid and armed.exists() and next(LOADS) == 2:
        os.kill(pid, signal.SIGKILL)
    return load(names)


@dataclass
class Counted:
    """Leaves a line in `log` whenever it is unpickled."""

    log: object

    def __setstate__(self, state):
        self.__dict__ = state
        with self.log.open("a") as log:
            print(os.getpid(), file=log)
