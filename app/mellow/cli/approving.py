"""Asks on the terminal whether a tool call may run."""

import asyncio
import os
import select
import sys
import termios

from mellow.base import jsontext
from mellow.base.text import as_text, visible
from mellow.cli.narration import Narrator
from mellow.cli.output import tell
from mellow.runtime.approval import Answer, Question
from mellow.runtime.events import Decision

_CHOICES = "Run it? [y] once, [r] for this run, [a] always, [n] no, [e] edit the arguments: "
_SPELLINGS: dict[Decision, tuple[str, ...]] = {
    "once": ("y", "yes", "o", "once"),
    "run": ("r", "run"),
    "always": ("a", "always"),
    "deny": ("n", "no", "d", "deny"),
}
_POLL_SECONDS = 0.02


def has_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


class TerminalApprover:
    def __init__(self, narrator: Narrator) -> None:
        self._narrator = narrator
        self._one_at_a_time = asyncio.Lock()

    async def __call__(self, question: Question) -> Answer | None:
        async with self._one_at_a_time:
            # What was typed before the question must not answer it.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            if question.problem:
                tell(f"That edit cannot be used. {question.problem}")
            tell(f"{visible(question.agent)} wants to call {visible(question.tool)}")
            tell(f"  {visible(question.arguments)}\n  {visible(question.action)}")
            try:
                with self._narrator.silent():
                    return await _answer()
            except EOFError:
                tell("")
                return Answer("deny")


async def _answer() -> Answer:
    while True:
        typed = (await read_line(_CHOICES)).lower()
        for decision, spellings in _SPELLINGS.items():
            if typed in spellings:
                return Answer(decision)
        if typed in ("e", "edit") and (arguments := await _edited_arguments()):
            return Answer("once", arguments)


async def _edited_arguments() -> str:
    while typed := await read_line("Arguments as JSON, or nothing to go back: "):
        if isinstance(jsontext.parse(typed), dict):
            break
        tell('That is not a JSON object. Write it on one line, like {"sku": "AB-100"}.')
    return typed


async def read_line(prompt: str) -> str:
    """`input` would stop the event loop, and with it the calls that need no approval."""
    print(prompt, end="", file=sys.stderr, flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        await asyncio.sleep(_POLL_SECONDS)
    if not (typed := os.read(sys.stdin.fileno(), 65536)):
        raise EOFError
    return as_text(typed).strip()
