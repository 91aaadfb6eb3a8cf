"""The templates, and what they may call."""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from app.console import formatting
from app.console.charts.svg import colour
from app.evaluation.verdict import describe
from app.roles import Role

FILTERS = (
    describe,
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
TEMPLATES.globals["release"] = version("classifyd")
