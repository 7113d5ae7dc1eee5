"""Turns an OpenAPI operation's parameters and body into the arguments of one tool."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from mellow.base import jsontext
from mellow.base.errors import UsageError, suggestion
from mellow.base.forms import FORM, MULTIPART
from mellow.base.jsontext import Json
from mellow.dialects.tool_schemas import HOLD_SCHEMAS, NAME_SCHEMAS, rewrite_bounds
from mellow.runtime.tools.definitions import unused_name
from mellow.runtime.tools.encoding import Place, is_form, is_json
from mellow.runtime.tools.entries import valid_name
from mellow.runtime.tools.http_tools import FILE_NAME
from mellow.runtime.tools.openapi.document import Document

# These are of no use to a model.
_DROPPED_KEYWORDS = {"title", "xml", "externalDocs", "discriminator", "nullable", "writeOnly"}
MAX_SCHEMAS = 100_000

# OpenAPI says to ignore the first three. The others decide where a request goes and where it ends.
_NEVER_ARGUMENTS = re.compile(
    r"accept|content-type|authorization|host|forwarded|x-forwarded-.*|x-(?:http-)?method-override"
    r"|content-length|transfer-encoding|connection|upgrade|proxy-.*|.*[^\w.-].*"
)
_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form"}
_COMPOSITION_KEYWORDS = ("allOf", "anyOf", "oneOf", "additionalProperties", "patternProperties")
_FILE_TEXT = {"type": "string", "description": "The text to send as a file"}


class Signature:
    """Collects the arguments of one operation, and where in the request each goes."""

    def __init__(
        self, document: Document, schema_counter: Iterator[int], *, may_pick_files: bool
    ) -> None:
        self.places: dict[str, Place] = {}
        self.media_type: str | None = None
        self.encodings: dict[str, Place] = {}
        self._document = document
        self._may_pick_files = may_pick_files
        self._schemas = _SchemaConverter(document, schema_counter)
        self._properties: Json = {}
        self._required: list[str] = []

    def schema(self) -> Json:
        """The JSON Schema of the tool's arguments."""
        schema = {"type": "object", "properties": self._properties, "required": self._required}
        definitions = self._schemas.definitions()
        if definitions:
            schema["$defs"] = definitions
        return schema

    def argument_for(self, placeholder: str) -> str:
        """The argument that fills a placeholder in the path.

        It is added if it is missing, since documents often leave a path parameter undeclared.
        """
        for argument, place in self.places.items():
            if place.within == "path" and place.name == placeholder:
                return argument
        return self._add(Place("path", placeholder), {"type": "string"}, is_required=True)

    def add_parameter(self, parameter: Json, already_set: Collection[tuple[str, str]]) -> None:
        """Adds a parameter as an argument, unless the model must not set it."""
        location: Any = str(parameter.get("in")).strip().lower()
        name = str(parameter.get("name"))
        is_forbidden = location == "header" and _NEVER_ARGUMENTS.fullmatch(name.lower())
        if location not in _STYLES:
            raise UsageError(
                f'has a parameter {name} in "{location}". {suggestion(location, _STYLES)}'
            )
        if is_forbidden or (location, name.lower()) in already_set:
            return
        style = str(parameter.get("style", _STYLES[location]))
        schema = parameter.get("schema")
        for media_type, content in jsontext.mapping(parameter.get("content")).items():
            if is_json(media_type):
                style = "json"
            schema = jsontext.mapping(content).get("schema")
        explode = bool(parameter.get("explode", style in ("form", "deepObject")))
        resolved = self._document.resolved(schema)
        if description := jsontext.string(parameter.get("description")):
            resolved["description"] = description
        is_required = location == "path" or parameter.get("required") is True
        self._add(Place(location, name, style, explode), resolved, is_required)

    def add_body(self, body: Json) -> None:
        """Adds the request body: an argument for each field if it can, or else one for it all."""
        content_by_type = jsontext.mapping(body.get("content"))
        contents = {
            kind.partition(";")[0].strip().lower(): c for kind, c in content_by_type.items()
        }
        if not contents:
            return
        # JSON is preferred, then a form, then multipart.
        kind = min(contents, key=lambda kind: (not is_json(kind), kind != FORM, kind != MULTIPART))
        content = jsontext.mapping(contents[kind])
        schema = self._schemas.writable(self._document.resolved(content.get("schema")))
        if "*" in kind and not is_json(kind):
            kind = "application/octet-stream" if self._is_file(schema) else "application/json"
        kind = kind.replace("*+", "")
        self.media_type = kind
        is_required = body.get("required") is True
        for name, encoding in jsontext.mapping(content.get("encoding")).items():
            self.encodings[name] = _field_place(name, jsontext.mapping(encoding))
        # As arguments, an optional body's required fields would make the body required too.
        can_split_json = is_json(kind) and (is_required or not schema.get("required"))
        if _is_plain_object(schema) and (is_form(kind) or can_split_json):
            self._add_fields(schema)
        elif is_json(kind) or is_form(kind):
            self._add(Place("body", "body"), schema, is_required)
        else:
            place = Place("body", "body", is_file=self._is_file(schema) or not schema)
            self._add(place, {"type": "string", "description": f"As {kind}"}, is_required)

    def _add_fields(self, body: Json) -> None:
        for name, given in body["properties"].items():
            schema = self._document.resolved(given)
            place = self.encodings.get(name) or _field_place(name, {})
            place = place._replace(is_file=self.media_type == MULTIPART and self._is_file(schema))
            self._add(place, schema, name in body.get("required", ()))

    def _add(self, place: Place, schema: Json, is_required: bool) -> str:
        """Adds an argument under a valid, unused name, and returns that name."""
        name = place.name
        if not re.fullmatch(r"[\w-]+", name, re.ASCII):
            name = valid_name(name)
        if name in self.places:
            name = f"{place.within}_{name}"
        name = unused_name(name, self.places)
        if place.is_file:
            file_schema = FILE_NAME if self._may_pick_files else _FILE_TEXT
            if any(option.get("type") == "array" for option in self._alternatives(schema)):
                schema = {"type": "array", "items": file_schema}
            else:
                schema = file_schema
        self.places[name] = place
        self._properties[name] = self._schemas.convert(schema)
        if is_required:
            self._required.append(name)
        return name

    def _alternatives(self, schema: Json) -> list[Json]:
        return [schema, *map(self._document.resolved, jsontext.sequence(schema.get("anyOf")))]

    def _is_file(self, schema: Json) -> bool:
        items = (self._document.resolved(s.get("items", s)) for s in self._alternatives(schema))
        return any(one.get("format") == "binary" or "contentMediaType" in one for one in items)


class _SchemaConverter:
    """Converts the schemas of one operation to JSON Schema.

    Each schema that is referred to is written once, under `$defs`, so cycles do no harm.
    """

    def __init__(self, document: Document, schema_counter: Iterator[int]) -> None:
        """All operations share `schema_counter`: a small document can use a part many times."""
        self._document = document
        self._schema_counter = schema_counter
        self._taken: set[str] = set()
        self._names: dict[str, str] = {}
        self._pending: list[str] = []

    def convert(self, schema: Any) -> Any:
        if next(self._schema_counter) > MAX_SCHEMAS:
            raise UsageError(f'comes to over {MAX_SCHEMAS:,} schemas. Choose with only = ["…"].')
        if isinstance(schema, list):
            return list(map(self.convert, schema))
        if not isinstance(schema, dict):
            return schema
        result: Json = {}
        for key, value in self.writable(schema).items():
            if key == "$ref":
                result[key] = f"#/$defs/{self._name_of(str(value))}"
            elif key in HOLD_SCHEMAS:
                result[key] = self.convert(value)
            elif key in NAME_SCHEMAS:
                result[key] = {n: self.convert(s) for n, s in jsontext.mapping(value).items()}
            elif key not in _DROPPED_KEYWORDS and not key.startswith(("x-", "$")):
                result[key] = value
        rewrite_bounds(result)
        if schema.get("nullable") is True:
            return _or_null(result)
        return result

    def writable(self, schema: Json) -> Json:
        """The schema without its read-only properties, which only a response has."""
        properties = jsontext.mapping(schema.get("properties"))
        read_only = [n for n, s in properties.items() if self._document.resolved(s).get("readOnly")]
        result = dict(schema)
        if read_only:
            result["properties"] = {n: s for n, s in properties.items() if n not in read_only}
        if "required" in schema:  # Some documents write `required: true` on a property.
            result["required"] = [
                n for n in jsontext.sequence(schema["required"]) if n not in read_only
            ]
        return result

    def definitions(self) -> Json:
        """The `$defs` that the converted schemas refer to."""
        found = {}
        while self._pending:
            reference = self._pending.pop()
            found[self._names[reference]] = self.convert(self._document.target(reference))
        return found

    def _name_of(self, reference: str) -> str:
        if reference not in self._names:
            name = valid_name(reference.rpartition("/")[2])
            self._names[reference] = unused_name(name, self._taken)
            self._taken.add(self._names[reference])
            self._pending.append(reference)
        return self._names[reference]


def _or_null(schema: Json) -> Json:
    nullable: Json = {"anyOf": [schema, {"type": "null"}]}
    if "description" in schema:
        nullable["description"] = schema.pop("description")
    return nullable


def _field_place(name: str, encoding: Json) -> Place:
    style = str(encoding.get("style", "form"))
    if "style" not in encoding and is_json(jsontext.string(encoding.get("contentType"))):
        style = "json"
    explode = bool(encoding.get("explode", style in ("form", "deepObject")))
    return Place("field", name, style, explode)


def _is_plain_object(schema: Json) -> bool:
    """Whether the schema is an object that is described by its `properties` alone."""
    has_more = any(schema.get(key) not in (None, False) for key in _COMPOSITION_KEYWORDS)
    return bool(jsontext.mapping(schema.get("properties"))) and not has_more
