"""A feature's training and live rows, in bins with labels that a person can read."""

from datetime import date, timedelta

import numpy as np

from app.compute.arrays import Floats, Ints
from app.monitoring.schemas import Distribution
from app.pipeline.schema import Feature, Schema

MAX_LEVELS = 12


def distribution(
    schema: Schema, feature: Feature, edges: Floats, training: Ints, live: Ints
) -> Distribution:
    """`training` and `live` count the feature's bins. Those empty in both are left out."""
    shares = np.array([training / training.sum(), live / live.sum()])
    if feature.type == "categorical":
        bins = [*_level_bins(schema.levels(feature), shares[:, 2:]), ("(unseen)", shares[:, 1])]
    else:
        bins = list(zip(_range_labels(feature, edges), shares.T[1:], strict=True))
    bins = [(label, pair) for label, pair in [*bins, ("(missing)", shares[:, 0])] if pair.any()]
    return Distribution(
        feature=feature.name,
        bins=[label for label, _ in bins],
        training=[pair[0] for _, pair in bins],
        live=[pair[1] for _, pair in bins],
    )


def _level_bins(levels: list[str], shares: Floats) -> list[tuple[str, Floats]]:
    """The levels that are commonest on either side, and the rest as one."""
    order = np.argsort(-shares.max(axis=0), kind="stable")
    shown, rest = np.sort(order[:MAX_LEVELS]), order[MAX_LEVELS:]
    remainder = f"({len(rest):,} more)", shares[:, rest].sum(axis=1)
    return [*((levels[at], shares[:, at]) for at in shown), remainder]


def _range_labels(feature: Feature, edges: Floats) -> list[str]:
    """A bin includes its upper edge. An edge just under the next sets that one value apart."""
    just_under = np.append(np.nextafter(edges[:-1], np.inf) >= edges[1:], False)
    texts = _edge_texts(feature, np.where(just_under, np.nextafter(edges, np.inf), edges))
    labels = [f"under {texts[0]}" if just_under[0] else f"up to {texts[0]}"]
    for low, high, under in zip(texts, texts[1:], just_under[1:], strict=False):
        labels.append(high if low == high else f"{low} to {'under ' * bool(under)}{high}")
    unit = {"text": " characters", "vector": " in norm"}.get(feature.type, "")
    return [label + unit for label in [*labels, f"over {texts[-1]}"]]


def _edge_texts(feature: Feature, edges: Floats) -> list[str]:
    """With as few digits as tell the edges apart."""
    if feature.type == "date":
        return [str(date(1970, 1, 1) + timedelta(days=int(np.floor(days)))) for days in edges]
    comma = "," if np.abs(edges).max() >= 10_000 else ""  # Four digits may be a year.
    for digits in range(4, 18):
        texts = [f"{float(f'{edge + 0.0:.{digits}g}'):{comma}.15g}" for edge in edges]
        if len(set(texts)) == len(set(edges)):
            break
    return texts
