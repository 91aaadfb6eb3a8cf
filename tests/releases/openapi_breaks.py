"""The changes to an OpenAPI document that would break a client written against the older one."""

from copy import deepcopy
from dataclasses import dataclass

UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems")


@dataclass
class Documents:
    old: dict
    new: dict

    def breaks(self):
        gone = self.old["components"]["schemas"].keys() - self.new["components"]["schemas"].keys()
        yield from (f"the schema {name} is gone" for name in sorted(gone))
        for path, operations in self.old["paths"].items():
            for method, old in operations.items():
                new = self.new["paths"].get(path, {}).get(method)
                if new and new["operationId"] == "get_result":
                    new = self._for_released_jobs(new)
                faults = self._of_operation(old, new) if new else ["is gone"]
                yield from (f"{method} {path} {fault}" for fault in faults)

    def stored_breaks(self):
        """The same for two results of `stored_formats`: what was stored must still be accepted."""
        for name, old in self.old["documents"].items():
            new = self.new["documents"].get(name)
            faults = self._of_schema(old, new, sent=True) if new else ["is gone"]
            yield from (f"{name}: {fault}" for fault in faults)

    def _for_released_jobs(self, get_result):
        """`get_result` without the answers that only a new route, or a new media type, gives.

        A client of the release cannot start such a job. An answer that a released route gives
        too stays, and so does one that no route explains.
        """
        released = {key for operation in _submitters(self.old) for key, _ in _answers(operation)}
        before, added = [], []
        for operation in _submitters(self.new):
            for key, answer in _answers(operation):
                (before if key in released else added).append(answer)
        get_result = deepcopy(get_result)
        for _, answer in _answers(get_result):
            if "anyOf" in answer:
                answer["anyOf"] = [
                    one for one in answer["anyOf"] if one in before or one not in added
                ]
        return get_result

    def _of_operation(self, old, new):
        if old["operationId"] != new["operationId"]:
            yield "has another operation id"
        yield from self._of_schema(_parameters(old), _parameters(new), sent=True)
        bodies = [("body", old.get("requestBody", {}), new.get("requestBody", {}))]
        bodies += [
            (code, was, new["responses"].get(code, {})) for code, was in old["responses"].items()
        ]
        for place, was, now in bodies:
            for kind, content in was.get("content", {}).items():
                after = now.get("content", {}).get(kind)
                faults = (
                    self._of_schema(content["schema"], after["schema"], place == "body")
                    if after
                    else ["is gone"]
                )
                yield from (f"{place} {fault}" for fault in faults)

    def _of_schema(self, old, new, sent):
        """Each form that was sent must still be taken; each answer must have a known form."""
        olds, news = _forms(old, self.old), _forms(new, self.new)
        if sent:
            tries = [[list(self._of_form(was, now, sent)) for now in news] for was in olds]
        else:
            tries = [[list(self._of_form(was, now, sent)) for was in olds] for now in news]
        return [fault for attempts in tries for fault in min(attempts, key=_badness)]

    def _of_form(self, old, new, sent):
        if old.get("type") != new.get("type"):
            yield "changed type"
            return
        narrow, wide = (old, new) if sent else (new, old)
        yield from (
            f"{name} changed in being required"
            for name in set(wide.get("required", ())) - set(narrow.get("required", ()))
        )
        for name, schema in old.get("properties", {}).items():
            after = new.get("properties", {}).get(name)
            faults = ["is gone"] if after is None else self._of_schema(schema, after, sent)
            yield from (f"{name} {fault}" for fault in faults)
        for key in "items", "additionalProperties":
            if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
                yield from self._of_schema(old[key], new[key], sent)
        if sent:
            yield from _narrowings(old, new)


def _submitters(document):
    return [
        operation
        for operations in document["paths"].values()
        for operation in operations.values()
        if "202" in operation["responses"] and operation["operationId"] != "get_result"
    ]


def _answers(operation):
    """Each schema, after its operation and media type."""
    return [
        ((operation["operationId"], status, media_type), body["schema"])
        for status, response in operation["responses"].items()
        for media_type, body in response.get("content", {}).items()
    ]


def _badness(faults):
    return faults == ["changed type"], len(faults)


def _narrowings(old, new):
    if "enum" in new and not set(old.get("enum", [old.get("const")])) <= set(new["enum"]):
        yield "lost a value"
    yield from (
        f"has a tighter {k}" for k in UPPER if k in new and new[k] < old.get(k, float("inf"))
    )
    yield from (
        f"has a tighter {k}" for k in LOWER if k in new and new[k] > old.get(k, -float("inf"))
    )
    yield from (
        f"has another {k}" for k in ("pattern", "const") if k in new and new[k] != old.get(k)
    )


def _parameters(operation):
    listed = operation.get("parameters", [])
    properties = {parameter["name"]: parameter["schema"] for parameter in listed}
    return {"properties": properties, "required": [p["name"] for p in listed if p.get("required")]}


def _forms(schema, document):
    if "$ref" in schema:
        return _forms(
            document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document
        )
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [form for choice in choices for form in _forms(choice, document)]
    return [schema]
