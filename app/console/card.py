"""The model card: all that a reviewer needs of one version, on a page that loads nothing else."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata, resources
from itertools import islice
from typing import NamedTuple

from markupsafe import Markup

from app.api.services import Services
from app.config.roles import Role
from app.console.charts import gallery
from app.console.charts.coefficients import coefficients
from app.console.charts.importance import importance
from app.console.charts.monitor import period_charts
from app.console.charts.shapes import shapes
from app.console.charts.svg import Chart
from app.console.features import by_importance
from app.console.formatting import digits
from app.console.scorecard import find_cutoff, find_scorecard
from app.console.templating import TEMPLATES
from app.console.training_choices import given_settings, left_out
from app.core.values import as_text
from app.monitoring.calibration import HeldOutCalibration
from app.pipeline.model import Pipeline
from app.registry.versions import Version
from app.serving.predictor import Predictor

MAX_LISTED = 200
"""The most features, charts of shapes, or bars in one chart."""
STYLESHEETS = ("console.css", "card.css")
BANDS = 10


class Band(NamedTuple):
    """Held-out rows with like probabilities. Each field is a percentage."""

    predicted: str
    observed: str
    share: str


def write_card(services: Services, version: Version, predictor: Predictor, role: Role) -> str:
    """`version` is as the role may see it. Parameters and the monitor need the role `train`."""
    name, metrics, live = version.model, version.metrics, None
    pipeline, effects, scorecard = predictor.pipeline, list[Chart](), None
    if role >= Role.TRAIN:
        effects += islice(_draw_effects(pipeline), MAX_LISTED + 1)
        scorecard = find_scorecard(pipeline)
        services.flush_traffic()
        live = services.monitor.report(name, str(version.version), by="month")
    styles = resources.files("app.console") / "static"
    return TEMPLATES.get_template("card.html").render(
        style=Markup("".join((styles / sheet).read_text("utf-8") for sheet in STYLESHEETS)),
        release=metadata.version("classifyd"),
        now=datetime.now(UTC),
        most=MAX_LISTED,
        role=role,
        version=version,
        given=given_settings(version),
        cutoff=find_cutoff(pipeline.rule),
        scorecard=scorecard,
        features=by_importance(version),
        left_out=left_out(version, predictor.schema_for(role)),
        effects=effects,
        importance=metrics and importance(metrics),
        performance=gallery.performance_charts(metrics),
        bands=_list_bands(pipeline, version),
        live=live,
        live_charts=period_charts(live, metrics) if live and live.rows else [],
        moves=services.registry.aliases.moves_of(name, version.version),
    )


def _list_bands(pipeline: Pipeline, version: Version) -> list[Band]:
    """The bands are steps along the ROC curve, since tenths would put a rare class all in one."""
    if len(pipeline.classes) > 2 or version.metrics is None:
        return []
    if reference := pipeline.score_reference:
        found: HeldOutCalibration | None = HeldOutCalibration.of_reference(reference, BANDS)
    else:
        found = HeldOutCalibration.of_curves(version.metrics)
    if found is None:
        return []
    k = 1 if pipeline.rule.positive is None else pipeline.rule.positive
    total = found.rows[k].sum()
    return [
        Band(*(f"{digits(100 * x)}%" for x in (sums / rows, positives / rows, rows / total)))
        for rows, sums, positives in zip(
            found.rows[k], found.sums[k], found.positives[k], strict=True
        )
        if rows > 0
    ]


def _draw_effects(pipeline: Pipeline) -> Iterator[Chart]:
    """Towards the positive class or, if there is none, towards each class but the first."""
    positive, classes = pipeline.rule.positive, pipeline.classes
    for k in range(1, len(classes)) if positive is None else [positive]:
        label = as_text(classes[k])
        charts = [coefficients(pipeline, label, MAX_LISTED), *shapes(pipeline, label, MAX_LISTED)]
        for chart in filter(None, charts):
            yield replace(chart, id=f"{chart.id}-{k}", choices=())
