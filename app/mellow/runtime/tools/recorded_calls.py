"""Tool calls in a fork that are not made, because their results are already known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mellow.capture.context import Context
from mellow.dialects.conversation import ToolCall, ToolResult
from mellow.runtime.reuse import ReusedStep, record_reused
from mellow.runtime.run import finished_on_error
from mellow.runtime.tools.invocation import Invocation, ToolRunState
from mellow.runtime.tools.results import Result


class KnownResult(NamedTuple):
    """A tool call's result that a fork takes from the recording, or from the user."""

    result: Result
    steps: Sequence[ReusedStep]
    """The recorded steps that produced the result."""
    instead_of: str | None = None
    """Set if the user gave the result: the id of the record whose result it replaces."""


class KnownResultInvocation(Invocation):
    """A tool call that returns a known result, and does not run the tool."""

    def __init__(self, state: ToolRunState, call: ToolCall, known: KnownResult) -> None:
        super().__init__(state, call)
        self._known = known
        self._arguments = call.parsed_arguments() or {}
        if not known.instead_of:
            outcome, text, _ = known.result
            self._tool_result = ToolResult(call.id, text, call.name, is_error=outcome != "ok")

    async def perform(self, context: Context) -> None:
        if self._known.instead_of:
            await self._use_edited_result(replace(context, replay_of=self._known.instead_of))
        else:
            await record_reused(self._run.capture, context, self._known.steps)
        self._state.remember(self._call, self.tool_result)

    async def _use_edited_result(self, context: Context) -> None:
        """Records the user's result as a span, since no tool ran. Guards still review it."""
        call = self._call
        capture = self._run.capture
        step = await capture.step(
            context, "span", str(call), call.arguments, call.name, role="given"
        )
        with finished_on_error(step):
            self._run.report(lambda: self._called_event(step))
            await record_reused(capture, step.context, self._known.steps)
            self._finish(step, await self._run_post_call_hooks(self._known.result, step))
        self.executed = None
