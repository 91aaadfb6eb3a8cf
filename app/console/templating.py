"""The templates, and what they may call."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from app.config.roles import Role
from app.console import formatting, wording
from app.console.charts.svg import COLOURS, colour
from app.console.features import changeable, in_use, known_ids, possible_ids
from app.console.read_options import READ_EXAMPLES, as_typed, read_options
from app.core.values import as_text
from app.evaluation.lead_metric import LOPSIDED, lead_metric
from app.evaluation.verdict import describe
from app.pipeline.cells import USUAL_MISSING

FILTERS = (
    *(as_typed, read_options, formatting.in_a_sentence, lead_metric),
    *(as_text, describe, in_use, formatting.setting),
    *(changeable, known_ids, possible_ids, formatting.decision),
    *(formatting.cell, formatting.counted, formatting.figure, formatting.method, formatting.metric),
    *(formatting.moment, formatting.percent, wording.prose, formatting.settings, colour),
)

TEMPLATES = Environment(
    loader=PackageLoader("app.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {write.__name__: write for write in FILTERS}
TEMPLATES.globals |= {"METRICS": formatting.METRICS, "Role": Role, "enumerate": enumerate}
TEMPLATES.globals |= {"COLOURS": COLOURS, "LOPSIDED": LOPSIDED}
TEMPLATES.globals |= {"READ_EXAMPLES": READ_EXAMPLES, "USUAL_MISSING": USUAL_MISSING}
TEMPLATES.globals |= {"LABELS": wording.LABELS, "REWORDINGS": wording.REWORDINGS}
