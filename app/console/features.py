"""The order in which pages offer a model's features, of which there may be thousands."""

from app.pipeline.schema import Feature
from app.training.report import Report


def by_importance(report: Report) -> list[Feature]:
    """The used ones; in the table's order where importance was not measured."""
    measured = (report.metrics.importance if report.metrics else None) or []
    ranks = {one.feature: rank for rank, one in enumerate(measured)}
    used = [feature for feature in report.features if feature.used]
    return sorted(used, key=lambda feature: ranks.get(feature.name, len(ranks)))
