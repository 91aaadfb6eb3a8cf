"""The API's messages in the console's words. `static/dom.js` applies the same two tables."""

import re

from markupsafe import Markup

LABELS = {
    "accept_data": "The world did change",
    "append": "Add them to its rows",
    "as_of": "As of",
    "bins": "Bins",
    "calibration": "Calibration",
    "changeable": "Features that may change",
    "costs": "Costs",
    "data.datasets": "Stored datasets",
    "date_format": "Date format",
    "decimal": "Decimal mark",
    "decision": "Decide by",
    "default_outcome": "A label that never comes means",
    "delimiter": "Delimiter",
    "encoding": "Encoding",
    "exclude": "Leave out",
    "group_by": "Group by",
    "header_row": "Header line",
    "id_column": "Id column",
    "keep": "Columns to copy",
    "label_map": "Other spellings of a label",
    "like": "Settings of version",
    "missing_values": "Cells with no value",
    "order_by": "Order by",
    "outcome_delay_days": "Labels are due after (days)",
    "positive_class": "Positive class",
    "protected": "Protected",
    "quote": "Quote mark",
    "reasons": "Reasons for each row",
    "retention_days": "Keep rows for (days)",
    "sampling": "Weights and sampling",
    "sheet": "Sheet",
    "special_values": "Special codes",
    "time_column": "Time column",
    "top": "Only the top rows",
    "top_by": "Times the amount in",
    "top_class": "Ranked by class",
    "types": "Read as",
    "window_days": "Window days",
}
"""By the name of a request's field, the label of the control that sets it."""

API_HINTS = (
    r" \(with curl, [^)]*\)| With curl, .*| See /docs\.|[.;] GET /\w+ lists \w+(?=\.)"
    r'|, such as \{".*\}(?=\.)'
)
"""The parts of a message that help only someone who writes requests."""


def prose(message: str) -> Markup:
    """What a message puts in backticks becomes its control's label, or else code."""
    plain = re.sub(API_HINTS, "", message)
    if len(parts := plain.split("`")) % 2 == 0:
        return Markup.escape(plain)
    return Markup().join(_name(part) if n % 2 else part for n, part in enumerate(parts))


def _name(field: str) -> Markup:
    if field in LABELS:
        return Markup("<q>{}</q>").format(LABELS[field])
    return Markup("<code>{}</code>").format(field)
