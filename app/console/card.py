"""The model card: all that a reviewer needs of one version, on a page that loads nothing else."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata, resources
from itertools import islice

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
from app.console.templating import TEMPLATES
from app.console.training_choices import given_settings, left_out
from app.core.errors import Invalid
from app.core.values import as_text
from app.export.points import tabulate_points
from app.export.request import USUAL_SCALE, PointsLine
from app.pipeline.model import Pipeline
from app.pipeline.postprocessing import DecisionRule
from app.registry.versions import Version
from app.serving.predictor import Predictor

MAX_LISTED = 200
"""The most features, charts of shapes, or bars in one chart."""
STYLESHEETS = ("console.css", "card.css")
BY_FEATURE = ("monotone.", "feature_options.")
"""Settings that the table of features shows."""


def write_card(services: Services, version: Version, predictor: Predictor, role: Role) -> str:
    """`version` is as the role may see it. Parameters and the monitor need the role `train`."""
    name, metrics, live = version.model, version.metrics, None
    pipeline, effects, points = predictor.pipeline, list[Chart](), {}
    if role >= Role.TRAIN:
        effects += islice(_draw_effects(pipeline), MAX_LISTED + 1)
        points = _tabulate_by_feature(pipeline)
        services.flush_traffic()
        live = services.monitor.report(name, str(version.version), by="month")
    cutoff, given = _find_cutoff(pipeline.rule), given_settings(version)
    log_odds = math.log(cutoff / (1 - cutoff)) if cutoff and cutoff < 1 else None
    styles = resources.files("app.console") / "static"
    return TEMPLATES.get_template("card.html").render(
        style=Markup("".join((styles / sheet).read_text("utf-8") for sheet in STYLESHEETS)),
        release=metadata.version("classifyd"),
        now=datetime.now(UTC),
        most=MAX_LISTED,
        role=role,
        version=version,
        given=given and {key: x for key, x in given.items() if not key.startswith(BY_FEATURE)},
        cutoff=cutoff,
        points=points,
        scale=USUAL_SCALE,
        points_cutoff=None if log_odds is None else USUAL_SCALE.total_at(log_odds),
        features=by_importance(version),
        left_out=left_out(version, predictor.schema_for(role)),
        effects=effects,
        importance=metrics and importance(metrics),
        performance=gallery.performance_charts(metrics),
        live=live,
        live_charts=period_charts(live, metrics) if live and live.rows else [],
        moves=services.registry.aliases.moves_of(name, version.version),
    )


def _find_cutoff(rule: DecisionRule) -> float | None:
    """The probability over which the positive class is predicted, if it is one for all rows."""
    if rule.positive is None or rule.costs is None:
        return rule.threshold
    order = [1 - rule.positive, rule.positive]
    match [rule.costs[truth][predicted] for truth in order for predicted in order]:
        case float(passed), float(false_alarm), float(missed), float(caught) if (
            false_alarm > passed and missed > caught and rule.correction is None
        ):
            return (false_alarm - passed) / (false_alarm - passed + missed - caught)
    return None


def _tabulate_by_feature(pipeline: Pipeline) -> dict[str, list[PointsLine]]:
    """Empty unless the model is a scorecard."""
    found = defaultdict(list)
    with suppress(Invalid):
        for line in tabulate_points(pipeline, USUAL_SCALE):
            found[line.feature].append(line)
    return found


def _draw_effects(pipeline: Pipeline) -> Iterator[Chart]:
    """Towards the positive class or, if there is none, towards each class but the first."""
    positive, classes = pipeline.rule.positive, pipeline.classes
    for k in range(1, len(classes)) if positive is None else [positive]:
        label = as_text(classes[k])
        charts = [coefficients(pipeline, label, MAX_LISTED), *shapes(pipeline, label, MAX_LISTED)]
        for chart in filter(None, charts):
            yield replace(chart, id=f"{chart.id}-{k}", choices=())
