"""On whose behalf the running request or job reads data.

The middleware and the job process set it. The list of models, the datasets, the connections and
the locations each filter by it in their own module, as a database does under row-level security.
So a new route or task cannot forget to. A thread that a task starts does not inherit it.
"""

from collections.abc import Iterable
from contextvars import ContextVar
from fnmatch import fnmatchcase
from itertools import product
from typing import NamedTuple

from app.config.roles import Role, Roles


class Principal(NamedTuple):
    actor: str | None
    roles: Roles

    @property
    def limited_roles(self) -> str | None:
        """As a job or a schedule stores them. None if it may use all data."""
        return None if self.roles.everywhere >= Role.TRAIN else str(self.roles)

    def may_use(self, patterns: Iterable[str]) -> bool:
        """Whether it may use a source of data that the operator opened to those models."""
        if self.roles.everywhere >= Role.TRAIN:
            return True
        pairs = product(self.roles.patterns(Role.TRAIN), patterns)
        return any(fnmatchcase(own, other) or fnmatchcase(other, own) for own, other in pairs)


SERVICE = Principal(None, Roles(Role.ADMIN))
"""For the service's own background work."""

PRINCIPAL: ContextVar[Principal] = ContextVar("principal", default=SERVICE)
