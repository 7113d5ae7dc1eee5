"""A call of a fork that is not made, because its result is known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mellow.capture.context import Context
from mellow.dialects.conversation import ToolCall, ToolResult
from mellow.runtime.reuse import GIVEN, Reused, show_reused
from mellow.runtime.run import finished_on_error
from mellow.runtime.tools.invocation import Invocation, Shared
from mellow.runtime.tools.results import Result


class Settled(NamedTuple):
    result: Result
    steps: Sequence[Reused]
    """Those that gave the result."""
    instead_of: str | None = None
    """Set if the user gave the result: the id of the record whose result it replaces."""


class SettledInvocation(Invocation):
    def __init__(self, shared: Shared, call: ToolCall, settled: Settled) -> None:
        super().__init__(shared, call)
        self._settled = settled
        self._arguments = call.parsed_arguments() or {}
        if not settled.instead_of:
            outcome, text, _ = settled.result
            self._told = ToolResult(call.id, text, call.name, is_error=outcome != "ok")

    async def perform(self, context: Context) -> None:
        if self._settled.instead_of:
            await self._take_given(replace(context, replay_of=self._settled.instead_of))
        else:
            await show_reused(self._run.capture, context, self._settled.steps)
        self._shared.remember(self._call, self.told)

    async def _take_given(self, context: Context) -> None:
        """Guards review it as any result. It is a span, since no tool ran."""
        call, capture = self._call, self._run.capture
        step = await capture.step(context, "span", f"{GIVEN}{call}", call.arguments, call.name)
        with finished_on_error(step):
            self._run.report(lambda: self._announcement(step))
            await show_reused(capture, step.context, self._settled.steps)
            self._finish(step, await self._reviewed(self._settled.result, step))
        self.executed = None
