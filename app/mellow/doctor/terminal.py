"""Checks the terminal, and how a copy would reach the clipboard."""

import locale
import os
from contextlib import suppress

from mellow.doctor.check import Check
from mellow.doctor.clipboard import copying_command

_SMALLEST = os.terminal_size((80, 24))


def check_terminal() -> Check:
    size = _size()
    if size is None:
        return Check("terminal", "not tried", "this is not running in one.")
    name = os.environ.get("TERM", "")
    if name in ("", "dumb"):
        detail = f"TERM is {name or 'not set'}, so the dashboard cannot be drawn."
        return Check("terminal", "warning", detail, "`export TERM=xterm-256color`")
    # Python takes the C locale for UTF-8, but a locale that names another encoding is believed.
    encoding = locale.getencoding()
    if encoding.lower().replace("-", "") != "utf8":
        detail = f"The locale's encoding is {encoding}, so lines and marks may be garbled."
        return Check("terminal", "warning", detail, "`export LC_ALL=C.UTF-8`")
    facts = f"{name}, {size.columns}×{size.lines}, {_colours(name)}"
    if "TMUX" in os.environ:
        facts += ", in tmux"
    if "SSH_CONNECTION" in os.environ:
        facts += ", over SSH"
    if size.columns < _SMALLEST.columns or size.lines < _SMALLEST.lines:
        return Check("terminal", "warning", f"{facts}.", "Make it at least 80×24.")
    return Check("terminal", "ok", f"{facts}.")


def check_clipboard() -> Check:
    """Say how copying works here. It is not tried, as that would replace what was copied."""
    command = copying_command()
    if command:
        return Check("clipboard", "not tried", f"a copy by {command[0]} would replace yours.")
    advice = "If nothing pastes after y, Y saves to a file."
    if os.environ.get("TERM_PROGRAM") == "Apple_Terminal" or os.environ.get("TERM") == "linux":
        return Check("clipboard", "warning", "This terminal ignores copies (OSC 52).", advice)
    route = "tmux and OSC 52" if "TMUX" in os.environ else "OSC 52"
    return Check("clipboard", "not tried", f"copies go by {route}, which cannot confirm.")


def _size() -> os.terminal_size | None:
    for stream in (1, 2, 0):
        with suppress(OSError):
            return os.get_terminal_size(stream)
    return None


def _colours(name: str) -> str:
    if os.environ.get("NO_COLOR"):
        return "no colour"
    if os.environ.get("COLORTERM", "").lower() in ("truecolor", "24bit"):
        return "true colour"
    if "256" in name:
        return "256 colours"
    return "16 colours"
