"""Tools in a fork: calls that would repeat an earlier one, and tools that the agent has lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mellow.base.jsontext import Json
from mellow.dialects.conversation import ToolCall, ToolSpec
from mellow.runtime.tools.arguments import checked_arguments
from mellow.runtime.tools.definitions import ToolDefinition
from mellow.runtime.tools.entries import Policy
from mellow.runtime.tools.results import canonical
from mellow.runtime.tools.tool import BadCall, CallSite


class EarlierCall(NamedTuple):
    """A tool call that was made before this fork."""

    tool: str
    arguments: Json | None
    """Masked. None if the log does not hold them."""
    is_reused: bool


@dataclass(frozen=True, slots=True)
class Repeats:
    """The calls made by the run that was forked, and by its other forks."""

    calls: Sequence[EarlierCall]
    typed: ToolCall | None
    """A call whose arguments the user wrote, and so wants made."""

    def warning(
        self, spec: ToolSpec, definition: ToolDefinition, masked_arguments: Json
    ) -> str | None:
        """Why a call may repeat an earlier one, or None if it does not."""
        name = definition.spec.name
        normalized = canonical(masked_arguments)
        is_typed = False
        if self.typed and self.typed.name == name:
            is_typed = _normalize(spec, definition, self.typed.parsed_arguments()) == normalized
        warning = None
        for call in self.calls:
            if call.tool != name:
                continue
            if call.arguments is None:
                warning = "it may have run before this fork"
                continue
            earlier = _normalize(spec, definition, call.arguments)
            if earlier == normalized:
                return "it ran before this fork, with the same arguments"
            # An email that the model words differently is still a second email.
            if earlier and not call.is_reused and not is_typed:
                warning = "it ran before this fork, with other arguments"
        return warning


def _normalize(spec: ToolSpec, definition: ToolDefinition, arguments: Json | None) -> str | None:
    """The arguments that the model wrote, as the tool got them, in canonical JSON.

    None if they do not fit the tool, which means that the call was never made.
    """
    try:
        return canonical(checked_arguments(spec, definition.own_arguments(arguments or {})))
    except BadCall:
        return None


@dataclass(frozen=True, slots=True)
class AbsentTool:
    """A stand-in for a recorded tool that the agent no longer has. Calling it fails.

    The model is still shown it, so that its prompt is the one that was recorded.
    """

    spec: ToolSpec
    approval: Policy = "auto"
    is_read_only: bool = True

    def action(self, arguments: Json) -> str:
        raise BadCall(f"Not run: {self.spec.name} is not available in this fork.")

    async def call(self, arguments: Json, site: CallSite) -> str:
        return self.action(arguments)
