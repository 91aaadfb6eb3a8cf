"""The columns by which a scored row can be joined to its source."""

from collections.abc import Sequence

from app.core.notices import Notice
from app.core.values import listed
from app.pipeline.schema import Schema
from app.training.data.columns import is_named_as_key, is_named_as_person


def find_ids(schema: Schema, present: Sequence[str], given: str | None = None) -> list[str]:
    """The `given` id and those that training found or, without any, the columns named as ids.

    Training may have been told to leave the id out, or its rows may have had none.
    """
    spelled = {name.casefold() for name in present}
    identifiers = [f.name for f in schema.features if f.unused_because == "identifier"]
    known = filter(None, [schema.id_column, given, *identifiers])
    if found := {name.casefold(): name for name in known if name.casefold() in spelled}:
        return list(found.values())
    unread = _list_unread(schema, present)
    # Of the features, `customer_id` may say who a row is about, but not `store_id`.
    people = [x for x in present if is_named_as_person(x) and (x in unread or is_named_as_key(x))]
    return [x for x in present if x in people or (x in unread and is_named_as_key(x))]


def lost_id_notices(schema: Schema, present: Sequence[str], given: str | None) -> list[Notice]:
    """A warning if no id is found, though the table has columns that might be one."""
    unread = [] if find_ids(schema, present, given) else _list_unread(schema, present)
    message = (
        f"The result has no id, and leaves out {listed(unread)}. If the id is among those or the "
        "features, name it in `keep`."
    )
    return [Notice(code="no_id_column", message=message)] if unread else []


def _list_unread(schema: Schema, present: Sequence[str]) -> list[str]:
    read = [schema.target, schema.time_column, *(f.name for f in schema.features if f.used)]
    known = {name.casefold() for name in read if name is not None}
    return [name for name in present if name.casefold() not in known]
