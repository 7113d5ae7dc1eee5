"""An operation's parameters and body, as the arguments of one tool."""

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

_OF_NO_USE_TO_A_MODEL = {"title", "xml", "externalDocs", "discriminator", "nullable", "writeOnly"}
MOST_SCHEMAS = 100_000

# OpenAPI says to ignore the first three. The others decide where a request goes and where it ends.
_NEVER_ARGUMENTS = re.compile(
    r"accept|content-type|authorization|host|forwarded|x-forwarded-.*|x-(?:http-)?method-override"
    r"|content-length|transfer-encoding|connection|upgrade|proxy-.*|.*[^\w.-].*"
)
_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form"}
_MORE_THAN_FIELDS = ("allOf", "anyOf", "oneOf", "additionalProperties", "patternProperties")
_FILE_TEXT = {"type": "string", "description": "The text to send as a file"}


class Schemas:
    """Those of one operation. Each that is referred to is written once, so cycles do no harm."""

    def __init__(self, document: Document, tally: Iterator[int]) -> None:
        """`tally` counts for all operations: a small document can refer to one part many times."""
        self._document, self._tally = document, tally
        self._taken: set[str] = set()
        self._names: dict[str, str] = {}
        self._waiting: list[str] = []

    def converted(self, schema: Any) -> Any:
        if next(self._tally) > MOST_SCHEMAS:
            raise UsageError(f'comes to over {MOST_SCHEMAS:,} schemas. Choose with only = ["…"].')
        if isinstance(schema, list):
            return list(map(self.converted, schema))
        if not isinstance(schema, dict):
            return schema
        result: Json = {}
        for key, value in self.writable(schema).items():
            if key == "$ref":
                result[key] = f"#/$defs/{self._name_of(str(value))}"
            elif key in HOLD_SCHEMAS:
                result[key] = self.converted(value)
            elif key in NAME_SCHEMAS:
                result[key] = {n: self.converted(s) for n, s in jsontext.mapping(value).items()}
            elif key not in _OF_NO_USE_TO_A_MODEL and not key.startswith(("x-", "$")):
                result[key] = value
        rewrite_bounds(result)
        return _or_null(result) if schema.get("nullable") is True else result

    def writable(self, schema: Json) -> Json:
        """Without the properties that only a response has."""
        properties = jsontext.mapping(schema.get("properties"))
        unsent = [n for n, s in properties.items() if self._document.resolved(s).get("readOnly")]
        result = dict(schema)
        if unsent:
            result["properties"] = {n: s for n, s in properties.items() if n not in unsent}
        if "required" in schema:  # Some documents write `required: true` on a property.
            result["required"] = [
                n for n in jsontext.sequence(schema["required"]) if n not in unsent
            ]
        return result

    def definitions(self) -> Json:
        """All that the converted schemas refer to."""
        found = {}
        while self._waiting:
            reference = self._waiting.pop()
            found[self._names[reference]] = self.converted(self._document.target(reference))
        return found

    def _name_of(self, reference: str) -> str:
        if reference not in self._names:
            name = valid_name(reference.rpartition("/")[2])
            self._names[reference] = unused_name(name, self._taken)
            self._taken.add(self._names[reference])
            self._waiting.append(reference)
        return self._names[reference]


def _or_null(schema: Json) -> Json:
    notes = {"description": schema.pop("description")} if "description" in schema else {}
    return {"anyOf": [schema, {"type": "null"}], **notes}


class Signature:
    def __init__(self, document: Document, tally: Iterator[int], *, may_pick_files: bool) -> None:
        self.places: dict[str, Place] = {}
        self.media_type: str | None = None
        self.encodings: dict[str, Place] = {}
        self._document, self._may_pick_files = document, may_pick_files
        self._schemas = Schemas(document, tally)
        self._properties: Json = {}
        self._required: list[str] = []

    def schema(self) -> Json:
        schema = {"type": "object", "properties": self._properties, "required": self._required}
        definitions = self._schemas.definitions()
        return schema | {"$defs": definitions} if definitions else schema

    def argument_for(self, placeholder: str) -> str:
        """Documents often leave a path's parameter undeclared."""
        for argument, place in self.places.items():
            if place[:2] == ("path", placeholder):
                return argument
        return self._add(Place("path", placeholder), {"type": "string"}, is_required=True)

    def add_parameter(self, parameter: Json, already_set: Collection[tuple[str, str]]) -> None:
        within: Any = str(parameter.get("in")).strip().lower()
        name = str(parameter.get("name"))
        is_forbidden = within == "header" and _NEVER_ARGUMENTS.fullmatch(name.lower())
        if within not in _STYLES:
            raise UsageError(f'has a parameter {name} in "{within}". {suggestion(within, _STYLES)}')
        if is_forbidden or (within, name.lower()) in already_set:
            return
        style, schema = str(parameter.get("style", _STYLES[within])), parameter.get("schema")
        for media_type, content in jsontext.mapping(parameter.get("content")).items():
            style = "json" if is_json(media_type) else style
            schema = jsontext.mapping(content).get("schema")
        explode = bool(parameter.get("explode", style in ("form", "deepObject")))
        described = self._document.resolved(schema)
        if description := jsontext.string(parameter.get("description")):
            described["description"] = description
        is_required = within == "path" or parameter.get("required") is True
        self._add(Place(within, name, style, explode), described, is_required)

    def add_body(self, body: Json) -> None:
        offered = jsontext.mapping(body.get("content"))
        contents = {kind.partition(";")[0].strip().lower(): c for kind, c in offered.items()}
        if not contents:
            return
        kind = min(contents, key=lambda kind: (not is_json(kind), kind != FORM, kind != MULTIPART))
        content = jsontext.mapping(contents[kind])
        schema = self._schemas.writable(self._document.resolved(content.get("schema")))
        if "*" in kind and not is_json(kind):
            kind = "application/octet-stream" if self._is_file(schema) else "application/json"
        self.media_type = kind = kind.replace("*+", "")
        is_required = body.get("required") is True
        for name, encoding in jsontext.mapping(content.get("encoding")).items():
            self.encodings[name] = _field_place(name, jsontext.mapping(encoding))
        if _is_just_fields(schema) and (
            is_form(kind) or (is_json(kind) and (is_required or not schema.get("required")))
        ):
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
        name = place.name if re.fullmatch(r"[\w-]+", place.name, re.A) else valid_name(place.name)
        name = unused_name(f"{place.within}_{name}" if name in self.places else name, self.places)
        if place.is_file:
            one = FILE_NAME if self._may_pick_files else _FILE_TEXT
            is_list = any(s.get("type") == "array" for s in self._alternatives(schema))
            schema = {"type": "array", "items": one} if is_list else one
        self.places[name] = place
        self._properties[name] = self._schemas.converted(schema)
        self._required += [name] * is_required
        return name

    def _alternatives(self, schema: Json) -> list[Json]:
        return [schema, *map(self._document.resolved, jsontext.sequence(schema.get("anyOf")))]

    def _is_file(self, schema: Json) -> bool:
        ones = (self._document.resolved(s.get("items", s)) for s in self._alternatives(schema))
        return any(one.get("format") == "binary" or "contentMediaType" in one for one in ones)


def _field_place(name: str, encoding: Json) -> Place:
    style = str(encoding.get("style", "form"))
    if "style" not in encoding and is_json(jsontext.string(encoding.get("contentType"))):
        style = "json"
    explode = bool(encoding.get("explode", style in ("form", "deepObject")))
    return Place("field", name, style, explode)


def _is_just_fields(schema: Json) -> bool:
    has_more = any(schema.get(key) not in (None, False) for key in _MORE_THAN_FIELDS)
    return bool(jsontext.mapping(schema.get("properties"))) and not has_more
