"""How a tool is offered to a model: its name, argument names and schema in a form providers accept.

Every kind of tool passes through here. Only the model sees this form. A call is checked against the
tool's own schema, and guards and approvals see the tool's own names.
"""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from mellow.base.jsontext import Json
from mellow.dialects.conversation import ToolSpec
from mellow.dialects.tool_schemas import gemini_schema, portable_schema
from mellow.runtime.tools.entries import LONGEST_NAME

# Gemini's rule for the first character, and OpenAI's for the rest.
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic's rule.
_GEMINI_ARGUMENT_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """One tool as the model sees it."""

    spec: ToolSpec
    own_names: Mapping[str, str] = field(default_factory=dict)
    """For each argument that the model sees under another name: the tool's own name for it."""

    def own_arguments(self, given: Json) -> Json:
        """The model's arguments, under the tool's own names."""
        return {self.own_names.get(name, name): value for name, value in given.items()}


def definitions_for(specs: Sequence[ToolSpec], *, for_gemini: bool) -> list[ToolDefinition]:
    """The definitions to send to the model, in the order of `specs`."""
    names = _accepted_names([spec.name for spec in specs], _TOOL_NAME)
    return [_definition(spec, names[spec.name], for_gemini) for spec in specs]


def unused_name(name: str, taken: Container[str]) -> str:
    """The name, with a number after it if it is taken."""
    candidate = name[:LONGEST_NAME]
    numbers = count(2)
    while candidate in taken:
        ending = f"_{next(numbers)}"
        candidate = name[: LONGEST_NAME - len(ending)] + ending
    return candidate


def _definition(spec: ToolSpec, name: str, for_gemini: bool) -> ToolDefinition:
    schema = portable_schema(spec.schema)
    rule = _ARGUMENT_NAME
    if for_gemini:
        schema = gemini_schema(schema)
        rule = _GEMINI_ARGUMENT_NAME
    names = _accepted_names([*schema["properties"], *schema.get("required", ())], rule)
    schema["properties"] = {
        names[own]: property_schema for own, property_schema in schema["properties"].items()
    }
    if "required" in schema:
        schema["required"] = [names[own] for own in schema["required"]]
    own_names = {model_name: own for own, model_name in names.items() if model_name != own}
    return ToolDefinition(ToolSpec(name, spec.description, schema), own_names)


def _accepted_names(own_names: Sequence[str], rule: re.Pattern[str]) -> dict[str, str]:
    """Maps each name to a distinct one that providers accept. One that fits the rule is kept."""
    names = {own: own for own in own_names if rule.fullmatch(own)}
    taken = set(names)
    for own in own_names:
        if own not in names:
            name = re.sub(r"[^A-Za-z0-9_]+", "_", own).strip("_") or "argument"
            if name[0].isdigit():
                name = f"_{name}"
            names[own] = unused_name(name, taken)
            taken.add(names[own])
    return names
