"""The templates, and what they may call."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from app.config.roles import Role
from app.console import formatting
from app.console.abbreviation import abbreviate
from app.console.charts.svg import COLOURS, colour
from app.console.features import in_use
from app.console.read_options import READ_OPTIONS, as_typed, read_options
from app.core.values import as_text
from app.evaluation.verdict import describe

FILTERS = (
    *(as_typed, read_options),
    *(abbreviate, as_text, describe, in_use, formatting.setting),
    *(formatting.cell, formatting.counted, formatting.figure, formatting.method, formatting.metric),
    *(formatting.moment, formatting.percent, formatting.prose, formatting.settings, colour),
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
TEMPLATES.globals |= {"COLOURS": COLOURS, "READ_OPTIONS": READ_OPTIONS}
