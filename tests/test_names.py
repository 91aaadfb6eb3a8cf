"""Rules for the names and the layout of `app/` that no linter checks."""

import ast
from collections import defaultdict
from pathlib import Path

APP = Path(__file__).parents[1] / "app"


def test_no_two_public_classes_share_a_name():
    modules = defaultdict(list)
    for path in APP.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                modules[node.name].append(str(path.relative_to(APP)))
    assert modules["Settings"] == ["settings.py"]
    assert {name: paths for name, paths in modules.items() if len(paths) > 1} == {}
