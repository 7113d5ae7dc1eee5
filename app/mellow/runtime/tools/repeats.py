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

    def warning(self, spec: ToolSpec, offer: ToolDefinition, masked: Json) -> str | None:
        """Why a call may be a repeat. Earlier calls are recorded as the model wrote them."""
        name = offer.spec.name
        wanted, typed, warning = canonical(masked), self.typed, None
        is_typed = (
            typed
            and typed.name == name
            and _as_run(spec, offer, typed.parsed_arguments()) == wanted
        )
        for _, arguments, is_reused in (call for call in self.calls if call.tool == name):
            if arguments is None:
                warning = "it may have run before this fork"
            elif (earlier := _as_run(spec, offer, arguments)) == wanted:
                return "it ran before this fork, with the same arguments"
            # A mail that the model words anew is still a second mail.
            elif earlier and not is_reused and not is_typed:
                warning = "it ran before this fork, with other arguments"
        return warning


def _as_run(spec: ToolSpec, offer: ToolDefinition, arguments: Json | None) -> str | None:
    """None if they do not fit the tool, so that the call was never made."""
    try:
        return canonical(checked_arguments(spec, offer.own_arguments(arguments or {})))
    except BadCall:
        return None


@dataclass(frozen=True, slots=True)
class AbsentTool:
    """The model is still shown it, so that its prompt is the one that was recorded."""

    spec: ToolSpec
    approval: Policy = "auto"
    is_read_only: bool = True

    def action(self, arguments: Json) -> str:
        raise BadCall(f"Not run: {self.spec.name} is not available in this fork.")

    async def call(self, arguments: Json, site: CallSite) -> str:
        return self.action(arguments)
