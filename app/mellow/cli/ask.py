"""`mellow ask`: runs an agent once. `mellow fork` shares some of its parts."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import typed_path
from mellow.cli.output import JsonFlag, print_json, print_stderr
from mellow.cli.running import recording, run
from mellow.cli.sending import terminal_asker

if TYPE_CHECKING:
    from mellow.capture.events import Notice
    from mellow.cli.narration import Narrator
    from mellow.core import Core
    from mellow.runtime.agents import Agent
    from mellow.runtime.approval import Approver
    from mellow.runtime.runtime import RunReport

LONGEST_PROMPT = 16 * 2**20


def ask(
    agent: Annotated[
        str,
        typer.Argument(metavar="AGENT", help="An agent's name, a .toml file, or provider/model."),
    ],
    prompt: Annotated[
        str, typer.Argument(metavar="PROMPT", help="The message, or - for standard input.")
    ],
    thread: Annotated[
        str | None, typer.Option(metavar="ID", help="Go on with this thread, or start it.")
    ] = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Show the lines of the eight debug plugins.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run an agent once.

    Its answer goes to standard output, and its steps to standard error.
    """
    message = read_standard_input() if prompt == "-" else prompt
    if not message.strip():
        raise UsageError("The prompt is empty. Write something to ask.")
    if thread == "":
        raise UsageError("--thread is empty. Give an id, or leave the option out.")
    plugins = _debug_plugins() if debug else nullcontext()
    # What a tool or a plugin prints is no part of the answer.
    with plugins, redirect_stdout(sys.stderr):
        run(_ask(agent, message, thread, as_json=as_json, debug=debug))


def read_standard_input() -> str:
    """Standard input as text, without a BOM, CRLF or blank lines at either end."""
    data = sys.stdin.buffer.read(LONGEST_PROMPT + 1) if sys.stdin else b""
    if len(data) > LONGEST_PROMPT:
        raise UsageError(f"The prompt is over {LONGEST_PROMPT // 2**20} MB. Give a shorter one.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").strip("\n")
    except UnicodeDecodeError:
        raise UsageError("Standard input is not UTF-8 text. Save the prompt as UTF-8.") from None


def _debug_plugins() -> AbstractContextManager[None]:
    """Registers the built-in debug plugins, and sends their log to standard error."""
    import logging

    from mellow.plugins import builtin_debug, registered

    logger = logging.getLogger(builtin_debug.__name__)
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    return registered(builtin_debug.ALL)


def find_agent(core: "Core", name: str) -> "Agent":
    """The agent for an argument: a .toml file, an agent's name, or provider/model."""
    from mellow.runtime.agents import read_agent

    if name.lower().endswith(".toml"):
        return read_agent(typed_path(name).absolute())
    return core.runtime.agent(name)


async def _ask(
    name: str, message: str, thread_id: str | None, *, as_json: bool, debug: bool
) -> None:
    from mellow.capture.events import Notice
    from mellow.cli.narration import Narrator

    async with recording() as core:
        agent = find_agent(core, name)
        # Text can be streamed only if no tool call can follow it and no requirement can reject it.
        is_final = not (agent.file.tools or agent.file.notes or agent.file.requirements)
        # On one screen, debug lines would land in the middle of the answer.
        narrator = Narrator(
            core.capture.caught_up_masker(), streams=is_final and not as_json and not debug
        )
        with core.bus.subscribe(Notice) as notices:
            answered = await core.runtime.answer(
                agent,
                message,
                source="cli",
                thread_id=thread_id,
                listener=narrator.on_event,
                approver=approver_for(core, narrator),
                asker=terminal_asker(),
                may_retract=not narrator.streams,
            )
    result = answered.result
    if as_json:
        print_json(result.model_dump())
    else:
        narrator.finish(result)
    raise_if_failed(answered, notices.take().events)


def approver_for(core: "Core", narrator: "Narrator") -> "Approver":
    """Asks on the terminal if there is one, and otherwise on an open dashboard."""
    from mellow.cli.approval_prompt import TerminalApprover, has_terminal
    from mellow.runtime.approval import ask_dashboards

    if has_terminal():
        return TerminalApprover(narrator)
    return ask_dashboards(core.bridge)


def raise_if_failed(answered: "RunReport", notices: Iterable["Notice"]) -> None:
    """Prints the error notices, and raises the run's error if it failed."""
    result = answered.result
    for notice in notices:
        if notice.level == "error":
            print_stderr(notice.text)
    if result.outcome == "ok":
        return
    if isinstance(answered.error, UsageError):
        raise UsageError(result.error)
    raise MellowError(result.error)
