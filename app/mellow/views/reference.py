"""An operation of the OpenAPI document as lines."""

from collections.abc import Iterator

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.text import Line, Span, one_line
from mellow.views.lines import BLANK, json_or_text

_BOUNDS = {"minimum": "at least", "maximum": "at most", "default": "default"}


def needed_key(operation: Json) -> Span:
    """For a caller on this machine."""
    keyed, *keyless = operation["security"]
    return ("–", "muted") if keyless else (", ".join(keyed["key"]) or "any", "literal")


class Reference:
    def __init__(self, document: Json) -> None:
        self._paths, self._schemas = document["paths"], document["components"]["schemas"]

    def operation(self, method: str, path: str) -> Json:
        found: Json = self._paths[path][method.lower()]
        return found

    def lines(self, method: str, path: str, example: Json | None) -> list[Line]:
        operation = self.operation(method, path)
        lines: list[Line] = [
            [(f"{method} {path}", "strong")],
            [(f"{operation['summary']}.", "plain")],
        ]
        parameters = [
            (p["name"], p["schema"], f"in the {p['in']}") for p in operation["parameters"]
        ]
        parts: dict[str, list[Line]] = {
            "Key": [[("  ", "plain"), *_key_line(operation)]],
            "Parameters": list(self._fields(parameters)),
            "Body": list(self._content(operation.get("requestBody", {}), is_sent=True)),
            "Example": [
                [("  ", "plain"), *line]
                for line in (json_or_text(jsontext.dumps(example)) if example else ())
            ],
            "Reply": list(self._content(operation["responses"]["200"], is_sent=False)),
        }
        for title, part in parts.items():
            lines += [BLANK, [(title, "heading")], *part] if part else []
        return lines

    def _content(self, side: Json, *, is_sent: bool) -> Iterator[Line]:
        forms: list[Json] = list(side.get("content", {}).values())
        schema = self._resolved(forms[0].get("schema", {}) if forms else {})
        required = schema.get("required", ()) if is_sent else ()
        fields = schema.get("properties", {}).items()
        yield from self._fields([(n, field, "required" * (n in required)) for n, field in fields])
        if "oneOf" in schema:
            yield [("  Server-sent events, each of one of these types:", "plain")]
            yield [("  " + ", ".join(map(self._event_name, schema["oneOf"])), "key")]
        elif "properties" not in schema and "description" in side:
            yield [(f"  {side['description']}.", "muted")]

    def _fields(self, fields: list[tuple[str, Json, str]]) -> Iterator[Line]:
        """Each is a name, its schema and a note."""
        room = max((len(name) for name, _, _ in fields), default=0)
        for name, schema, note in fields:
            bounds = [
                f"{word} {jsontext.dumps(schema[key])}"
                for key, word in _BOUNDS.items()
                if schema.get(key) not in (None, "")
            ]
            notes: Span = ("  " + ", ".join(filter(None, [note, *bounds])), "muted")
            yield [(f"  {name:<{room}}  ", "key"), (self._type(schema), "literal"), notes]
            if description := schema.get("description"):
                yield [(f"    {one_line(description, 300)}", "muted")]

    def _type(self, schema: Json) -> str:
        if "$ref" in schema:
            fields = self._resolved(schema).get("properties", {})
            return f"{{{one_line(', '.join(fields), 60)}}}" if fields else "object"
        if choices := schema.get("anyOf"):
            return " or ".join(map(self._type, choices))
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            return " | ".join(map(jsontext.dumps, values))
        return (
            f"list of {self._type(schema['items'])}"
            if "items" in schema
            else schema.get("type", "any")
        )

    def _event_name(self, schema: Json) -> str:
        fields = self._resolved(schema)["properties"]
        return self._event_name(fields["event"]) if "event" in fields else fields["type"]["const"]

    def _resolved(self, schema: Json) -> Json:
        found: Json = self._schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
        return found


def _key_line(operation: Json) -> Line:
    keyed, *keyless = operation["security"]
    scope: Span = (", ".join(keyed["key"]), "literal")
    needed: Line = [("One with the scope ", "plain"), scope] if keyed["key"] else [("Any", "plain")]
    if not keyless:
        return [*needed, (".", "plain")]
    if not keyed["key"]:
        return [("None from this machine.", "plain")]
    elsewhere = "From another, or to spend Mellow's own provider key"
    others = elsewhere if keyed["key"] == ["models"] else "From another"
    return [(f"None from this machine. {others}: ", "plain"), scope, (".", "plain")]
