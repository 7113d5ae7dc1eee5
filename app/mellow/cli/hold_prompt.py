"""Asks on the terminal what to do with a held request or response."""

import asyncio
import sys
import termios
from typing import Any

from mellow.base.errors import UsageError
from mellow.base.text import one_line
from mellow.cli.approval_prompt import read_line
from mellow.cli.output import print_stderr
from mellow.replay.breakpoints.session import Hold, checked_failure
from mellow.replay.pingmate.external_editor import edit_outside
from mellow.replay.pingmate.fields.field import Field
from mellow.replay.pingmate.fields.listing import likeliest_edit


async def ask_about(hold: Hold) -> None:
    """Prompts until the user releases or fails the call, or the program stops waiting."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before must not answer.
    asking = asyncio.create_task(_prompt_until_decided(hold))
    endings: list[asyncio.Future[Any]] = [asking, hold.decision]
    try:
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if asking.done():
            asking.result()
    except EOFError:
        hold.release_unchanged()
    finally:
        asking.cancel()


async def _prompt_until_decided(hold: Hold) -> None:
    print_stderr(f"\nHeld {hold}")
    while not hold.decision.done():
        for number, field in enumerate(hold.fields(), 1):
            print_stderr(
                f"{number:>4}  {field.label:<12.12} {one_line(field.summary or field.text, 60)}"
            )
        prompt = "[r] release, [e] or a number to edit, [a] answer, [f] fail: "
        try:
            await _act(hold, (await read_line(prompt)).lower())
        except UsageError as error:
            print_stderr(str(error))


async def _act(hold: Hold, typed: str) -> None:
    fields = {str(number): field for number, field in enumerate(hold.fields(), 1)}
    if typed in ("r", "release"):
        hold.release()
    elif typed in ("f", "fail"):
        hold.fail(checked_failure(await read_line("A status, or timeout [429]: ") or "429"))
    elif typed in ("a", "answer"):
        hold.answer(await read_line("The answer: "))
    elif typed in ("e", "edit"):
        await _edit(hold, likeliest_edit(hold.fields()))
    elif typed in fields:
        await _edit(hold, fields[typed])


async def _edit(hold: Hold, field: Field) -> None:
    hold.write(field, await edit_outside(field.text))
