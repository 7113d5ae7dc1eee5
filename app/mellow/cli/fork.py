"""`mellow fork`: continues a recorded run from one of its steps."""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.cli.ask import find_agent, read_standard_input
from mellow.cli.output import JsonFlag, print_json, print_stderr
from mellow.cli.running import recording, run
from mellow.cli.sending import SendFlags, terminal_asker

if TYPE_CHECKING:
    from mellow.core import Core
    from mellow.replay.fork import ChangeKind, Changes, Fork, NextCall


def _option(metavar: str, text: str, *names: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(*names, metavar=metavar, help=text)
    return option


def fork(
    reference: Annotated[
        str, typer.Argument(metavar="ID", help="A step of a run, its trace, or a replay of a step.")
    ],
    result: Annotated[str | None, _option("TEXT", "The tool call's result.")] = None,
    arguments: Annotated[str | None, _option("JSON", "Make the tool call with these.")] = None,
    message: Annotated[
        str | None, _option("TEXT", "The user's message.", "--message", "--prompt")
    ] = None,
    instructions: Annotated[str | None, _option("TEXT", "The system prompt.")] = None,
    model: Annotated[str | None, _option("PROVIDER/MODEL", "Go on with this model.")] = None,
    parameters: Annotated[str | None, _option("JSON", "All the model's parameters.")] = None,
    agent: Annotated[
        str | None, _option("NAME|FILE", "Take tools and requirements from this agent.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Continue a run from one of its steps, with something changed.

    The fork is a new trace, and earlier steps are reused. Given a replay, the run goes on with
    what the replay got back. One value may be -, for standard input.
    """
    given: dict[ChangeKind, str | None] = {
        "result": result,
        "arguments": arguments,
        "message": message,
        "instructions": instructions,
        "model": model,
        "parameters": parameters,
    }
    if list(given.values()).count("-") > 1:
        raise UsageError("Only one option can be read from standard input.")
    changes = {}
    for name, text in given.items():
        if text == "-":
            changes[name] = read_standard_input()
        elif text is not None:
            changes[name] = text
    # What a tool or a plugin prints is no part of the answer.
    with redirect_stdout(sys.stderr):
        run(_fork(reference, changes, agent, as_json))


async def _fork(reference: str, changes: "Changes", agent: str | None, as_json: bool) -> None:
    from mellow.replay.fork import NextCall, continue_from, find_step, fork_at, is_replay

    async with recording() as core:
        record = await find_step(core.log, reference)
        if is_replay(record) and not changes and not agent:
            ready = await continue_from(core, record, terminal_asker())
        else:
            found = find_agent(core, agent) if agent else None
            ready = await fork_at(core, record, changes, found, terminal_asker())
        if isinstance(ready, NextCall):
            await _send_next_call(core, ready, as_json)
        else:
            await _run_fork(core, ready, as_json)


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
