"""Decides whether a call may run, asking the user if it must, and records each decision."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import Json
from mellow.capture.step import Step
from mellow.dialects.conversation import ToolCall
from mellow.runtime.approval import Answer, ProgramApprover, Question
from mellow.runtime.events import ApprovalDecided, Decision
from mellow.runtime.run import Run, finished_on_error
from mellow.runtime.tools.arguments import checked_arguments
from mellow.runtime.tools.definitions import ToolDefinition
from mellow.runtime.tools.display import parse_for_display, unmasked_edit
from mellow.runtime.tools.entries import ToolEntry
from mellow.runtime.tools.repeats import Repeats
from mellow.runtime.tools.tool import BadCall, CallSite, Tool

_MAX_EDITS = 3


class Denied(Exception):
    """A call was not allowed to run. The message goes back to the model."""


class _Approval(NamedTuple):
    decision: Decision
    reason: str
    edited: Json | None = None


class Permissions:
    """Approves or denies the tool calls of one run, and remembers what the user allowed."""

    def __init__(self, run: Run, entries: Mapping[str, ToolEntry], repeats: Repeats | None) -> None:
        self._run = run
        self._entries = entries
        self._repeats = repeats
        self._masker = run.capture.caught_up_masker()
        self._allowed: set[str] = set()
        self._allowed_to_repeat: set[str] = set()
        self._one_question_at_a_time = asyncio.Lock()

    async def approved(
        self, tool: Tool, definition: ToolDefinition, arguments: Json, site: CallSite
    ) -> Json:
        """Gets approval for a call, and returns the arguments to run it with.

        The user may have edited them. Raises Denied, or BadCall.
        """
        action = tool.action(arguments)
        repeat = self._repeat_warning(tool, definition, arguments)
        if tool.approval == "auto" and not repeat:
            return arguments
        call = ToolCall(site.call_id, tool.spec.name, jsontext.dumps(arguments))
        async with self._one_question_at_a_time:
            capture = self._run.capture
            step = await capture.step(
                site.context, "approval", str(call), call.arguments, call.name
            )
            with finished_on_error(step):
                approval = await self._decide(tool, call, action, repeat)
                if repeat and approval.decision in ("run", "always"):
                    self._allowed_to_repeat.add(call.name)
        self._record(step, site, call, approval)
        if approval.decision == "deny":
            raise Denied(approval.reason)
        if approval.edited is None:
            return arguments
        return approval.edited

    def recorded_result(
        self, tool: Tool, definition: ToolDefinition, arguments: Json
    ) -> str | None:
        """The result that a trial takes from the original run, in place of making the call."""
        if not self._repeats or not self._repeats.unused_results:
            return None
        masked = jsontext.parse(self._masker.text(jsontext.dumps(arguments)))
        return self._repeats.take_result(tool.spec, definition, masked or arguments)

    def _repeat_warning(
        self, tool: Tool, definition: ToolDefinition, arguments: Json
    ) -> str | None:
        """Why the call may repeat a side effect, if it may."""
        if not self._repeats or tool.is_read_only:
            return None
        masked = jsontext.parse(self._masker.text(jsontext.dumps(arguments)))
        return self._repeats.warning(tool.spec, definition, masked or arguments)

    async def _decide(
        self, tool: Tool, call: ToolCall, action: str, repeat: str | None
    ) -> _Approval:
        """Decides by the tool's policy, by an earlier answer, or by asking the user."""
        if tool.approval == "deny":
            return _Approval("deny", "Denied: the agent's file does not allow this tool.")
        allowed = self._allowed_to_repeat if repeat else self._allowed
        if call.name in allowed:
            return _Approval("run", "Approved by the user earlier in this run.")
        if repeat:
            action = f"Again ({repeat}): {action}"
        texts = (self._run.agent.title, call.name, call.arguments, action)
        question = Question(*texts)
        if not isinstance(self._run.approver, ProgramApprover):
            question = Question(*map(self._masker.text, texts))
        for _ in range(_MAX_EDITS):
            answer = None
            if self._run.approver:
                answer = await self._run.approver(question)
            # An approver may swallow the run's cancellation as it closes its question.
            task = asyncio.current_task()
            if task and task.cancelling():
                raise asyncio.CancelledError
            if answer is None:
                need = "this tool needs approval"
                if repeat:
                    need = f"{repeat}, so it needs approval"
                return _Approval("deny", f"Denied: {need}, and there is nobody to ask.")
            if answer.decision not in ("once", "run", "always"):
                return _Approval("deny", "Denied by the user.")
            try:
                edited = self._edited_arguments(tool, call, answer)
            except BadCall as error:
                question = replace(question, problem=self._masker.text(str(error)))
            else:
                return self._grant(call.name, answer.decision)._replace(edited=edited)
        return _Approval("deny", f"Denied: the user's edit cannot be used. {question.problem}")

    def _edited_arguments(self, tool: Tool, call: ToolCall, answer: Answer) -> Json | None:
        """The arguments as the user edited them, or None if unchanged. Raises BadCall."""
        if answer.arguments is None:
            return None
        given = jsontext.parse(unmasked_edit(call.arguments, answer.arguments, self._masker))
        if not isinstance(given, dict):
            raise BadCall("The arguments are not a whole JSON object.")
        arguments = checked_arguments(tool.spec, given)
        tool.action(arguments)  # Raises BadCall if the call cannot be made with them.
        if jsontext.dumps(arguments) == call.arguments:
            return None
        return arguments

    def _grant(self, name: str, decision: Decision) -> _Approval:
        if decision == "once":
            return _Approval("once", "Approved by the user.")
        self._allowed.add(name)
        if decision == "run":
            return _Approval("run", "Approved by the user for this run.")
        if problem := self._save(name):
            return _Approval(
                "run", f'Approved for this run only. "Always" was not saved: {problem}.'
            )
        return _Approval("always", f"Approved by the user always, in {self._run.agent.path}.")

    def _save(self, name: str) -> str | None:
        """Saves "always" in the agent's file. Returns the problem, if there is one."""
        from mellow.runtime.tools.always import allow_always

        if self._run.agent.path is None or name not in self._entries:
            return "no agent's file lists this tool"
        try:
            allow_always(self._run.agent.path, self._entries[name], name)
        except (UsageError, OSError) as error:
            return str(error).removesuffix(".")
        return None

    def _record(self, step: Step, site: CallSite, call: ToolCall, approval: _Approval) -> None:
        text = approval.reason
        edit = None
        if approval.edited is not None:
            edit = self._masker.text(jsontext.dumps(approval.edited))
            text += f" Edited to: {edit}"
        step.finish("denied" if approval.decision == "deny" else "ok", text)
        self._run.report(
            lambda: ApprovalDecided(
                record_id=step.record.id,
                tool_name=call.name,
                tool_call_id=site.call_id,
                decision=approval.decision,
                reason=self._masker.text(approval.reason),
                args=parse_for_display(edit) if edit else None,
            )
        )
