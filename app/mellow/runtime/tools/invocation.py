"""Takes one tool call through validation, guards, approval and execution, and records it."""

import asyncio
import time
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from importlib import import_module

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.text import well_formed
from mellow.capture.context import Context
from mellow.capture.masking import TOKEN, MissingSecret
from mellow.capture.step import Step
from mellow.dialects.conversation import ToolCall, ToolResult
from mellow.plugins.dispatch import Blocked, fire
from mellow.plugins.payloads import ToolPostCall, ToolPreCall
from mellow.runtime.events import ExecutedTool, ToolCalled, ToolReturned
from mellow.runtime.run import Run, ending_of
from mellow.runtime.tools.arguments import checked_arguments
from mellow.runtime.tools.definitions import ToolDefinition
from mellow.runtime.tools.display import parse_for_display, unmask_secrets_of
from mellow.runtime.tools.permission import Denied, Permissions
from mellow.runtime.tools.results import (
    Result,
    SideEffects,
    canonical,
    note_of_change,
    within_limit,
)
from mellow.runtime.tools.tool import BadCall, CallSite, Tool, ToolFailed

MAX_CONCURRENT_CALLS = 16
INTERRUPTED = "Interrupted: the run was stopped during this call. It may have taken effect."
NEVER_RUN = "Never run: the run ended before this call."


@dataclass(frozen=True, slots=True)
class ToolRunState:
    """What the tool calls of one run have in common."""

    run: Run
    tools: Mapping[str, Tool]
    """Keyed, like `definitions`, by the name that the model sees."""
    definitions: Mapping[str, ToolDefinition]
    permissions: Permissions
    side_effects: SideEffects = field(default_factory=SideEffects)
    concurrency_limit: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(MAX_CONCURRENT_CALLS)
    )

    def remember(self, call: ToolCall, tool_result: ToolResult) -> None:
        """Notes the side effect of a call that was made before this run was forked."""
        tool = self.tools.get(call.name)
        if tool and not tool.is_read_only and not tool_result.is_error:
            arguments = self.definitions[call.name].own_arguments(call.parsed_arguments() or {})
            self.side_effects.add(call.name, arguments, Result("ok", tool_result.text))


class Invocation:
    """One tool call that the model asked for."""

    def __init__(self, state: ToolRunState, call: ToolCall) -> None:
        self.executed: ExecutedTool | None = None
        self._state = state
        self._call = call
        self._run = state.run
        self._masker = state.run.capture.caught_up_masker()
        self._arguments: Json = {}
        self._unedited_arguments: Json = {}
        """The arguments before the user's edit."""
        self._tool_result: ToolResult | None = None
        self._has_started = False
        self._is_repeat = False
        self._seconds = 0.0

    @property
    def tool_result(self) -> ToolResult:
        """The result for the model. There always is one, since the run may be cancelled."""
        reason = INTERRUPTED if self._has_started else NEVER_RUN
        return self._tool_result or ToolResult(
            self._call.id, reason, self._call.name, is_error=True
        )

    async def perform(self, context: Context) -> None:
        """Makes the call, and records it as a step under `context`."""
        # Checking the arguments needs this. Its slow first import is not the tool's time.
        import_module("jsonschema")
        call = self._call
        step = await self._run.capture.step(context, "tool", str(call), call.arguments, call.name)
        site = CallSite(self._run, step.context, call.id or "")
        try:
            self._run.report(lambda: self._called_event(step))
            result = await self._attempt(site, step)
            if not self._is_repeat:
                result = await self._run_post_call_hooks(result, step)
        except BaseException as error:
            outcome, _ = ending_of(error)
            self._finish(step, Result(outcome, self.tool_result.text))
            raise
        self._finish(step, result)

    async def _attempt(self, site: CallSite, step: Step) -> Result:
        """Tries the call. A failure becomes a result, so that the model can respond to it."""
        try:
            tool, model_arguments = self._parse_call()
            self._arguments = await self._run_pre_call_hooks(tool, model_arguments, step)
            self._unedited_arguments = self._arguments
            if self._state.side_effects.ran_in_earlier_attempt(self._call.name):
                return self._earlier_result(step)
            definition = self._state.definitions[self._call.name]
            recorded = self._state.permissions.recorded_result(tool, definition, self._arguments)
            if recorded is not None:
                step.record = step.record.with_label(step.record.title, "repeat")
                self._is_repeat = True
                return Result("ok", recorded)
            self._arguments = await self._state.permissions.approved(
                tool, definition, self._unedited_arguments, site
            )
            result = await self._execute(tool, site)
        except BadCall as error:
            self._has_started = False
            return Result("failed", str(error))
        except (Denied, Blocked) as error:
            return Result("denied", str(error))
        return result._replace(note=self._note_of_change(model_arguments))

    def _parse_call(self) -> tuple[Tool, Json]:
        """Returns the tool and its validated arguments. Raises BadCall."""
        call = self._call
        tools = self._state.tools
        tool = tools.get(call.name)
        if tool is None:
            raise BadCall(f"There is no tool {call.name}. Tools: {', '.join(tools) or 'none'}.")
        given = call.parsed_arguments()
        if given is None:
            raise BadCall(f"The arguments are not a whole JSON object: {call.arguments}")
        self._arguments = self._state.definitions[call.name].own_arguments(given)
        return tool, checked_arguments(tool.spec, self._arguments)

    async def _run_pre_call_hooks(self, tool: Tool, arguments: Json, step: Step) -> Json:
        """Returns the arguments as the guards left them.

        Guards run before the user is asked, so that what is approved is what runs.
        """
        payload = await fire(
            self._run.capture,
            ToolPreCall,
            lambda: ToolPreCall(**self._hook_fields(step), arguments=deepcopy(arguments)),
        )
        if payload is None:
            return arguments
        try:
            guarded = jsontext.dumps(dict(payload.arguments))
            if guarded == jsontext.dumps(arguments):
                return arguments
            return checked_arguments(tool.spec, jsontext.loads(guarded))
        except (BadCall, TypeError, ValueError) as error:
            problem = self._masker.text(str(error))
            raise Denied(f"Blocked: a guard left arguments that do not fit. {problem}") from None

    def _earlier_result(self, step: Step) -> Result:
        """The result of the same call in an earlier attempt. Raises Denied if there is none."""
        step.record = step.record.with_label(step.record.title, "repeat")
        if earlier := self._state.side_effects.earlier(self._call.name, self._unedited_arguments):
            self._is_repeat = True
            return earlier
        raise Denied(
            f"Not run: {self._call.name} already ran in an earlier attempt, with other arguments, "
            "and a retry must not repeat its effects. Answer without calling it again."
        )

    async def _execute(self, tool: Tool, site: CallSite) -> Result:
        async with self._state.concurrency_limit:
            self._has_started = True
            started = time.perf_counter_ns()
            try:
                return Result("ok", await tool.call(self._arguments, site))
            except ToolFailed as error:
                return Result("failed", str(error))
            except (BadCall, MissingSecret):
                raise
            except Exception as error:
                return Result("failed", ending_of(error)[1])
            finally:
                self._seconds = (time.perf_counter_ns() - started) / 10**9

    def _note_of_change(self, model_arguments: Json) -> str:
        """The line that tells the model that its arguments were changed, or "" if they weren't."""
        if self._arguments is model_arguments or canonical(self._arguments) == canonical(
            model_arguments
        ):
            return ""
        who = "A guard" if self._arguments is self._unedited_arguments else "The user"
        # A secret that was added is for the tool, and not for the model.
        shown = {}
        hidden = []
        for name, value in self._arguments.items():
            real = jsontext.dumps({name: value})
            masked = unmask_secrets_of(
                jsontext.dumps(model_arguments), self._masker.text(real), self._masker
            )
            if all(token in real for token in TOKEN.findall(masked)):
                shown[name] = value
            else:
                hidden.append(name)
        return note_of_change(who, jsontext.dumps(shown), hidden)

    async def _run_post_call_hooks(self, result: Result, step: Step) -> Result:
        """Returns the result as the guards left it."""

        def payload() -> ToolPostCall:
            return ToolPostCall(
                **self._hook_fields(step),
                arguments=deepcopy(self._arguments),
                result=result.text,
                success=result.outcome == "ok",
                latency_ms=self._seconds * 1000,
            )

        try:
            guarded = await fire(self._run.capture, ToolPostCall, payload)
        except Blocked as error:
            text = str(error)
            if self._has_started:
                text = f"The call was made, but its result is withheld. {text}"
            return result._replace(outcome="denied", text=text)
        if guarded is None:
            return result
        return result._replace(text=str(guarded.result))

    def _finish(self, step: Step, result: Result) -> None:
        """Records the result, notes any side effect, and reports to the run's listener."""
        call = self._call
        is_ok = result.outcome == "ok"
        text = within_limit(result.note + result.text, self._masker)
        self._tool_result = ToolResult(call.id, text, call.name, is_error=not is_ok)
        step.finish(result.outcome, text)
        if self._has_started and not self._state.tools[call.name].is_read_only:
            for arguments in (self._unedited_arguments, self._arguments):
                self._state.side_effects.add(call.name, arguments, result)
        shown = text.partition("\n")[2] if result.note else text
        executed = ExecutedTool(
            tool_name=step.record.tool or "",
            success=is_ok,
            execution_time=round(self._seconds * 1000),
            result=parse_for_display(shown) if is_ok else None,
            # An error often quotes the tool's own credentials.
            error=None if is_ok else self._masker.text(shown),
        )
        if not self._is_repeat:
            self.executed = executed
        self._run.report(
            lambda: ToolReturned(
                record_id=step.record.id, tool_call_id=call.id or "", **dict(executed)
            )
        )

    def _called_event(self, step: Step) -> ToolCalled:
        arguments: object = {}
        if self._call.parsed_arguments() != {}:
            arguments = parse_for_display(well_formed(self._call.arguments))
        return ToolCalled(
            record_id=step.record.id,
            tool_name=step.record.tool or "",
            tool_call_id=self._call.id or "",
            args=arguments,
        )

    def _hook_fields(self, step: Step) -> Json:
        tool = self._state.tools.get(self._call.name)
        return {
            "record_id": step.record.id,
            "trace_id": step.record.trace_id,
            "tool": tool.spec.name if tool else self._call.name,
            "call_id": self._call.id,
        }
