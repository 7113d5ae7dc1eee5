"""Printing for commands. Data goes to standard output, and messages to standard error."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, TextIO

import typer

from mellow.base import jsontext
from mellow.base.text import Line, Tone, visible, visible_json, visible_lines

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ForceFlag = Annotated[
    bool, typer.Option("--force", help="Replace FILE even if it is not an earlier export.")
]

_STDOUT = sys.stdout
"""The real standard output, even while `sys.stdout` is redirected."""
_pipe_is_closed = threading.Event()
_COLOURS: dict[Tone, str] = {
    "strong": "1",
    "heading": "1",
    "muted": "2",
    "accent": "35",
    "key": "34",
    "literal": "36",
    "good": "32",
    "warning": "33",
    "bad": "31",
    "added": "32",
    "removed": "31;9",
}


def print_stderr(message: str) -> None:
    """Prints a message for the user, with control characters made visible."""
    with suppress(OSError):  # The terminal may be gone.
        print(visible_lines(message), file=sys.stderr, flush=True)


def write(data: bytes) -> None:
    """Writes bytes to standard output. A closed pipe is not an error."""
    try:
        _STDOUT.buffer.write(data)
        _STDOUT.buffer.flush()
    except BrokenPipeError:
        # The reader has all it wants, as `head` does. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT.fileno())
        _pipe_is_closed.set()


def exit_if_pipe_closed() -> None:
    """Exits if the reader has closed standard output, as `head` does.

    Only commands that list call this. Others run to their end, so that the exit status is true.
    """
    if _pipe_is_closed.is_set():
        raise typer.Exit


def print_json(*documents: Any) -> None:
    """Prints each document as one line of JSON."""
    text = "".join([f"{jsontext.dumps(document)}\n" for document in documents])
    write(visible_json(text).encode())


def print_lines(lines: Iterable[Line]) -> None:
    write(_render(lines, _STDOUT).encode())


def print_lines_stderr(lines: Iterable[Line]) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(_render(lines, sys.stderr), end="", file=sys.stderr, flush=True)


def _render(lines: Iterable[Line], stream: TextIO) -> str:
    """The lines as text, in colour if the stream is a terminal and NO_COLOR is not set."""
    colours = _COLOURS if stream.isatty() and not os.environ.get("NO_COLOR") else {}

    parts = []
    for line in lines:
        rendered = ""
        for text, tone in line:
            if tone in colours:
                rendered += f"\x1b[{colours[tone]}m{visible(text)}\x1b[0m"
            else:
                rendered += visible(text)
        parts.append(f"{rendered.rstrip()}\n")
    return "".join(parts)


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    print_lines([("".join(map(str.ljust, row, widths)), "plain")] for row in rows)


class LiveBlock:
    """Lines at the end of a terminal's standard error, which are redrawn in place."""

    def __init__(self) -> None:
        self._shown = ""

    def show(self, lines: Iterable[Line]) -> None:
        """Each line must fit the terminal's width. No lines erase the block."""
        text = _render(lines, sys.stderr)
        if text != self._shown and sys.stderr.isatty():
            up = "\x1b[A" * self._shown.count("\n")
            self._shown = text
            with suppress(OSError):
                print(f"\r{up}\x1b[J{text}", end="", file=sys.stderr, flush=True)


def show_status(text: str) -> None:
    """Rewrites the last line of standard error, if that is a terminal. An empty text erases it."""
    if sys.stderr.isatty():
        fitting = visible(text)[: shutil.get_terminal_size().columns - 1]
        with suppress(OSError):
            print(f"\r{fitting}\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def terminal_progress(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Gives a callback that shows a percentage on one line, which is erased at the end.

    It gives None if standard error is not a terminal.
    """
    if not sys.stderr.isatty():
        yield None
        return
    try:
        yield lambda done, total: show_status(f"{label} {done / max(total, done, 1):.0%}")
    finally:
        show_status("")
