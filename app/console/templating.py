"""The templates, and what they may call."""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from app.console import wording
from app.console.charts.svg import colour
from app.roles import Role

FILTERS = (
    *(wording.cell, wording.counted, wording.figure, wording.method, wording.metric),
    *(wording.moment, wording.percent, wording.prose, wording.settings, colour),
)

TEMPLATES = Environment(
    loader=PackageLoader("app.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {write.__name__: write for write in FILTERS}
TEMPLATES.globals |= {"METRICS": wording.METRICS, "Role": Role, "enumerate": enumerate}
TEMPLATES.globals["release"] = version("classifyd")
