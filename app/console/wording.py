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
    "decision": "Decision",
    "default_outcome": "A label that never comes means",
    "delimiter": "Delimiter",
    "encoding": "Encoding",
    "exclude": "Leave out",
    "features": "New features",
    "group_by": "Group by",
    "header_row": "Header line",
    "id_column": "Id column",
    "keep": "Columns to copy",
    "label_map": "Other spellings of a label",
    "like": "Settings of version",
    "missing_values": "Cells with no value",
    "monotone": "As it rises",
    "order_by": "Order by",
    "outcome_delay_days": "Labels are due after (days)",
    "positive_class": "Positive class",
    "protected": "Protected",
    "quote": "Quote mark",
    "reasons": "Reasons for each row",
    "retention_days": "Keep rows for (days)",
    "sampling": "Share sampled",
    "sheet": "Sheet",
    "special_values": "Special codes",
    "time": "Date of the rows",
    "time_column": "Time column",
    "top": "Only the top rows",
    "top_by": "Times the amount in",
    "top_class": "Ranked by class",
    "types": "Read as",
    "weights": "Row weights",
    "window_days": "Window days",
}
"""By the name of a request's field, the label of the control that sets it."""

REWORDINGS = {
    r" \(with curl, [^)]*\)| With curl, .*| See /docs\.|[.;] GET /\w+ lists \w+(?=\.)": "",
    r', such as \{".*\}(?=\.)| with DELETE /jobs/\{id\}': "",
    r'PUT \{"log": true\} to \S+(?=\.)': "turn it on under Monitor",
    r"PUT \S+/schedule sets one": "Set one under Schedule",
    r"POST them to `outcomes` first": "Add outcomes under Monitor first",
    r'select `"log": \{[^`]*`': "see Monitor",
    r"Use `evaluate`": "Evaluate it under Versions",
    r"Send some to `compare`": "Compare the two under Versions",
    r"A column named in `types` is used anyway": "To use it, choose “no id” under `types`",
    r"`features` with the others": "`features` when you retrain",
    r"the alias `production` is not set": "no version is promoted",
    r"Point `production` at a better one, or train with `promote`": "Promote a better one",
    r"point `production` at it": "promote it",
    r"Point the alias `production` at one, .*": "Promote one under Versions.",
    r"set `match` to `latest` to label the newest": "tick the box that gives it to the newest",
    r"`metrics` may flatter it": "the figures may flatter it",
    r" ?`metrics_without_training_rows` leaves them out\.": "",
    r"the version's own `metrics`": "the version's report",
    r"as `times` or in the file's": "in the file's",
    r"as `time` or `times`": "under Ids and times",
    r"(The body: )?give at least one of `outcomes`.*": "Choose the rows for at least one step.",
    r"If the world did change, send it again with": "If it is right, send it again and tick",
}
"""By pattern, what replaces a part of a message that helps only someone who writes requests."""


def prose(message: str) -> Markup:
    """What a message puts in backticks becomes its control's label, or else code."""
    for pattern, words in REWORDINGS.items():
        message = re.sub(pattern, words, message)
    if len(parts := message.split("`")) % 2 == 0:
        return Markup.escape(message)
    return Markup().join(_name(part) if n % 2 else part for n, part in enumerate(parts))


def _name(field: str) -> Markup:
    if field in LABELS:
        return Markup("<q>{}</q>").format(LABELS[field])
    return Markup("<code>{}</code>").format(field)
