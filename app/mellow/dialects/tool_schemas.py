"""Rewrites a tool's JSON Schema into the forms that providers accept.

The result may allow more than the original, so a call is still checked against the original.
"""

import re
import warnings
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string

HOLD_SCHEMAS = {
    "items", "prefixItems", "contains", "additionalProperties", "propertyNames", "allOf", "anyOf",
    "oneOf", "not", "if", "then", "else", "unevaluatedProperties", "unevaluatedItems",
}  # fmt: skip
NAME_SCHEMAS = {"properties", "patternProperties", "dependentSchemas"}

_DEFINITIONS = ("$defs", "definitions")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_TYPE_IN_CAPITALS = re.compile(f'"type":"(?:{"|".join(_TYPES).upper()})"')
_REFUSED_AT_THE_ROOT = (
    "$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else",
)  # fmt: skip
_GEMINI_KEYWORDS = (
    "type", "description", "title", "default", "nullable", "pattern", "minimum", "maximum",
    "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties",
)  # fmt: skip
_DESCRIBED_FOR_GEMINI = (
    "enum", "format", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems",
)  # fmt: skip
# References are written out for Gemini, and a small schema can refer to one part many times.
_MAX_EXPANSIONS = 200


def portable_schema(schema: Json) -> Json:
    """The schema as OpenAI and Anthropic need it: valid in draft 2020-12, with an object root."""
    root = _modernised(schema)
    flat = _flattened(root, root, set())
    result = {key: value for key, value in flat.items() if key not in _REFUSED_AT_THE_ROOT}
    result["type"] = "object"
    result.setdefault("properties", {})
    rule = _alternatives_in_words(root)
    if rule:
        result = _with_note(result, rule)
    return _with_valid_references(result, root)


def gemini_schema(portable: Json) -> Json:
    """A portable schema in the subset of OpenAPI 3.0 that Gemini takes."""
    return {"properties": {}} | _GeminiWriter(portable).written(portable, ())


def with_lowercase_types(schema: Json) -> Json:
    """A recorded schema as JSON Schema. Gemini's clients write its types in capitals."""
    text = _TYPE_IN_CAPITALS.sub(lambda found: found[0].lower(), jsontext.dumps(schema))
    return mapping(jsontext.loads(text))


def rewrite_bounds(schema: Json) -> None:
    """Turns exclusive bounds into numbers. In OpenAPI 3.0 and draft 4, they are flags."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _with_children(schema: Json, rewrite: Callable[[Any], Json]) -> Json:
    """A copy in which each schema that it holds is rewritten."""
    result = dict(schema)
    for key, value in schema.items():
        if key in NAME_SCHEMAS or key in _DEFINITIONS:
            result[key] = {name: rewrite(inner) for name, inner in mapping(value).items()}
        elif key in HOLD_SCHEMAS and isinstance(value, list):
            result[key] = [rewrite(inner) for inner in value]
        elif key in HOLD_SCHEMAS and isinstance(value, dict):
            result[key] = rewrite(value)
    return result


def _modernised(given: Any) -> Json:
    """The schema without the forms of older drafts, and the mistakes, that validators reject."""
    schema = {
        key: value
        for key, value in mapping(given).items()
        if key != "$schema" and (value is not None or key in ("default", "const"))
    }
    schema = _with_children(schema, _modernised)
    rewrite_bounds(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    if "required" in schema:
        names = sequence(schema["required"])
        schema["required"] = list(dict.fromkeys(name for name in names if isinstance(name, str)))
    types = _types_of(schema)
    if types:
        schema["type"] = types[0] if len(types) == 1 else types
    else:
        schema.pop("type", None)
    if "array" in types and not isinstance(schema.get("items"), dict):
        schema["items"] = {}  # OpenAI rejects an array without it.
    if "pattern" in schema and not _is_plain_pattern(schema["pattern"]):
        schema = _with_note(schema, f"Matches {schema.pop('pattern')}")
    return schema


def _types_of(schema: Json) -> list[str]:
    given = sequence(schema.get("type")) or [schema.get("type")]
    names = dict.fromkeys(string(name).lower() for name in given)
    return [name for name in names if name in _TYPES]


def _is_plain_pattern(pattern: Any) -> bool:
    """Whether a pattern compiles. Providers reject what their engine lacks, such as \\p{L}."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, TypeError, OverflowError):
        return False
    return True


def _with_note(schema: Json, note: str) -> Json:
    description = f"{string(schema.get('description'))} {note}".strip()
    return schema | {"description": description}


def _target(root: Json, reference: Any) -> Json | None:
    """The part of the schema that a `$ref` points at, if it is there."""
    first, *steps = unquote(string(reference)).split("/")
    found: Any = root if first == "#" else None
    for step in steps:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        found = mapping(found).get(step.replace("~1", "/").replace("~0", "~"))
    return found if isinstance(found, dict) else None


def _flattened(schema: Json, root: Json, followed: set[str]) -> Json:
    """The schema with the properties of all its branches, and what every branch requires."""
    always = list(sequence(schema.get("allOf")))
    reference = string(schema.get("$ref"))
    if reference and reference not in followed:
        always.append(_target(root, reference) or {})
        followed = followed | {reference}
    groups = [[branch] for branch in always]
    groups += [schema[key] for key in ("anyOf", "oneOf") if sequence(schema.get(key))]
    groups += [[schema[key], {}] for key in ("then", "else") if key in schema]
    own = mapping(schema.get("properties"))
    forms: dict[str, list[Json]] = {}
    required = list(schema.get("required", ()))
    for group in groups:
        branches = [_flattened(mapping(branch), root, followed) for branch in group]
        for branch in branches:
            for name, form in mapping(branch.get("properties")).items():
                if name not in own and form not in forms.setdefault(name, []):
                    forms[name].append(form)
        for name in branches[0].get("required", ()):
            if name not in required and all(name in one.get("required", ()) for one in branches):
                required.append(name)
    result = dict(schema)
    if forms:
        result["properties"] = own | {name: _any_of(some) for name, some in forms.items()}
    if required:
        result["required"] = required
    return result


def _any_of(forms: list[Json]) -> Json:
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def _alternatives_in_words(root: Json) -> str | None:
    """What the root's alternatives require, since the flattened schema cannot say it."""
    alternatives = []
    for branch in [*sequence(root.get("oneOf")), *sequence(root.get("anyOf"))]:
        flat = _flattened(branch, root, set())
        words = []
        for name in flat.get("required", ()):
            form = mapping(mapping(flat.get("properties")).get(name))
            values = [form["const"]] if "const" in form else sequence(form.get("enum"))
            if len(values) == 1:
                words.append(f"{name}={jsontext.dumps(values[0])}")
            else:
                words.append(name)
        alternatives.append(", ".join(words))
    if len(alternatives) < 2 or not any(alternatives):
        return None
    return "Give one of these sets of arguments: " + " or ".join(f"({a})" for a in alternatives)


def _with_valid_references(result: Json, root: Json) -> Json:
    """The schema with every `$ref` pointing into `$defs`, since other parts may have moved."""
    definitions = dict(mapping(result.get("$defs")))
    names = {f"#/$defs/{name}": name for name in definitions}

    def repointed(schema: Json) -> Json:
        schema = _with_children(schema, repointed)
        if "$ref" not in schema:
            return schema
        reference = string(schema.pop("$ref"))
        target = _target(root, reference)
        if target is None:
            return schema
        if reference not in names:
            name = re.sub(r"\W+", "_", reference.rpartition("/")[2], flags=re.ASCII)
            while name in definitions:
                name += "_"
            names[reference] = name
            definitions[name] = {}
            definitions[name] = repointed(_without_definitions(target))
        return {"$ref": f"#/$defs/{names[reference]}"} | schema

    for name in list(definitions):
        definitions[name] = repointed(definitions[name])
    result = repointed(_without_definitions(result))
    if definitions:
        result["$defs"] = definitions
    return result


def _without_definitions(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key not in _DEFINITIONS}


class _GeminiWriter:
    """Rewrites one schema for Gemini, which has no references, `allOf` or lists of types."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._expansions = 0

    def written(self, schema: Json, within: tuple[str, ...]) -> Json:
        """The rewritten schema. `within` has the references being expanded, to end a cycle."""
        schema = dict(schema)
        reference = schema.pop("$ref", None)
        if reference:
            target = _target(self._root, reference) or {}
            self._expansions += 1
            if reference in within or (within and self._expansions > _MAX_EXPANSIONS):
                target = {key: target[key] for key in ("type", "description") if key in target}
            return self.written(target | schema, (*within, reference))
        branches = sequence(schema.pop("allOf", None))
        if branches:
            if len(branches) == 1 and "properties" not in schema:
                return self.written(branches[0] | schema, within)
            return self._merged([*branches, schema], within)
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        if sequence(schema.get("anyOf") or schema.get("oneOf")) or len(_types_of(schema)) > 1:
            return self._union(schema, within)
        return self._single(schema, within)

    def _merged(self, branches: list[Json], within: tuple[str, ...]) -> Json:
        """One schema for the branches of an `allOf`."""
        parts = [self.written(branch, within) for branch in branches]
        merged: Json = {}
        for part in parts:
            merged |= part
        if "type" not in merged:
            return merged
        merged.pop("anyOf", None)
        flat = _flattened({"allOf": parts}, {}, set())
        merged |= {key: flat[key] for key in ("properties", "required") if key in flat}
        kind = next(part["type"] for part in parts if "type" in part)
        return self._single(merged | {"type": kind}, within)

    def _union(self, schema: Json, within: tuple[str, ...]) -> Json:
        """A schema with alternatives. A null alternative becomes `nullable`."""
        notes: Json = {key: schema.pop(key) for key in ("description", "default") if key in schema}
        branches = sequence(schema.pop("anyOf", None)) + sequence(schema.pop("oneOf", None))
        if "properties" in schema and branches:
            own = self.written(schema | notes, within)
            forms = [self.written({"type": "object"} | one, within) for one in branches]
            return _with_properties_of(forms, own)
        branches = branches or [{"type": name} for name in _types_of(schema)]
        kept = [one for one in branches if one.get("type") != "null"]
        if len(kept) < len(branches):
            notes["nullable"] = True
        forms = [self.written(schema | one, within) for one in kept or [{"type": "string"}]]
        return _any_of(forms) | notes

    def _single(self, schema: Json, within: tuple[str, ...]) -> Json:
        """A schema of one type. Keywords that Gemini lacks move into the description."""
        kind = schema.get("type") or _implied_type(schema)
        result = {key: schema[key] for key in _GEMINI_KEYWORDS if key in schema}
        values = [value for value in sequence(schema.get("enum")) if value is not None]
        if kind == "string" and values and all(isinstance(v, str) and v for v in values):
            result["enum"] = values
        if kind == "string" and schema.get("format") == "date-time":
            result["format"] = "date-time"
        for key in _DESCRIBED_FOR_GEMINI:
            if key in schema and key not in result:
                result = _with_note(result, f"({key}: {jsontext.dumps(schema[key])})")
        if kind is None:
            # Gemini needs a type wherever there is a value.
            kinds = ("string", "number", "boolean", "object")
            return result | {"anyOf": [{"type": name} for name in kinds]}
        if kind == "null":
            return result | {"type": "string", "nullable": True}
        result["type"] = kind
        if kind == "array":
            positions = sequence(schema.get("prefixItems"))
            items = _any_of(positions) if positions else mapping(schema.get("items"))
            result["items"] = self.written(items, within)
        properties = mapping(schema.get("properties"))
        if kind == "object" and properties:
            result["properties"] = {n: self.written(one, within) for n, one in properties.items()}
            result["required"] = [name for name in schema.get("required", ()) if name in properties]
        return result


def _with_properties_of(branches: list[Json], schema: Json) -> Json:
    """The schema with the branches' properties added, wherever it allows an object."""
    if "anyOf" in schema:
        return schema | {"anyOf": [_with_properties_of(branches, one) for one in schema["anyOf"]]}
    if schema["type"] != "object":
        return schema
    flat = _flattened(schema | {"anyOf": branches}, {}, set())
    del flat["anyOf"]
    return flat


def _implied_type(schema: Json) -> str | None:
    """The type of a schema that names none, judged by its other keywords."""
    if "properties" in schema:
        return "object"
    if "items" in schema:
        return "array"
    kinds = {type(value) for value in sequence(schema.get("enum")) if value is not None}
    for name, fitting in (("string", {str}), ("boolean", {bool}), ("number", {int, float})):
        if kinds and kinds <= fitting:
            return name
    return None
