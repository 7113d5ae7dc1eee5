"""Prints a run's steps to standard error, and its answer to standard output."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mellow.base import jsontext
from mellow.base.text import one_line, visible_lines
from mellow.capture.masking import Masker
from mellow.cli.output import print_stderr, write
from mellow.runtime.events import (
    ApprovalDecided,
    Delivered,
    ReasoningDelta,
    Repairing,
    RequestMade,
    Retrying,
    RunEvent,
    RunResult,
    TextDelta,
    ToolCalled,
    ToolReturned,
    Validated,
    masked_event,
)


class Narrator:
    """Prints a run as it happens.

    The answer is exact. The steps are masked, because they often end up in a log file.
    """

    def __init__(self, masker: Masker, *, streams: bool) -> None:
        """With `streams`, the answer is written as it arrives, and not at the end."""
        self._masker = masker
        self.streams = streams
        self._last_written = ""
        self._buffered: list[str] | None = None

    def on_event(self, event: RunEvent) -> None:
        if isinstance(event, TextDelta) and self.streams:
            if event.replaces:
                self._end_line()
                print_stderr("The provider changed its answer. Here it is again:")
            self._write(event.text)
        if isinstance(event, TextDelta | ReasoningDelta):
            return
        lines = [one_line(line, 200) for line in _lines(masked_event(event, self._masker))]
        if self._buffered is not None:
            self._buffered += lines
        elif lines:
            print_stderr("\n".join(lines))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Holds back the steps while a question is open, so that none is taken for its subject."""
        held: list[str] = []
        self._buffered = held
        try:
            yield
        finally:
            self._buffered = None
            for line in held:
                print_stderr(line)

    def finish(self, result: RunResult) -> None:
        """Writes the answer if it was not streamed, and then the ids of the trace and thread."""
        if not self.streams:
            self._write(result.text)
        self._end_line()
        print_stderr(f"trace {result.trace_id} · thread {result.thread_id}")

    def _write(self, text: str) -> None:
        if not text:
            return
        self._last_written = text
        if os.isatty(1):
            text = visible_lines(text)
        write(text.encode())

    def _end_line(self) -> None:
        if self._last_written and not self._last_written.endswith("\n"):
            self._write("\n")


def _lines(event: RunEvent) -> list[str]:
    match event:
        case ToolCalled():
            return [f"→ {event.tool_name} {_as_text(event.args)}"]
        case RequestMade():
            return [f"⚠ {warning}" for warning in event.warnings]
        # A denial is printed as the call's result.
        case ApprovalDecided() if event.decision != "deny":
            return [f"✓ {event.tool_name}: {event.reason}"]
        case ToolReturned(success=True):
            return [f"← {event.tool_name} {event.execution_time} ms {_as_text(event.result)}"]
        case ToolReturned():
            return [f"✗ {event.tool_name}: {event.error}"]
        case Retrying():
            return [f"↻ Trying again in {event.wait_seconds:.1f} s: {event.reason}"]
        case Validated():
            return [
                f"✓ {result.requirement}"
                if result.passed
                else f"✗ {result.requirement}: {result.reason}"
                for result in event.results
            ]
        case Repairing():
            return [f"↻ Attempt {event.attempt} ({event.strategy})"]
        case Delivered(acknowledged=True):
            return [f"✓ {event.channel}: {event.detail}"]
        case Delivered():
            return [f"✗ {event.channel}: {event.detail}"]
    return []


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return jsontext.dumps(value)
