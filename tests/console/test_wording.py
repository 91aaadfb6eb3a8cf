import ast
import re
from pathlib import Path

import pytest

from app.console.wording import REWORDINGS, prose

APP = Path(__file__).parents[2] / "app"


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("The form has no file. With curl, use -F file=@PATH.", "The form has no file."),
        (
            'The log is off: PUT {"log": true} to /models/a/monitoring.',
            "The log is off: turn it on under Monitor.",
        ),
        ("Name <b> in `exclude` or `x`.", "Name &lt;b&gt; in <q>Leave out</q> or <code>x</code>."),
    ],
)
def test_a_message_names_the_consoles_controls(message, shown):
    assert prose(message) == shown


def test_each_rewording_has_a_message_to_apply_to():
    """A message that is rewritten would otherwise bring the API's words back unnoticed."""
    sources = (path for path in APP.rglob("*.py") if "console" not in path.relative_to(APP).parts)
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_bytes())))
    texts = "\n".join(
        "".join(part.value if isinstance(part, ast.Constant) else "x" for part in parts)
        for node in nodes
        if isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)
        for parts in [getattr(node, "values", [node])]
    )
    assert [pattern for pattern in REWORDINGS if not re.search(pattern, texts)] == []
