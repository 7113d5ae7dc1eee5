"""Plans and runs reruns. One `Rerunner` serves many at once, and reads each run only once."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from mellow.analysis.traces import label_run
from mellow.base import jsontext
from mellow.base.addresses import origin_of
from mellow.base.errors import UsageError
from mellow.base.ignore_rules import IgnoreRules
from mellow.base.labels import Labels
from mellow.base.records import (
    RUNTIME_SOURCES,
    Content,
    Entry,
    Payload,
    Record,
    Source,
    header,
    new_trace_id,
)
from mellow.base.text import well_formed
from mellow.capture.exchange import Request
from mellow.capture.http.aws_signing import is_signed, signer_for
from mellow.capture.masking import Asker, Restorer
from mellow.capture.request import RequestCopy
from mellow.core import Core
from mellow.dialects.reading import request_of
from mellow.dialects.request_editing import ModelRequest
from mellow.ingest.run.command import recorded_line, restored_command
from mellow.ingest.run.offline.playback import LiveRules
from mellow.ingest.run.unattended import Launcher, OnOutput
from mellow.replay.breakpoints.matching import request_filter
from mellow.replay.fork import Changeable, Changes, changeable_at, fork_at, is_replay
from mellow.replay.rerun.edits import Edit
from mellow.replay.rerun.folders import Leftovers, about_leftovers, reset_folder
from mellow.replay.rerun.plan import Plan, Result
from mellow.replay.rerun.program import (
    CannotRerun,
    ProgramPlan,
    RecordedProgram,
    checked_folder,
    unmasked_changes,
)
from mellow.runtime.agents import Agent
from mellow.runtime.approval import Answer, Question
from mellow.store.errors import LogError
from mellow.store.filters import Filter
from mellow.store.read.inflight_filter import verdict
from mellow.store.read.labels import labels_of
from mellow.store.read.steps import records_by_id
from mellow.store.read.traces import records_in_trace

_CHANGES = "changes"
"""The header of a rerun's root record that holds its step and its changes."""
_SPACED_JSON = re.compile(rb'\{"[^"]*": ')
_METHOD_AND_URL = re.compile(r"(\S+) (https?://\S+?),?(?: |\Z)")
_PROGRAMS_KEPT = 32
_NOT_APPLIED = "No request had a place for the changes, so the run was as without them."


@dataclass(frozen=True, slots=True, kw_only=True)
class _RuntimePlan(Plan):
    step: Record
    changes: Changes = field(repr=False)
    edits: Sequence[Edit]
    agent: Agent | None
    live: Filter | None


class Rerunner:
    """Reruns programs that `mellow run` recorded, and runs of Mellow's runtime."""

    def __init__(
        self,
        core: Core,
        asker: Asker | None = None,
        source: Source = "cli",
        *,
        ignore: Sequence[str] = (),
        reset: str | None = None,
    ) -> None:
        """`asker` is asked for a masked secret. `source` is for the runtime's records.

        `ignore` has rules as `--ignore` takes them, which add to those of the settings. `reset` is
        a shell command to run in a program's folder before each rerun.
        """
        self._ignore = IgnoreRules.parse([*core.settings.current().replay.ignore, *ignore])
        self._core = core
        self._asker = asker
        self._source = source
        self._reset = reset
        self._leftovers = Leftovers(core.log)
        self._launcher = Launcher(core)
        self._programs: dict[str | None, RecordedProgram] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._launcher.close()

    async def run_of(self, trace_id: str) -> Record:
        """The record to plan from, for a rerun of a whole trace from its start."""
        records = await records_in_trace(self._core.log, trace_id, 0)
        if not records:
            raise CannotRerun(f"There is no trace {trace_id}.")
        return min(records, key=lambda one: (one.kind != "run", one.started_us))

    async def changeable_at(self, step: Record) -> list[Changeable]:
        """What the user can change at a step, the likeliest first. Raises UsageError."""
        if step.source in RUNTIME_SOURCES or is_replay(step):
            return await changeable_at(self._core, step)
        return (await self._program(step)).changeable_at(step)

    async def with_added_instructions(self, step: Record, changes: Changes, text: str) -> Changes:
        """The changes, with a paragraph added to the step's system prompt. Raises UsageError."""
        if not text.strip():
            raise UsageError("The instructions to add are empty. Write some.")
        present = changes.get("instructions")
        if present is None:
            parts = await self.changeable_at(step)
            present = next((part.text for part in parts if part.kind == "instructions"), "")
        return {**changes, "instructions": f"{present.rstrip()}\n\n{text.strip()}".lstrip()}

    async def plan(
        self,
        step: Record,
        changes: Changes | None = None,
        *,
        edits: Sequence[Edit] = (),
        live: str | None = None,
        agent: Agent | None = None,
    ) -> Plan:
        """Checks a rerun from a step, or from the start if `step` is the run. Nothing is sent.

        `edits` apply to each live model request, after `changes`. `live` is a filter for the
        requests that may go out though the recording lacks them. `agent` is for the runtime.
        Raises CannotRerun, or UsageError for a step or a change that will not do.
        """
        changes = {kind: well_formed(text) for kind, text in (changes or {}).items()}
        allowed = request_filter(live) if live else None
        plan: Plan
        if step.source in RUNTIME_SOURCES or is_replay(step):
            plan = await self._plan_runtime(step, changes, edits, allowed, agent)
        elif agent:
            raise UsageError("Only a run of Mellow's runtime takes an agent.")
        else:
            program = await self._program(step)
            plan = await self._plan_program(program, step, changes, edits, allowed)
        labels = (await labels_of(self._core.log, [plan.trace_id])).get(plan.trace_id)
        return replace(plan, case=labels.given_case if labels else None, live_filter=live)

    async def folder_problem(self, plan: Plan) -> str | None:
        """Why a rerun that started now would mislead: its folder has an earlier run's changes."""
        if not isinstance(plan, ProgramPlan) or plan.reset:
            return None
        files = await self._leftovers.in_folder(Path(plan.to_start.folder or ""), plan.original)
        return about_leftovers(files) if files else None

    async def with_folder_note(self, plan: Plan) -> Plan:
        """The plan with any `folder_problem` as a note, for a single fork that the user watches."""
        problem = await self.folder_problem(plan)
        return replace(plan, notes=[*plan.notes, problem]) if problem else plan

    async def check_folder(self, plan: Plan) -> None:
        """Raises UsageError if there is a `folder_problem`."""
        problem = await self.folder_problem(plan)
        if problem:
            raise UsageError(problem)

    async def run(
        self,
        plan: Plan,
        *,
        seconds: float | None = None,
        labels: Labels | None = None,
        trace_id: str | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """Runs a plan as a new trace, and asks nobody anything.

        A run that takes more than `seconds` is stopped, and has failed. Cancelling the task stops
        the program and its children. Give a `trace_id` to watch the trace from its first step.
        Raises MellowError if the command cannot be started, or the reset fails.
        """
        trace_id = trace_id or new_trace_id()
        labels = labels or Labels()
        labels = replace(labels, case=labels.case or plan.case)
        if isinstance(plan, _RuntimePlan):
            result = await self._run_runtime(plan, seconds, trace_id)
            if labels != Labels():
                await label_run(self._core, trace_id, labels)
            return result
        assert isinstance(plan, ProgramPlan)
        if self._reset:
            await reset_folder(self._reset, Path(plan.to_start.folder or ""))
        editor = _Editor([*plan.inherited, *plan.wire.edits])
        rules = plan.rules._replace(edit=editor, earlier_edit=_Editor(plan.inherited))
        ended = await self._launcher.run(
            plan.to_start,
            plan.recording.for_trial(plan.wire.live_from_us, plan.wire.answers),
            rules,
            trace_id,
            labels,
            details=[(_CHANGES, plan.stored_changes)] if plan.stored_changes else [],
            seconds=seconds,
            on_output=on_output,
        )
        misses = ended.playback.misses
        notes = []
        if plan.wire.edits and not editor.has_changed and not misses:
            notes.append(_NOT_APPLIED)
        return Result(
            trace_id=trace_id,
            outcome=ended.outcome,
            error=None if ended.outcome == "ok" else ended.reason,
            status=ended.status,
            output=ended.stdout,
            error_output=ended.stderr,
            blocked_by=misses[0].request if misses else None,
            misses=misses,
            notes=notes,
        )

    async def _program(self, step: Record) -> RecordedProgram:
        program = self._programs.get(step.trace_id)
        if program is None or step.source == "import":
            program = await RecordedProgram.load(self._core, step, self._ignore)
            self._programs[step.trace_id] = program
            if len(self._programs) > _PROGRAMS_KEPT:
                del self._programs[next(iter(self._programs))]
        return program

    async def _plan_program(
        self,
        program: RecordedProgram,
        step: Record,
        changes: Changes,
        edits: Sequence[Edit],
        allowed: Filter | None,
    ) -> ProgramPlan:
        masker = self._core.capture.caught_up_masker()
        restorer = Restorer(masker, self._asker, changes.values())
        notes: list[str] = []
        command = checked_folder(await restored_command(program.root, masker, restorer), notes)
        changes = await unmasked_changes(changes, restorer)
        wire = await program.on_the_wire(self._core, step, changes)
        wire.edits += edits
        inherited = await self._inherited_edits(program, restorer)
        stored = ""
        if changes or inherited:
            masked = {kind: masker.text(text) for kind, text in changes.items()}
            stored = jsontext.dumps({"step": step.id, "changes": masked})
        root = program.root.record
        place = "its start" if step.kind == "run" else step.reference
        summary = f"Forking {(root.trace_id or '')[:8]} from {place}"
        if changes:
            summary += f", with {' and '.join(f'your {kind}' for kind in changes)}"
        calls = [call.record for call in program.calls]
        return ProgramPlan(
            original=root,
            summary=f"{summary}.",
            live_calls=[call for call in calls if call.started_us >= wire.live_from_us],
            notes=notes,
            command=recorded_line(program.root),
            folder=masker.text(well_formed(command.folder or "")),
            reset=self._reset and masker.text(well_formed(self._reset)),
            to_start=command,
            recording=program.recording,
            rules=LiveRules(unrecorded=allowed),
            wire=wire,
            inherited=inherited,
            stored_changes=stored,
        )

    async def _inherited_edits(self, program: RecordedProgram, restorer: Restorer) -> list[Edit]:
        """The edits that a run was made with, if it is a rerun. The program knows none of them."""
        stored = jsontext.parse(
            header((program.root.content.request or Payload()).headers, _CHANGES)
        )
        if not stored:
            return []
        found = await records_by_id(self._core.log, [stored["step"]])
        if not found:
            raise CannotRerun("This run is a fork, and its original is no longer in the log.")
        step = found[stored["step"]]
        original = await self._program(step)
        changes = await unmasked_changes(stored["changes"], restorer)
        wire = await original.on_the_wire(self._core, step, changes)
        return [*await self._inherited_edits(original, restorer), *wire.edits]

    async def _plan_runtime(
        self,
        step: Record,
        changes: Changes,
        edits: Sequence[Edit],
        allowed: Filter | None,
        agent: Agent | None,
    ) -> Plan:
        edit = partial(_edited_entry, edits) if edits else None
        fork = await fork_at(self._core, step, changes, agent, self._asker, edit=edit)
        records = await records_in_trace(self._core.log, fork.origin_trace_id, 0)
        calls = [one for one in records if one.kind == "model" and one.source == step.source]
        return _RuntimePlan(
            original=fork.original,
            summary=fork.summary,
            live_calls=[call for call in calls if call.started_us >= step.started_us],
            notes=fork.notes,
            step=step,
            changes=changes,
            edits=edits,
            agent=agent,
            live=allowed,
        )

    async def _run_runtime(
        self, plan: _RuntimePlan, seconds: float | None, trace_id: str
    ) -> Result:
        core = self._core
        edit = partial(_edited_entry, plan.edits) if plan.edits else None
        fork = await fork_at(core, plan.step, plan.changes, plan.agent, self._asker, edit=edit)
        blocked_by: list[str] = []

        async def approve(question: Question) -> Answer | None:
            request = _as_entry(question)
            if plan.live and request and await verdict(core.log, plan.live, request):
                return Answer("once")
            blocked_by.append(question.action)
            running.cancel()
            return None

        running = asyncio.create_task(fork.as_trial(trace_id).run(self._source, approve))
        try:
            await asyncio.wait([running], timeout=seconds)
        finally:
            running.cancel()
            await asyncio.wait([running])
        if not running.cancelled():
            result = running.result().result
            output = core.capture.caught_up_masker().text(result.text)
            return Result(
                trace_id=trace_id, outcome=result.outcome, error=result.error, output=output
            )
        for record in [one for one in core.bus.in_flight.values() if one.trace_id == trace_id]:
            with suppress(LogError):
                await core.recorder.settled(record)
        if blocked_by:
            error = f"Blocked: {blocked_by[0]}"
            return Result(
                trace_id=trace_id, outcome="denied", error=error, blocked_by=blocked_by[0]
            )
        return Result(trace_id=trace_id, outcome="failed", error=f"Stopped after {seconds:g} s")


class _Editor:
    """Applies edits to the model requests of one rerun."""

    def __init__(self, edits: Sequence[Edit]) -> None:
        self.has_changed = False
        self._edits = edits

    def __call__(self, request: Request, copy: RequestCopy) -> Request:
        if not self._edits or not copy.dialect or not copy.dialect.is_chat:
            return request
        body = jsontext.parse(copy.body)
        if not isinstance(body, dict):
            raise UsageError("Mellow cannot read this request, so it cannot make the changes.")
        edited = ModelRequest(copy.dialect, request.url, request.headers, body)
        for edit in self._edits:
            edit(edited)
        if not edited.is_changed:
            return request
        self.has_changed = True
        stale = ("content-encoding", "content-length")
        headers = [pair for pair in edited.headers if pair[0].lower() not in stale]
        request = Request(
            request.method, edited.url, headers, _written_like(copy.body, edited.body)
        )
        if is_signed(headers):
            return signer_for(request.url, headers).signed(request)
        return request


def _written_like(original: bytes, body: jsontext.Json) -> bytes:
    """JSON in the program's own style, since the log knows a resent history by its bytes."""
    separators = (", ", ": ") if _SPACED_JSON.match(original) else (",", ":")
    text = json.dumps(body, separators=separators, ensure_ascii=original.isascii())
    return text.encode("utf-8", "backslashreplace")


def _edited_entry(edits: Sequence[Edit], call: Entry) -> Entry:
    """A recorded call with the edits made. The runtime keeps its history, so once is enough."""
    found = request_of(call)
    if not found:
        return call
    request = ModelRequest(found[0], call.record.url or "", (), found[1])
    for edit in edits:
        edit(request)
    payload = Payload(body=jsontext.dumps(request.body).encode())
    return Entry(call.record, replace(call.content, request=payload))


def _as_entry(question: Question) -> Entry | None:
    """A tool call of the runtime as a request, for a filter to match. None if its URL is bad."""
    record = Record("", 0, "http", "cli", question.action, tool=question.tool)
    found = _METHOD_AND_URL.search(question.action)
    if found:
        method, url = found.groups()
        try:
            host = origin_of(url).authority
        except ValueError:
            return None
        record = record._replace(method=method, url=url, host=host)
    return Entry(record, Content(Payload(body=question.arguments.encode())))
