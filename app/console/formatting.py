"""How pages write names and numbers."""

from collections.abc import Mapping
from datetime import datetime

import numpy as np

from app.core.values import Cell, as_text
from app.training.request import Decision

UNDEFINED = "–"
METRICS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
}
_SHARES = ("accuracy", "balanced_accuracy", "precision", "recall")
_METHODS = {
    "auto": "Choose for me",
    "fisher": "Fisher's discriminant",
    "knn": "Nearest neighbours",
    "lda": "Linear discriminant",
    "logistic": "Logistic regression",
    "naive_bayes": "Naive Bayes",
    "qda": "Quadratic discriminant",
}


def method(algorithm: str) -> str:
    return _METHODS.get(algorithm, algorithm.replace("_", " ").capitalize())


def figure(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.3f}"


def digits(value: float, count: int = 3) -> str:
    """So many significant digits, with an exponent only for an extreme number."""
    if not 1e-9 <= abs(value) < 1e15:
        return f"{value:.{count}g}"
    return np.format_float_positional(value, count, fractional=False, trim="-")


def in_a_sentence(name: str) -> str:
    return METRICS[name] if METRICS[name].isupper() else METRICS[name].lower()


def percent(share: float | None) -> str:
    """Never rounds to 100% or to 0%."""
    if share is None:
        return UNDEFINED
    return ">99.9%" if 0.999 < share < 1 else "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def metric(value: float | None, name: str) -> str:
    return percent(value) if name in _SHARES else figure(value)


def cell(value: Cell) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e16 else f"{value:.7g}"
    return UNDEFINED if value is None else as_text(value)


def counted(count: int, noun: str = "", plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}" if noun else f"{count:,}"


def settings(params: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name} {_nested(value)}" for name, value in params.items() if value is not None
    )


def _nested(value: object) -> str:
    return f"({setting(value)})" if isinstance(value, Mapping | list) else setting(value)


def setting(value: object) -> str:
    if isinstance(value, Mapping):
        return settings(value)
    if value is None or isinstance(value, list):
        return ", ".join(map(_nested, value or [])) or "none"
    if isinstance(value, float):
        return digits(value, 4)
    return as_text(value) if isinstance(value, bool) else str(value)


def decision(rule: Decision) -> str:
    if not rule.costs:
        return settings(dict(rule))
    return "; ".join(
        f"{truth} {'answered rightly' if said == truth else f'taken for {said}'} costs "
        + (f"the row's {cost}" if isinstance(cost, str) else setting(cost))
        for truth, row in rule.costs.items()
        for said, cost in row.items()
    )


def moment(time: datetime) -> str:
    return f"{time.day} {time:%b %Y, %H:%M} UTC"
