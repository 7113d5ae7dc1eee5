"""`mellow fork`: continues a recorded run from one of its steps."""

import sys
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Annotated, NamedTuple, TextIO

import typer

from mellow.base.errors import UsageError
from mellow.cli.ask import find_agent, read_standard_input
from mellow.cli.output import JsonFlag, print_json, print_lines_stderr, print_stderr
from mellow.cli.run import IgnoreOption
from mellow.cli.running import recording, run
from mellow.cli.sending import SendFlags, confirm, terminal_asker

if TYPE_CHECKING:
    from mellow.base.records import Record
    from mellow.core import Core
    from mellow.replay.fork import ChangeKind, Changes, Fork, NextCall


def _option(metavar: str, text: str, *names: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(*names, metavar=metavar, help=text)
    return option


ResultOption = Annotated[str | None, _option("TEXT", "The tool call's result.")]
ArgumentsOption = Annotated[str | None, _option("JSON", "Make the tool call with these.")]
MessageOption = Annotated[
    str | None, _option("TEXT", "The user's message.", "--message", "--prompt")
]
InstructionsOption = Annotated[str | None, _option("TEXT", "The system prompt.")]
AddInstructionsOption = Annotated[str | None, _option("TEXT", "Add this to the system prompt.")]
ModelOption = Annotated[str | None, _option("PROVIDER/MODEL", "Go on with this model.")]
ParametersOption = Annotated[str | None, _option("JSON", "The model's parameters.")]
AgentOption = Annotated[
    str | None, _option("NAME|FILE", "Take tools and requirements from this agent.")
]
LiveOption = Annotated[
    str | None,
    _option("FILTER", "Let a program's matching requests out, if the recording lacks them."),
]
ResetOption = Annotated[
    str | None, _option("CMD", "Restore a program's folder with this before each rerun.")
]
YesFlag = Annotated[bool, typer.Option("--yes", "-y", help="Start a program without asking.")]


def read_changes(given: "dict[ChangeKind, str | None]") -> "Changes":
    """The changes that options give. One value may be -, for standard input."""
    if list(given.values()).count("-") > 1:
        raise UsageError("Only one option can be read from standard input.")
    changes = {}
    for name, text in given.items():
        if text == "-":
            changes[name] = read_standard_input()
        elif text is not None:
            changes[name] = text
    return changes


def fork(
    reference: Annotated[
        str, typer.Argument(metavar="ID", help="A step of a run, its trace, or a replay of a step.")
    ],
    result: ResultOption = None,
    arguments: ArgumentsOption = None,
    message: MessageOption = None,
    instructions: InstructionsOption = None,
    add_instructions: AddInstructionsOption = None,
    model: ModelOption = None,
    parameters: ParametersOption = None,
    agent: AgentOption = None,
    live: LiveOption = None,
    ignore: IgnoreOption = None,
    reset: ResetOption = None,
    yes: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Continue a run from one of its steps, with something changed.

    The fork is a new trace, and earlier steps are reused. A program that `mellow run` recorded is
    started again, and its tools' requests are answered from the recording. Given a replay, the run
    goes on with what the replay got back. One value may be -, for standard input.
    """
    changes = read_changes(
        {
            "result": result,
            "arguments": arguments,
            "message": message,
            "instructions": instructions,
            "model": model,
            "parameters": parameters,
        }
    )
    # What a tool or a plugin prints is no part of the answer.
    flags = _ProgramFlags(live, ignore or [], reset, yes, sys.stdout)
    with redirect_stdout(sys.stderr):
        run(_fork(reference, changes, add_instructions, agent, flags, as_json))


class _ProgramFlags(NamedTuple):
    """What only the fork of a program needs."""

    live: str | None
    ignore: list[str]
    reset: str | None
    yes: bool
    stdout: TextIO


async def _fork(
    reference: str,
    changes: "Changes",
    added: str | None,
    agent: str | None,
    flags: _ProgramFlags,
    as_json: bool,
) -> None:
    from mellow.base.records import RUNTIME_SOURCES
    from mellow.replay.fork import NextCall, continue_from, find_step, fork_at, is_replay

    async with recording() as core:
        record = await find_step(core.log, reference)
        if added is not None:
            from mellow.replay.rerun import Rerunner

            changes = await Rerunner(core).with_added_instructions(record, changes, added)
        if record.source not in RUNTIME_SOURCES and not is_replay(record):
            if agent:
                raise UsageError("--agent is for a run of Mellow's runtime, and this is none.")
            await _fork_program(core, record, changes, flags, as_json)
            return
        if flags.live:
            raise UsageError("--live is for a program. Mellow's runtime asks about each call.")
        if is_replay(record) and not changes and not agent:
            ready = await continue_from(core, record, terminal_asker())
        else:
            found = find_agent(core, agent) if agent else None
            ready = await fork_at(core, record, changes, found, terminal_asker())
        if isinstance(ready, NextCall):
            await _send_next_call(core, ready, as_json)
        else:
            await _run_fork(core, ready, as_json)


async def _fork_program(
    core: "Core", step: "Record", changes: "Changes", flags: _ProgramFlags, as_json: bool
) -> None:
    from mellow.replay.rerun import Rerunner
    from mellow.views.rerun import plan_lines, result_lines

    def pass_on(stream: str, data: bytes) -> None:
        target = flags.stdout if stream == "stdout" and not as_json else sys.stderr
        with suppress(OSError):  # A reader that has left must not stop the run.
            target.buffer.write(data)
            target.flush()

    with Rerunner(core, terminal_asker(), ignore=flags.ignore, reset=flags.reset) as rerunner:
        plan = await rerunner.plan(step, changes, live=flags.live)
        plan = await rerunner.with_folder_note(plan)
        print_lines_stderr(plan_lines(plan))
        if not flags.yes:
            confirm("Start it?", "Pass --yes to start it without being asked.")
        result = await rerunner.run(plan, on_output=pass_on)
    print_lines_stderr(result_lines(result))
    if as_json:
        notes = [*plan.notes, *result.notes]
        print_json(result.as_json() | {"forked_from": plan.trace_id, "notes": notes})
    if result.outcome != "ok":
        raise typer.Exit(1)


async def _run_fork(core: "Core", fork: "Fork", as_json: bool) -> None:
    from mellow.capture.events import Notice
    from mellow.cli.ask import approver_for, raise_if_failed
    from mellow.cli.narration import Narrator

    narrator = Narrator(core.capture.caught_up_masker(), streams=False)
    printed_notes = len(fork.notes)
    print_stderr(fork.summary)
    _print_notes(fork.notes)
    with core.bus.subscribe(Notice) as notices:
        answered = await fork.run("cli", approver_for(core, narrator), narrator.on_event)
    _print_notes(fork.notes[printed_notes:])
    if as_json:
        origin = {"forkedFrom": fork.origin_trace_id, "notes": fork.notes}
        print_json(answered.result.model_dump() | origin)
    else:
        narrator.finish(answered.result)
        print_stderr(f"Compare it with the original: mellow diff {fork.trace_id[:12]}")
    raise_if_failed(answered, notices.take().events)


async def _send_next_call(core: "Core", call: "NextCall", as_json: bool) -> None:
    original = call.draft.original
    if original:
        print_stderr(
            f"Sending {original.reference} again, with the new response as the tool's result."
        )
    _print_notes(call.notes)
    if not await SendFlags(as_json=as_json).deliver(core, call.draft):
        raise typer.Exit(1)


def _print_notes(notes: list[str]) -> None:
    for note in notes:
        print_stderr(f"⚠ {note}")
