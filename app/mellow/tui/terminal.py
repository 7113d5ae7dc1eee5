"""Terminal input and output that survive invalid bytes and a hang-up."""

import codecs
import io
import os
import re
import select
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_POLL_SECONDS = 0.1
_READ_SIZE = 4096
# The old mouse protocol sends the button and position as raw bytes, which Textual cannot read.
_X10_MOUSE_REPORT = re.compile(rb"\x1b\[M...", re.DOTALL)
_BEFORE_ESCAPE = re.compile("(?=\x1b)")


class TerminalDriver(LinuxDriver):
    """Textual's driver with another input loop.

    Textual's own spins at the end of input, and crashes on input that it cannot parse.
    """

    def run_input_thread(self) -> None:
        parser = XTermParser()
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        while not self.exit_event.is_set():
            data = self._read()
            if data is None:
                # A parent such as make does not pass the hang-up on.
                os.kill(os.getpid(), signal.SIGHUP)
                return
            text = decoder.decode(_X10_MOUSE_REPORT.sub(b"", data))
            for piece in filter(None, _BEFORE_ESCAPE.split(text)):
                try:
                    messages = list(parser.feed(piece))
                except (ValueError, OverflowError):  # A garbled escape sequence.
                    parser = XTermParser()
                    continue
                for message in messages:
                    self.process_message(message)
            for message in parser.tick():
                self.process_message(message)

    def _read(self) -> bytes | None:
        """What has been typed, which may be nothing. None once the terminal is gone."""
        try:
            readable, _, _ = select.select([self.fileno], [], [], _POLL_SECONDS)
            if not readable:
                return b""
            return os.read(self.fileno, _READ_SIZE) or None
        except BlockingIOError:
            return b""
        except OSError:
            return None


class _Output(io.FileIO):
    """An output file that ignores a failed write, as between a hang-up and its SIGHUP.

    The error would end Textual's writing thread, and the app would then wait for it for ever.
    """

    def write(self, data: "ReadableBuffer") -> int:
        rest = memoryview(data)
        with suppress(OSError):
            while rest:
                rest = rest[os.write(self.fileno(), rest) :]
        return len(memoryview(data))


def guard_output() -> None:
    """Replaces the stream that Textual paints to with one that ignores failed writes."""
    stream = io.TextIOWrapper(_Output(2, "w", closefd=False), "utf-8", errors="replace")
    sys.__stderr__ = stream  # type: ignore[misc]


def discard_output() -> None:
    """Sends output to the null device, since writing to a lost terminal would fail or block."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (1, 2):
        os.dup2(nowhere, stream)
    os.close(nowhere)
