"""The API reference that the dashboard shows, made from the OpenAPI document."""

from collections.abc import Iterator

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.text import Line, Span, one_line
from mellow.views.lines import BLANK, json_or_text

_BOUNDS = {"minimum": "at least", "maximum": "at most", "default": "default"}


def needed_key(operation: Json) -> Span:
    """The scope of the key that a caller on this machine needs, as a table cell."""
    scopes, is_optional = _security(operation)
    if is_optional:
        return "–", "muted"
    return ", ".join(scopes) or "any", "literal"


class Reference:
    """Describes the operations of an OpenAPI document."""

    def __init__(self, document: Json) -> None:
        self._paths = document["paths"]
        self._schemas = document["components"]["schemas"]

    def operation(self, method: str, path: str) -> Json:
        found: Json = self._paths[path][method.lower()]
        return found

    def lines(self, method: str, path: str, example: Json | None) -> list[Line]:
        """The page of one operation: its key, parameters, body, example and reply."""
        operation = self.operation(method, path)
        lines: list[Line] = [
            [(f"{method} {path}", "strong")],
            [(f"{operation['summary']}.", "plain")],
        ]
        parameters = [
            (parameter["name"], parameter["schema"], f"in the {parameter['in']}")
            for parameter in operation["parameters"]
        ]
        example_lines = json_or_text(jsontext.dumps(example)) if example else ()
        sections: dict[str, list[Line]] = {
            "Key": [[("  ", "plain"), *_key_line(operation)]],
            "Parameters": list(self._fields(parameters)),
            "Body": list(self._content(operation.get("requestBody", {}), is_request=True)),
            "Example": [[("  ", "plain"), *line] for line in example_lines],
            "Reply": list(self._content(operation["responses"]["200"], is_request=False)),
        }
        for title, section in sections.items():
            if section:
                lines += [BLANK, [(title, "heading")], *section]
        return lines

    def _content(self, body: Json, *, is_request: bool) -> Iterator[Line]:
        """Describes a request body or a response."""
        media_type: Json = next(iter(body.get("content", {}).values()), {})
        schema = self._resolved(media_type.get("schema", {}))
        fields = []
        for name, field in schema.get("properties", {}).items():
            is_required = is_request and name in schema.get("required", ())
            fields.append((name, field, "required" if is_required else ""))
        yield from self._fields(fields)
        if "oneOf" in schema:
            yield [("  Server-sent events, each of one of these types:", "plain")]
            yield [("  " + ", ".join(map(self._event_name, schema["oneOf"])), "key")]
        elif "properties" not in schema and "description" in body:
            yield [(f"  {body['description']}.", "muted")]

    def _fields(self, fields: list[tuple[str, Json, str]]) -> Iterator[Line]:
        """Lists fields, each given as its name, its schema and a note."""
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
        """A schema's type in a few words."""
        if "$ref" in schema:
            fields = self._resolved(schema).get("properties", {})
            if not fields:
                return "object"
            return "{" + one_line(", ".join(fields), 60) + "}"
        if schema.get("anyOf"):
            return " or ".join(map(self._type, schema["anyOf"]))
        if "const" in schema:
            return jsontext.dumps(schema["const"])
        if schema.get("enum"):
            return " | ".join(map(jsontext.dumps, schema["enum"]))
        if "items" in schema:
            return f"list of {self._type(schema['items'])}"
        return str(schema.get("type", "any"))

    def _event_name(self, schema: Json) -> str:
        fields = self._resolved(schema)["properties"]
        if "event" in fields:
            return self._event_name(fields["event"])
        return str(fields["type"]["const"])

    def _resolved(self, schema: Json) -> Json:
        """The schema that a `$ref` points to, or else the schema itself."""
        found: Json = self._schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
        return found


def _security(operation: Json) -> tuple[list[str], bool]:
    """The scopes that a key needs, and whether a caller on this machine may do without one."""
    with_key, *without_key = operation["security"]
    return with_key["key"], bool(without_key)


def _key_line(operation: Json) -> Line:
    scopes, is_optional = _security(operation)
    if not scopes and is_optional:
        return [("None from this machine.", "plain")]
    if not scopes:
        return [("Any.", "plain")]
    if not is_optional:
        lead = "One with the scope "
    elif scopes == ["models"]:
        lead = "None from this machine. From another, or to spend Mellow's own provider key: "
    else:
        lead = "None from this machine. From another: "
    return [(lead, "plain"), (", ".join(scopes), "literal"), (".", "plain")]
