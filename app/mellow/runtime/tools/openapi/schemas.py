"""Turns a document's schemas into one JSON Schema that stands alone."""

from collections.abc import Iterator
from typing import Any

from mellow import jsontext
from mellow.dialects.tool_schemas import HOLD_SCHEMAS, NAME_SCHEMAS, rewrite_bounds
from mellow.errors import UsageError
from mellow.jsontext import Json
from mellow.runtime.tools.entries import valid_name
from mellow.runtime.tools.offering import unused_name
from mellow.runtime.tools.openapi.document import Document

_OF_NO_USE_TO_A_MODEL = {"title", "xml", "externalDocs", "discriminator", "nullable", "writeOnly"}
MOST_SCHEMAS = 100_000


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
