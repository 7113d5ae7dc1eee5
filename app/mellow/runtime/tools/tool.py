"""The interface that every kind of tool implements, and the errors that a call can raise."""

from dataclasses import dataclass
from typing import Protocol

from mellow.base.jsontext import Json
from mellow.base.records import Entry
from mellow.capture.context import Context
from mellow.capture.http.rules import warnings_in
from mellow.dialects.conversation import ToolSpec
from mellow.runtime.events import RequestMade
from mellow.runtime.run import Run
from mellow.runtime.tools.entries import Policy


class BadCall(Exception):
    """The call cannot be made, and nothing has happened. The message goes back to the model."""


class ToolFailed(Exception):
    """The call was made, and may have taken effect. The message goes back to the model."""


@dataclass(frozen=True, slots=True)
class CallSite:
    """Where a tool is being called from: the run, and the call's place in its trace."""

    run: Run
    context: Context
    """Records made with it are children of the tool call's record."""
    call_id: str

    def made_request(self, entry: Entry) -> None:
        """Reports a request that the tool made to the run's listener."""
        record = entry.record
        response = entry.content.response
        self.run.report(
            lambda: RequestMade(
                record_id=record.id,
                tool_call_id=self.call_id,
                summary=record.summary,
                title=record.title,
                status=record.status,
                outcome=record.outcome or "interrupted",
                warnings=warnings_in(response.headers) if response else [],
            )
        )


class Tool(Protocol):
    """Something that a model can call: an HTTP request, a Python function or an MCP tool."""

    @property
    def spec(self) -> ToolSpec: ...

    @property
    def approval(self) -> Policy: ...

    @property
    def is_read_only(self) -> bool:
        """Whether a retry may call it again."""

    def action(self, arguments: Json) -> str:
        """What the call would do, for whoever approves it. Raises BadCall if it cannot be made."""

    async def call(self, arguments: Json, site: CallSite) -> str:
        """Runs the tool with validated arguments. Returns the result, or raises ToolFailed."""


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


def timed_out(seconds: float) -> ToolFailed:
    return ToolFailed(f"Timed out: no result in {seconds:g} s. The call may still take effect.")
