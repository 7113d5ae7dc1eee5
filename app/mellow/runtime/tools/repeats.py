"""Warns of a tool call in a fork that may repeat one made before the fork."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mellow.base.jsontext import Json
from mellow.capture.masking import TOKEN
from mellow.dialects.conversation import ToolCall, ToolSpec
from mellow.runtime.tools.arguments import checked_arguments
from mellow.runtime.tools.definitions import ToolDefinition
from mellow.runtime.tools.results import canonical
from mellow.runtime.tools.tool import BadCall


class EarlierCall(NamedTuple):
    """A tool call that was made before this fork."""

    tool: str
    arguments: Json | None
    """Masked. None if the log does not hold them."""
    is_in_history: bool
    """The fork keeps this call in its history, so the model knows that it was made."""
    result: str | None = None
    """Masked. Only a call that worked, in the run that is forked, has one."""


@dataclass(frozen=True, slots=True)
class Repeats:
    """The calls made by the run that was forked, and by its other forks."""

    calls: Sequence[EarlierCall]
    typed: ToolCall | None
    """A call whose arguments the user wrote, and so wants made."""
    unused_results: list[EarlierCall] = field(default_factory=list)
    """In a trial, the calls whose results stand in for making them again, once each."""

    def with_recorded_results(self) -> "Repeats":
        usable = [
            call
            for call in self.calls
            if call.result is not None and not call.is_in_history and not TOKEN.search(call.result)
        ]
        return replace(self, unused_results=usable)

    def take_result(
        self, own_spec: ToolSpec, definition: ToolDefinition, masked_arguments: Json
    ) -> str | None:
        """The recorded result of this very call, if a trial has one left."""
        for call in self.unused_results:
            is_same_tool = call.tool == definition.spec.name and call.arguments is not None
            earlier = _normalize(own_spec, definition, call.arguments) if is_same_tool else None
            if earlier == canonical(masked_arguments):
                self.unused_results.remove(call)
                return call.result
        return None

    def warning(
        self, own_spec: ToolSpec, definition: ToolDefinition, masked_arguments: Json
    ) -> str | None:
        """Why a call may repeat an earlier one, or None if it does not.

        `own_spec` is the tool as it describes itself, which arguments are checked against.
        `definition` is the tool as the model was shown it, perhaps with other names.
        """
        name = definition.spec.name
        normalized = canonical(masked_arguments)
        is_typed = False
        if self.typed and self.typed.name == name:
            is_typed = _normalize(own_spec, definition, self.typed.parsed_arguments()) == normalized
        warning = None
        for call in self.calls:
            if call.tool != name:
                continue
            if call.arguments is None:
                warning = "it may have run before this fork"
                continue
            earlier = _normalize(own_spec, definition, call.arguments)
            if earlier == normalized:
                return "it ran before this fork, with the same arguments"
            # An email that the model words differently is still a second email.
            if earlier and not call.is_in_history and not is_typed:
                warning = "it ran before this fork, with other arguments"
        return warning


def _normalize(
    own_spec: ToolSpec, definition: ToolDefinition, arguments: Json | None
) -> str | None:
    """The arguments that the model wrote, as the tool got them, in canonical JSON.

    None if they do not fit the tool, which means that the call was never made.
    """
    try:
        return canonical(checked_arguments(own_spec, definition.own_arguments(arguments or {})))
    except BadCall:
        return None
