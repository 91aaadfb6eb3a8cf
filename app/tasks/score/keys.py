"""The columns that say which row a score is about. Servers import this, so it has no PyArrow."""

from collections.abc import Sequence

from app.core.errors import Invalid
from app.core.values import listed, quoted
from app.pipeline.schema import Schema
from app.tasks.specs import FileScoring

TIME = "time"
"""The name of a result's column of times, if neither the rows nor the model have one."""


def find_key(form: FileScoring, schema: Schema, present: Sequence[str]) -> list[str]:
    """The columns by which written scores replace earlier ones, under the rows' own names.

    If the rows have no time and the form gives one, the key has a column that is not `present`.
    """
    assert form.output is not None
    known = {name.casefold(): name for name in present} | {name: name for name in present}

    def find(name: str) -> str | None:
        return known.get(name) or known.get(name.casefold())

    time = form.time_column or schema.time_column or (TIME if form.time else None)
    if form.time and time and not find(time):
        known[time] = time
    identifiers = [f.name for f in schema.features if f.unused_because == "identifier"]
    row_id = form.id_column or schema.id_column or next(filter(find, identifiers), None)
    if not (form.output.key or row_id):
        detail = (
            "Written scores need an id, so that writing them again replaces them. Name the rows' "
            "`id_column`."
        )
        raise Invalid.at(["id_column"], "missing_column", detail)
    wanted = form.output.key or list(filter(None, [row_id, time]))
    for name in wanted:
        if not find(name):
            field = "time" if name == time else "output.key"
            detail = (
                f"Written scores replace earlier ones by {listed(wanted)}, and the rows have no "
                f"column {quoted(name)}. Add it, or give `{field}`."
            )
            raise Invalid.at(["output", "key"], "missing_column", detail)
    return list(dict.fromkeys(filter(None, map(find, wanted))))
