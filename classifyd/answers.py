"""What the service answers: documents, problems and warnings."""

from collections.abc import Sequence
from typing import Any


class Answer(dict[str, Any]):
    """A JSON object whose fields are also attributes, as in `version.metrics.roc_auc`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The answer has no field {name!r}.") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Metrics(Answer):
    rows: int
    accuracy: float
    balanced_accuracy: float | None
    macro_f1: float | None
    roc_auc: float | None
    log_loss: float | None


class Version(Answer):
    """A trained version, with its report."""

    model: str
    version: int
    algorithm: str
    classes: list[bool | int | str]
    features: list[Answer]
    warnings: list[Answer]
    serving: bool
    metrics: Metrics
    """None if it was trained without validation."""


class Dataset(Answer):
    """A stored table. It can be passed wherever a method takes data."""

    id: str
    name: str
    rows: int


class Problem(Exception):
    """A refusal or a failure. `status` is 0 if the service did not answer or was not asked."""

    def __init__(self, status: int, code: str, detail: str, errors: Sequence[Answer] = ()) -> None:
        super().__init__(status, code, detail, errors)
        self.status, self.code, self.detail = status, code, detail
        self.errors = list(errors)
        """For invalid input, the `loc` and `message` of each fault."""

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"

    @classmethod
    def of(cls, document: Answer) -> "Problem":
        return cls(document.status, document.code, document.detail, document.get("errors", ()))


class ServiceWarning(UserWarning):
    """Something that the service decided or noticed. `code` is stable."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"
