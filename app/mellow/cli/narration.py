"""Tells a run's steps on standard error, and writes its answer to standard output."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mellow.base import jsontext
from mellow.base.text import one_line, visible_lines
from mellow.capture.masking.masker import Masker
from mellow.cli.output import tell, write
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
    """The answer is exact. The steps are masked, as they often end up in a log."""

    def __init__(self, masker: Masker, *, streams: bool) -> None:
        self._masker = masker
        self.streams = streams
        self._last_written = ""
        self._held: list[str] | None = None

    def hear(self, event: RunEvent) -> None:
        if isinstance(event, TextDelta) and self.streams:
            if event.replaces:
                self._end_line()
                tell("The provider changed its answer. Here it is again:")
            self._write(event.text)
        if isinstance(event, TextDelta | ReasoningDelta):
            return
        lines = [one_line(line, 200) for line in _lines(masked_event(event, self._masker))]
        if self._held is not None:
            self._held += lines
        elif lines:
            tell("\n".join(lines))

    @contextmanager
    def silent(self) -> Iterator[None]:
        """While a question is open, a line about another call would seem to be its subject."""
        self._held = held = list[str]()
        try:
            yield
        finally:
            self._held = None
            for line in held:
                tell(line)

    def conclude(self, result: RunResult) -> None:
        if not self.streams:
            self._write(result.text)
        self._end_line()
        tell(f"trace {result.trace_id} · thread {result.thread_id}")

    def _write(self, text: str) -> None:
        if text:
            self._last_written = text
            write((visible_lines(text) if os.isatty(1) else text).encode())

    def _end_line(self) -> None:
        if self._last_written and not self._last_written.endswith("\n"):
            self._write("\n")


def _lines(event: RunEvent) -> list[str]:
    match event:
        case ToolCalled():
            return [f"→ {event.tool_name} {_shown(event.args)}"]
        case RequestMade():
            return [f"⚠ {warning}" for warning in event.warnings]
        # A denial is told as the call's result.
        case ApprovalDecided() if event.decision != "deny":
            return [f"✓ {event.tool_name}: {event.reason}"]
        case ToolReturned(success=True):
            return [f"← {event.tool_name} {event.execution_time} ms {_shown(event.result)}"]
        case ToolReturned():
            return [f"✗ {event.tool_name}: {event.error}"]
        case Retrying():
            return [f"↻ Trying again in {event.wait_seconds:.1f} s: {event.reason}"]
        case Validated():
            return [
                f"✓ {one.requirement}" if one.passed else f"✗ {one.requirement}: {one.reason}"
                for one in event.results
            ]
        case Repairing():
            return [f"↻ Attempt {event.attempt} ({event.strategy})"]
        case Delivered():
            return [f"{'✓' if event.acknowledged else '✗'} {event.channel}: {event.detail}"]
    return []


def _shown(value: object) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value)
