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
from mellow.runtime.tools.display import as_value, unmasked_edit
from mellow.runtime.tools.entries import ToolEntry
from mellow.runtime.tools.repeats import Repeats
from mellow.runtime.tools.tool import BadCall, CallSite, Tool

_MOST_EDITS = 3


class Denied(Exception):
    """The message goes back to the model."""


class _Ruling(NamedTuple):
    decision: Decision
    reason: str
    edited: Json | None = None


class Permissions:
    """Those of one run."""

    def __init__(self, run: Run, entries: Mapping[str, ToolEntry], repeats: Repeats | None) -> None:
        self._run, self._entries, self._repeats = run, entries, repeats
        self._masker = run.capture.masker
        self._allowed: set[str] = set()
        self._allowed_to_repeat: set[str] = set()
        self._one_question_at_a_time = asyncio.Lock()

    async def approved(
        self, tool: Tool, offer: ToolDefinition, arguments: Json, site: CallSite
    ) -> Json:
        """The arguments to run the call with. Raises Denied, or BadCall."""
        action, repeat = tool.action(arguments), self._repeat(tool, offer, arguments)
        if tool.approval == "auto" and not repeat:
            return arguments
        call = ToolCall(site.call_id, tool.spec.name, jsontext.dumps(arguments))
        async with self._one_question_at_a_time:
            capture = self._run.capture
            step = await capture.step(
                site.context, "approval", str(call), call.arguments, call.name
            )
            with finished_on_error(step):
                ruling = await self._decide(tool, call, action, repeat)
                if repeat and ruling.decision in ("run", "always"):
                    self._allowed_to_repeat.add(call.name)
        self._record(step, site, call, ruling)
        if ruling.decision == "deny":
            raise Denied(ruling.reason)
        return arguments if ruling.edited is None else ruling.edited

    def _repeat(self, tool: Tool, offer: ToolDefinition, arguments: Json) -> str | None:
        """Why the call may repeat a side effect, if it may."""
        if not self._repeats or tool.is_read_only:
            return None
        masked = jsontext.parse(self._masker.text(jsontext.dumps(arguments)))
        return self._repeats.warning(tool.spec, offer, masked or arguments)

    async def _decide(self, tool: Tool, call: ToolCall, action: str, repeat: str | None) -> _Ruling:
        if tool.approval == "deny":
            return _Ruling("deny", "Denied: the agent's file does not allow this tool.")
        if call.name in (self._allowed_to_repeat if repeat else self._allowed):
            return _Ruling("run", "Approved by the user earlier in this run.")
        action = f"Again ({repeat}): {action}" if repeat else action
        texts = (self._run.agent.title, call.name, call.arguments, action)
        question = Question(*texts)
        if not isinstance(self._run.approver, ProgramApprover):
            question = Question(*map(self._masker.text, texts))
        for _ in range(_MOST_EDITS):
            answer = await self._run.approver(question) if self._run.approver else None
            # An approver may swallow the run's cancellation as it closes its question.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
            if answer is None:
                need = f"{repeat}, so it needs approval" if repeat else "this tool needs approval"
                return _Ruling("deny", f"Denied: {need}, and there is nobody to ask.")
            if answer.decision not in ("once", "run", "always"):
                return _Ruling("deny", "Denied by the user.")
            try:
                edited = self._edited(tool, call, answer)
            except BadCall as error:
                question = replace(question, problem=self._masker.text(str(error)))
            else:
                return self._granted(call.name, answer.decision)._replace(edited=edited)
        return _Ruling("deny", f"Denied: the user's edit cannot be used. {question.problem}")

    def _edited(self, tool: Tool, call: ToolCall, answer: Answer) -> Json | None:
        if answer.arguments is None:
            return None
        given = jsontext.parse(unmasked_edit(call.arguments, answer.arguments, self._masker))
        if not isinstance(given, dict):
            raise BadCall("The arguments are not a whole JSON object.")
        arguments = checked_arguments(tool.spec, given)
        tool.action(arguments)
        return None if jsontext.dumps(arguments) == call.arguments else arguments

    def _granted(self, name: str, decision: Decision) -> _Ruling:
        if decision == "once":
            return _Ruling("once", "Approved by the user.")
        self._allowed.add(name)
        if decision == "run":
            return _Ruling("run", "Approved by the user for this run.")
        if problem := self._save(name):
            return _Ruling("run", f'Approved for this run only. "Always" was not saved: {problem}.')
        return _Ruling("always", f"Approved by the user always, in {self._run.agent.path}.")

    def _save(self, name: str) -> str | None:
        from mellow.runtime.tools.always import allow_always

        if self._run.agent.path is None or name not in self._entries:
            return "no agent's file lists this tool"
        try:
            allow_always(self._run.agent.path, self._entries[name], name)
        except (UsageError, OSError) as error:
            return str(error).removesuffix(".")
        return None

    def _record(self, step: Step, site: CallSite, call: ToolCall, ruling: _Ruling) -> None:
        edit = None if ruling.edited is None else self._masker.text(jsontext.dumps(ruling.edited))
        told = f"{ruling.reason} Edited to: {edit}" if edit else ruling.reason
        step.finish("denied" if ruling.decision == "deny" else "ok", told)
        self._run.report(
            lambda: ApprovalDecided(
                record_id=step.record.id,
                tool_name=call.name,
                tool_call_id=site.call_id,
                decision=ruling.decision,
                reason=self._masker.text(ruling.reason),
                args=edit and as_value(edit),
            )
        )
