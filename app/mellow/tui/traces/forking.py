"""Asks what a fork should change, and runs it: in Mellow's runtime, or by starting a program."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from mellow.analysis.traces import load_actions
from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.records import RUNTIME_SOURCES, Record, new_trace_id
from mellow.base.text import one_line
from mellow.capture.events import Started
from mellow.core import Core
from mellow.replay.fork import Changeable, Changes, Fork, fork_at, is_replay
from mellow.replay.rerun import Plan, Rerunner, Result
from mellow.runtime.approval import Approver
from mellow.tui.model_picker import model_options
from mellow.tui.pane import Pane
from mellow.tui.prompts import PromptCancelled
from mellow.views.lines import note, paragraph
from mellow.views.rerun import live_option, plan_lines
from mellow_widgets.dialogs import Confirm, Option

T = TypeVar("T")

_MAX_ANSWER_LENGTH = 140


@dataclass(frozen=True, slots=True)
class ProgramFork:
    """The fork of a recorded program, which the user has agreed to start."""

    rerunner: Rerunner
    plan: Plan
    trace_id: str = field(default_factory=new_trace_id)


class Ending(NamedTuple):
    """What to tell the user when a fork has ended."""

    text: str
    has_failed: bool


async def choose_fork(
    pane: Pane,
    record: Record,
    agreed: set[tuple[str | None, str | None]],
    changes: Changes | None = None,
) -> Fork | ProgramFork:
    """Returns a fork at this step, ready to run. Without `changes`, it asks what to change.

    `agreed` holds the commands, with their folders, that need not be asked about again.
    """
    core = pane.source.live_core
    rerunner = Rerunner(core, pane.ask)

    async def checked(check: Callable[[Changes], Awaitable[T]]) -> T:
        if changes is not None:
            return await check(changes)
        return await _choose_change(pane, await rerunner.changeable_at(record), check)

    if record.source in RUNTIME_SOURCES or is_replay(record):
        return await checked(lambda chosen: fork_at(core, record, chosen, asker=pane.ask))
    plan = await checked(lambda chosen: rerunner.plan(record, chosen))
    notes_before = plan.notes
    plan = await rerunner.with_folder_note(plan)
    if (plan.command, plan.folder) not in agreed or plan.notes != notes_before:
        if not await pane.ask.dialog(Confirm("Start the program?", list(plan_lines(plan)))):
            raise PromptCancelled
        agreed.add((plan.command, plan.folder))
    return ProgramFork(rerunner, plan)


async def run_fork(
    core: Core, fork: Fork | ProgramFork, approver: Approver, on_event: Callable[[object], None]
) -> Ending:
    """Runs a fork to its end. `on_event` is first called once its trace can be shown."""
    if isinstance(fork, Fork):
        answered = (await fork.run("sandbox", approver, on_event)).result
        ending = answered.error or _new_answer(answered.text)
        return Ending("\n".join([*fork.notes, ending]), bool(answered.error))

    async def announce() -> None:
        async for batch in starts.batches(0):
            if any(event.record.trace_id == fork.trace_id for event in batch.events):
                on_event(fork)
                return

    with fork.rerunner as rerunner, core.bus.subscribe(Started) as starts:
        announcing = asyncio.create_task(announce())
        try:
            result = await rerunner.run(fork.plan, trace_id=fork.trace_id)
        finally:
            announcing.cancel()
    on_event(fork)
    lines = [*fork.plan.notes, *result.notes, await _program_ending(core, result)]
    return Ending("\n".join(lines), result.outcome != "ok")


async def _program_ending(core: Core, result: Result) -> str:
    if result.is_blocked:
        miss = result.misses[0]
        lines = [f"Blocked at {miss.request}. {miss.reason}"]
        # Ignoring a tool's arguments for good would let any refund pass for the recorded one.
        is_general = set(miss.rules) <= {"dates", "ids"}
        if miss.rules and (is_general or miss.asked.record.kind == "model"):
            rules = jsontext.dumps(list(miss.rules))
            lines.append(f"If the difference does not matter, set replay.ignore = {rules}.")
        elif option := live_option(result):
            lines.append(f"To let it out, run mellow fork with {option}")
        return "\n".join(lines)
    if result.error:
        last_line = result.error_output.strip().rpartition("\n")[2]
        return f"The program ended with {result.error}. {one_line(last_line, _MAX_ANSWER_LENGTH)}"
    actions = await load_actions(core.log, result.trace_id)
    return _new_answer(actions.answer or result.output)


def _new_answer(text: str) -> str:
    return f"The new answer: {one_line(text, _MAX_ANSWER_LENGTH)}"


async def _choose_change(
    pane: Pane, parts: list[Changeable], check: Callable[[Changes], Awaitable[T]]
) -> T:
    """Asks for one change until `check` takes it, and returns what that returns."""
    options = [Option[Changeable | None](part, part.label, one_line(part.text)) for part in parts]
    options.append(Option(None, "Nothing", "take this step again"))
    chosen = await pane.ask.pick("Fork here, and change", options)
    if chosen is None:
        return await check({})
    return await ask_for_change(
        pane, chosen, check, "Enter continues the run from here, as a new trace."
    )


async def ask_for_change(
    pane: Pane, chosen: Changeable, check: Callable[[Changes], Awaitable[T]], about: str
) -> T:
    """Asks for a part's new text until `check` takes it, and returns what that returns."""
    if chosen.kind == "model" and (models := await model_options(pane.source.live_core)):
        by_name: list[Option[str]] = [Option(one.label, one.label, tag=one.tag) for one in models]
        by_name.append(Option("", "Another", "type its name"))
        if name := await pane.ask.pick("Continue with", by_name):
            return await check({"model": name})
    text = chosen.text
    advice = note(about)
    while True:
        text = await pane.ask.long_text(chosen.label, advice, text)
        try:
            return await check({chosen.kind: text})
        except UsageError as error:
            advice = list(paragraph(str(error), "bad"))
