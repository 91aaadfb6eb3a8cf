"""Which charts a page shows. Each gives None for a model that it does not suit."""

from collections.abc import Mapping

from app.console.charts.coefficients import coefficients
from app.console.charts.confusion import confusion
from app.console.charts.curves import calibration, gains, precision_recall, roc
from app.console.charts.discriminants import discriminants
from app.console.charts.importance import importance
from app.console.charts.regions import regions
from app.console.charts.shapes import shapes
from app.console.charts.svg import Chart
from app.console.charts.tuning import tuning
from app.console.features import by_importance
from app.evaluation.schemas import Metrics
from app.registry.versions import Version
from app.serving.predictor import Predictor


def performance_charts(metrics: Metrics | None) -> list[Chart]:
    charts = (confusion, roc, precision_recall, calibration, gains)
    return list(filter(None, (draw(metrics) for draw in charts))) if metrics else []


def model_charts(version: Version, predictor: Predictor, chosen: Mapping[str, str]) -> list[Chart]:
    charts = [
        regions(predictor, by_importance(version), chosen.get("x"), chosen.get("y")),
        discriminants(predictor.pipeline),
        coefficients(predictor.pipeline, chosen.get("class")),
        *shapes(predictor.pipeline, chosen.get("class")),
    ]
    return list(filter(None, charts))


def validation_charts(version: Version) -> list[Chart]:
    charts = [
        importance(version.metrics) if version.metrics else None,
        tuning(version.tuning) if version.tuning else None,
    ]
    return list(filter(None, charts))
