"""A canary: a second version that answers a share of an alias's predictions."""

import hashlib
import random

from pydantic import Field

from app.core.values import Value


class Canary(Value):
    version: int = Field(ge=1, strict=True)
    share: float = Field(ge=0, le=1, strict=True)
    """The share of requests that this version answers, from 0 to 1."""

    def takes(self, model: str, routing_key: bytes | None) -> bool:
        """Whether a request goes to the canary. Without a key, it is drawn at random.

        A key's position in [0, 1) does not depend on the share, so a larger share keeps every key
        of a smaller one. It does depend on the version, so that the same callers do not try every
        canary. Replicas of different releases must agree, so the formula must not change.
        """
        if not routing_key:
            return random.random() < self.share
        digest = hashlib.sha256(b"%b %d %b" % (model.encode(), self.version, routing_key)).digest()
        return int.from_bytes(digest[:6]) / 2**48 < self.share
