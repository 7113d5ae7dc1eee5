"""One tool call, from the model's words to its result."""

import asyncio
import time
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.text import one_line, well_formed
from mellow.capture.context import Context
from mellow.capture.masking.masker import TOKEN
from mellow.capture.masking.restoring import MissingSecret
from mellow.capture.step import Step
from mellow.dialects.conversation import ToolCall, ToolResult
from mellow.plugins.dispatch import Blocked, fire
from mellow.plugins.payloads import ToolPostCall, ToolPreCall
from mellow.runtime.events import ExecutedTool, ToolCalled, ToolReturned
from mellow.runtime.run import Run, ending_of
from mellow.runtime.tools.arguments import checked_arguments
from mellow.runtime.tools.definitions import ToolDefinition
from mellow.runtime.tools.display import as_value, with_secrets_of
from mellow.runtime.tools.permission import Denied, Permissions
from mellow.runtime.tools.results import (
    Result,
    SideEffects,
    canonical,
    note_of_change,
    within_limit,
)
from mellow.runtime.tools.tool import BadCall, CallSite, Tool, ToolFailed

MOST_AT_ONCE = 16
INTERRUPTED = "Interrupted: the run was stopped during this call. It may have taken effect."
NEVER_RUN = "Never run: the run ended before this call."


@dataclass(frozen=True, slots=True)
class Shared:
    """What the calls of one run have in common."""

    run: Run
    tools: Mapping[str, Tool]
    """By the name that the model sees, as are the offers."""
    offers: Mapping[str, ToolDefinition]
    permissions: Permissions
    side_effects: SideEffects = field(default_factory=SideEffects)
    room: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MOST_AT_ONCE))

    def remember(self, call: ToolCall, told: ToolResult) -> None:
        """For a call that was made before this run, which is a fork."""
        tool = self.tools.get(call.name)
        if tool and not tool.is_read_only and not told.is_error:
            arguments = self.offers[call.name].own_arguments(call.parsed_arguments() or {})
            self.side_effects.add(call.name, arguments, Result("ok", told.text))


class Invocation:
    def __init__(self, shared: Shared, call: ToolCall) -> None:
        self.executed: ExecutedTool | None = None
        self._shared, self._call = shared, call
        self._run, self._masker = shared.run, shared.run.capture.masker
        self._arguments: Json = {}
        self._asked: Json = {}
        """The arguments before the user's edit."""
        self._told: ToolResult | None = None
        self._has_begun = self._is_repeat = False
        self._seconds = 0.0

    @property
    def told(self) -> ToolResult:
        """There is a result at every moment, since the run may be cancelled at any."""
        reason = INTERRUPTED if self._has_begun else NEVER_RUN
        return self._told or ToolResult(self._call.id, reason, self._call.name, is_error=True)

    async def perform(self, context: Context) -> None:
        call = self._call
        step = await self._run.capture.step(context, "tool", str(call), call.arguments, call.name)
        site = CallSite(self._run, step.context, call.id or "")
        try:
            self._run.report(lambda: self._announcement(step))
            result = await self._attempt(site, step)
            if not self._is_repeat:
                result = await self._reviewed(result, step)
        except BaseException as error:
            self._finish(step, Result(ending_of(error)[0], self.told.text))
            raise
        self._finish(step, result)

    async def _attempt(self, site: CallSite, step: Step) -> Result:
        """Whatever goes wrong becomes a result, so that the model can respond to it."""
        try:
            tool, written = self._understood()
            self._arguments = self._asked = await self._guarded(tool, written, step)
            if self._shared.side_effects.is_spent(self._call.name):
                return self._instead_of_repeating(step)
            offer = self._shared.offers[self._call.name]
            self._arguments = await self._shared.permissions.approved(
                tool, offer, self._asked, site
            )
            result = await self._execute(tool, site)
        except BadCall as error:
            self._has_begun = False
            return Result("failed", str(error))
        except (Denied, Blocked) as error:
            return Result("denied", str(error))
        return result._replace(note=self._note_of_change(written))

    def _understood(self) -> tuple[Tool, Json]:
        call, tools = self._call, self._shared.tools
        if (tool := tools.get(call.name)) is None:
            raise BadCall(f"There is no tool {call.name}. Tools: {', '.join(tools) or 'none'}.")
        if (given := call.parsed_arguments()) is None:
            raise BadCall(f"The arguments are not a whole JSON object: {call.arguments}")
        self._arguments = self._shared.offers[call.name].own_arguments(given)
        return tool, checked_arguments(tool.spec, self._arguments)

    async def _guarded(self, tool: Tool, arguments: Json, step: Step) -> Json:
        """Before the user is asked, so that what is approved is what runs."""
        payload = await fire(
            self._run.capture,
            ToolPreCall,
            lambda: ToolPreCall(**self._about(step), arguments=deepcopy(arguments)),
        )
        if payload is None:
            return arguments
        try:
            left = jsontext.dumps(dict(payload.arguments))
            is_same = left == jsontext.dumps(arguments)
            return arguments if is_same else checked_arguments(tool.spec, jsontext.loads(left))
        except (BadCall, TypeError, ValueError) as error:
            problem = self._masker.text(str(error))
            raise Denied(f"Blocked: a guard left arguments that do not fit. {problem}") from None

    def _instead_of_repeating(self, step: Step) -> Result:
        step.record = step.record._replace(
            summary=one_line(f"not run again: {step.record.summary}")
        )
        if earlier := self._shared.side_effects.earlier(self._call.name, self._asked):
            self._is_repeat = True
            return earlier
        raise Denied(
            f"Not run: {self._call.name} already ran in an earlier attempt, with other arguments, "
            "and a retry must not repeat its effects. Answer without calling it again."
        )

    async def _execute(self, tool: Tool, site: CallSite) -> Result:
        async with self._shared.room:
            self._has_begun, began = True, time.perf_counter_ns()
            try:
                return Result("ok", await tool.call(self._arguments, site))
            except ToolFailed as error:
                return Result("failed", str(error))
            except (BadCall, MissingSecret):
                raise
            except Exception as error:
                return Result("failed", ending_of(error)[1])
            finally:
                self._seconds = (time.perf_counter_ns() - began) / 10**9

    def _note_of_change(self, written: Json) -> str:
        if self._arguments is written or canonical(self._arguments) == canonical(written):
            return ""
        who = "A guard" if self._arguments is self._asked else "The user"
        # A secret that was added is for the tool, and not for the model.
        shown, hidden = {}, []
        for name, value in self._arguments.items():
            real = jsontext.dumps({name: value})
            masked = with_secrets_of(jsontext.dumps(written), self._masker.text(real), self._masker)
            if all(token in real for token in TOKEN.findall(masked)):
                shown[name] = value
            else:
                hidden.append(name)
        return note_of_change(who, jsontext.dumps(shown), hidden)

    async def _reviewed(self, result: Result, step: Step) -> Result:
        def payload() -> ToolPostCall:
            return ToolPostCall(
                **self._about(step),
                arguments=deepcopy(self._arguments),
                result=result.text,
                success=result.outcome == "ok",
                latency_ms=self._seconds * 1000,
            )

        try:
            left = await fire(self._run.capture, ToolPostCall, payload)
        except Blocked as error:
            fact = "The call was made, but its result is withheld. " if self._has_begun else ""
            return result._replace(outcome="denied", text=f"{fact}{error}")
        return result._replace(text=str(left.result)) if left else result

    def _finish(self, step: Step, result: Result) -> None:
        call, is_ok = self._call, result.outcome == "ok"
        text = within_limit(result.note + result.text, self._masker)
        self._told = ToolResult(call.id, text, call.name, is_error=not is_ok)
        step.finish(result.outcome, text)
        if self._has_begun and not self._shared.tools[call.name].is_read_only:
            for arguments in (self._asked, self._arguments):
                self._shared.side_effects.add(call.name, arguments, result)
        shown = text.partition("\n")[2] if result.note else text
        executed = ExecutedTool(
            tool_name=step.record.tool or "",
            success=is_ok,
            execution_time=round(self._seconds * 1000),
            result=as_value(shown) if is_ok else None,
            # An error often quotes the tool's own credentials.
            error=None if is_ok else self._masker.text(shown),
        )
        self.executed = None if self._is_repeat else executed
        self._run.report(
            lambda: ToolReturned(
                record_id=step.record.id, tool_call_id=call.id or "", **dict(executed)
            )
        )

    def _announcement(self, step: Step) -> ToolCalled:
        is_empty = self._call.parsed_arguments() == {}
        return ToolCalled(
            record_id=step.record.id,
            tool_name=step.record.tool or "",
            tool_call_id=self._call.id or "",
            args={} if is_empty else as_value(well_formed(self._call.arguments)),
        )

    def _about(self, step: Step) -> Json:
        tool = self._shared.tools.get(self._call.name)
        return {
            "record_id": step.record.id,
            "trace_id": step.record.trace_id,
            "tool": tool.spec.name if tool else self._call.name,
            "call_id": self._call.id,
        }
