"""Finds the program that reaches the user's clipboard, if there is one."""

import os
import shutil

_COMMANDS = (
    (None, ("pbcopy",)),
    ("WAYLAND_DISPLAY", ("wl-copy",)),
    ("DISPLAY", ("xclip", "-selection", "clipboard")),
    ("DISPLAY", ("xsel", "--clipboard", "--input")),
)


def copying_command() -> tuple[str, ...] | None:
    """The command that copies its input to the clipboard, if one is installed.

    Over SSH there is none: the clipboard is on another machine.
    """
    if "SSH_CONNECTION" in os.environ:
        return None
    for variable, command in _COMMANDS:
        has_display = variable is None or variable in os.environ
        if has_display and shutil.which(command[0]):
            return command
    return None
