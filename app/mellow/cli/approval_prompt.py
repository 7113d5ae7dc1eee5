"""Asks on the terminal whether a tool call may run."""

import asyncio
import os
import select
import sys
import termios

from mellow.base import jsontext
from mellow.base.text import as_text, visible
from mellow.cli.narration import Narrator
from mellow.cli.output import print_stderr
from mellow.runtime.approval import Answer, Question
from mellow.runtime.events import Decision

_CHOICES = "Run it? [y] once, [r] for this run, [a] always, [n] no, [e] edit the arguments: "
_REPLIES: dict[Decision, tuple[str, ...]] = {
    "once": ("y", "yes", "o", "once"),
    "run": ("r", "run"),
    "always": ("a", "always"),
    "deny": ("n", "no", "d", "deny"),
}
_POLL_SECONDS = 0.02


def has_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


class TerminalApprover:
    """The `Approver` for a command on a terminal. It asks about one call at a time."""

    def __init__(self, narrator: Narrator) -> None:
        self._narrator = narrator
        self._one_at_a_time = asyncio.Lock()

    async def __call__(self, question: Question) -> Answer | None:
        async with self._one_at_a_time:
            # What was typed before the question must not answer it.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            if question.problem:
                print_stderr(f"That edit cannot be used. {question.problem}")
            print_stderr(f"{visible(question.agent)} wants to call {visible(question.tool)}")
            print_stderr(f"  {visible(question.arguments)}\n  {visible(question.action)}")
            try:
                with self._narrator.paused():
                    return await _ask_for_answer()
            except EOFError:
                print_stderr("")
                return Answer("deny")


async def _ask_for_answer() -> Answer:
    while True:
        typed = (await read_line(_CHOICES)).lower()
        for decision, replies in _REPLIES.items():
            if typed in replies:
                return Answer(decision)
        if typed in ("e", "edit"):
            arguments = await _ask_for_arguments()
            if arguments:
                return Answer("once", arguments)


async def _ask_for_arguments() -> str:
    """Reads a JSON object. An empty line means "go back", and is returned as it is."""
    while typed := await read_line("Arguments as JSON, or nothing to go back: "):
        if isinstance(jsontext.parse(typed), dict):
            break
        print_stderr('That is not a JSON object. Write it on one line, like {"sku": "AB-100"}.')
    return typed


async def read_line(prompt: str) -> str:
    """Reads one line from the terminal, or raises EOFError.

    Unlike `input`, it does not block the event loop, so calls that need no approval go on.
    """
    print(prompt, end="", file=sys.stderr, flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        await asyncio.sleep(_POLL_SECONDS)
    typed = os.read(sys.stdin.fileno(), 65536)
    if not typed:
        raise EOFError
    return as_text(typed).strip()
