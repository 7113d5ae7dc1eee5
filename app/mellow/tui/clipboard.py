"""Copies text to the user's clipboard, which over SSH is on another machine."""

import asyncio
import os
import subprocess
from typing import Any

from textual.app import App

from mellow.doctor.clipboard import copying_command

_TIMEOUT_SECONDS = 2


async def copy(app: App[Any], text: str) -> bool:
    """Copies the text, and returns whether that is known to have worked.

    It tries OSC 52, tmux and the system's clipboard command. Only the last can confirm.
    """
    app.copy_to_clipboard(text)
    if app.is_headless:
        return False
    if "TMUX" in os.environ:
        # By default tmux ignores OSC 52 from programs, but sends its own for a buffer.
        await asyncio.to_thread(_pipe, ("tmux", "load-buffer", "-w", "-"), text)
    command = copying_command()
    return command is not None and await asyncio.to_thread(_pipe, command, text)


def _pipe(command: tuple[str, ...], text: str) -> bool:
    """Runs the command with the text as its input, and returns whether it succeeded."""
    try:
        subprocess.run(
            command,
            input=text.encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True
