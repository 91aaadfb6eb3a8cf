"""The alerts that served rows can raise. Each needs a change both beyond chance and large."""

from collections.abc import Iterator, Sequence

import numpy as np

from app.compute.arrays import Floats, Ints
from app.core.notices import Notice
from app.core.values import quoted
from app.evaluation.drift import DriftTest, FeatureDrift, rise_p_value
from app.evaluation.schemas import Metrics
from app.monitoring.schemas import Distribution, Estimated, Predicted

FALSE_ALARM_RATE = 0.002
"""For `data_quality`, and again for each alert on outcomes."""
MIN_BAD_SHARE = 0.05
MIN_DROP = 0.02
MAX_FEATURES = 10
"""The most features that get an alert of one kind. One more alert counts the rest."""

FIGURES = {"accuracy": "accuracy", "roc_auc": "ROC AUC"}
_FAULTS = (
    "has no value in {now} of the rows, against {before} in training",
    "holds a category that training never met in {now} of the rows",
    "is far outside its training range in {now} of the rows",
)
_ADVICE = (
    "Check that it is still being sent.",
    "Check its spelling at the source, or retrain.",
    "Check its unit: the answers for those rows cannot be trusted, however sure they look.",
)


def feature_drift(
    drifted: Sequence[Distribution], total: int, ranks: dict[str, int]
) -> Iterator[Notice]:
    """`drifted` are the first of `total` features that drifted, and `ranks` those of importance."""
    for each in drifted:
        at = int(np.abs(np.subtract(each.live, each.training)).argmax())
        message = (
            f"{quoted(each.feature)} has drifted: {percent(each.live[at])} of the rows are "
            f"{quoted(each.bins[at])}, against {percent(each.training[at])} in training."
        )
        if (rank := ranks.get(each.feature)) is not None:
            message += f" It is number {rank} among the features that the model relies on."
        yield Notice(code="feature_drift", message=message, feature=each.feature)
    yield from _remainder("feature_drift", total - len(drifted), "drifted")


def bad_cells(test: DriftTest, drift: FeatureDrift) -> Floats:
    """The rise since training in the share of missing, unseen and out-of-range cells, with the
    shape (3, features). It is 0 where it is small, or chance could explain it."""
    new = np.array([drift.missing, drift.unseen, drift.out_of_range])
    old = np.array([test.training[test.starts], test.expected_unseen, np.zeros(len(test.starts))])
    rises = new / drift.rows - old / test.training_rows
    large = rises >= MIN_BAD_SHARE
    p_values = np.ones(new.shape)
    p_values[large] = rise_p_value(new[large], drift.rows, old[large], test.training_rows)
    return np.where(p_values <= FALSE_ALARM_RATE / (2 * len(test.used)), rises, 0)


def data_quality(
    test: DriftTest, drift: FeatureDrift, rises: Floats, order: Ints
) -> Iterator[Notice]:
    """One alert for each feature with a rise in bad cells, taken in `order`."""
    faulty = order[rises[:, order].any(axis=0)]
    for at in faulty[:MAX_FEATURES]:
        name, fault = test.schema.names[at], int(rises[:, at].argmax())
        count = (drift.missing, drift.unseen, drift.out_of_range)[fault][at]
        before = test.training[test.starts[at]] / test.training_rows
        what = _FAULTS[fault].format(now=percent(count / drift.rows), before=percent(before))
        message = f"{quoted(name)} {what}. {_ADVICE[fault]}"
        yield Notice(code="data_quality", message=message, feature=name)
    yield from _remainder("data_quality", len(faulty) - MAX_FEATURES, "more bad cells than before")


def _remainder(code: str, count: int, what: str) -> Iterator[Notice]:
    if count > 0:
        subject = "1 more feature has" if count == 1 else f"{count:,} more features have"
        yield Notice(code=code, message=f"{subject} {what}.")


def prediction_drift(predicted: Predicted) -> Iterator[Notice]:
    if predicted.scores is None or predicted.scores.level == "stable":
        return
    before = [each.held_out_share or 0 for each in predicted.classes]
    moves = np.array([each.share for each in predicted.classes]) - before
    at = int(np.argmax(moves if len(moves) == 2 else np.abs(moves)))
    moved = predicted.classes[at]
    message = (
        f"The model's scores have shifted (PSI {predicted.scores.psi:.2f}). It answers "
        f"{quoted(moved.label)} for {percent(moved.share)} of the rows, against "
        f"{percent(before[at])} in validation."
    )
    yield Notice(code="prediction_drift", message=message)


def estimated_drop(estimated: Estimated, validation: Metrics) -> Iterator[Notice]:
    drops = [
        f"{words} is {now.value:.3f} ({now.low:.3f} to {now.high:.3f}), against {before:.3f}"
        for name, words in FIGURES.items()
        if (now := getattr(estimated, name))
        and (before := getattr(validation, name))
        and now.high < before - MIN_DROP
    ]
    if drops:
        message = (
            f"Expected {', and expected '.join(drops)} in validation. "
            "The model is being asked about rows that it finds harder."
        )
        yield Notice(code="estimated_drop", message=message)


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.995 < share < 1 else f"{share:.0%}"
