"""Data goes to standard output, and messages to standard error."""

import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, TextIO

import typer

from mellow.base import jsontext
from mellow.base.text import Line, Tone, visible, visible_json, visible_lines

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_DATA = sys.stdout
"""Still standard output while `print` is pointed elsewhere."""
_reader_has_left = threading.Event()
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


def tell(message: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(visible_lines(message), file=sys.stderr, flush=True)


def write(data: bytes) -> None:
    try:
        _DATA.buffer.write(data)
        _DATA.buffer.flush()
    except BrokenPipeError:
        # The reader has all it wants, as `head` does. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _DATA.fileno())
        _reader_has_left.set()


def stop_if_unread() -> None:
    """For a command that only lists. Any other goes on, so that its exit status is true."""
    if _reader_has_left.is_set():
        raise typer.Exit


def print_json(*documents: Any) -> None:
    """One to a line."""
    text = "".join([f"{jsontext.dumps(document)}\n" for document in documents])
    write(visible_json(text).encode())


def print_lines(lines: Iterable[Line]) -> None:
    write(_painted(lines, _DATA).encode())


def tell_lines(lines: Iterable[Line]) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(_painted(lines, sys.stderr), end="", file=sys.stderr, flush=True)


def _painted(lines: Iterable[Line], stream: TextIO) -> str:
    colours = _COLOURS if stream.isatty() and not os.environ.get("NO_COLOR") else {}

    def painted(line: Line) -> str:
        return "".join(
            f"\x1b[{colours[tone]}m{visible(text)}\x1b[0m" if tone in colours else visible(text)
            for text, tone in line
        )

    return "".join([f"{painted(line).rstrip()}\n" for line in lines])


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    print_lines([("".join(map(str.ljust, row, widths)), "plain")] for row in rows)
