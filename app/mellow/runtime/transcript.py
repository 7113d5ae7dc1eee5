"""Passes a run's events on to its listener, and keeps them for memory with the deltas merged."""

from collections import defaultdict

from mellow.capture.capture import Capture
from mellow.runtime.progress import Listener, ReasoningDelta, RunEvent, TextDelta


class Transcript:
    def __init__(self, capture: Capture, listener: Listener | None) -> None:
        self._capture, self._listener = capture, listener
        self._events: list[RunEvent] = []
        self._texts: defaultdict[tuple[str, str], list[str]] = defaultdict(list)

    def add(self, event: RunEvent) -> None:
        self._keep(event)
        try:
            if self._listener:
                self._listener(event)
        except Exception as error:
            # Raised into the run, it would part a tool's effect from its result.
            raised = self._capture.quoted(repr(error))
            self._capture.notice(f"A run's listener raised {raised}.", "error")

    def merged(self) -> list[RunEvent]:
        return [
            type(event)(
                record_id=event.record_id, text="".join(self._texts[event.type, event.record_id])
            )
            if isinstance(event, TextDelta | ReasoningDelta)
            else event
            for event in self._events
        ]

    def _keep(self, event: RunEvent) -> None:
        if not isinstance(event, TextDelta | ReasoningDelta):
            self._events.append(event)
            return
        pieces = self._texts[event.type, event.record_id]
        if not pieces:
            self._events.append(event)
        if event.replaces:
            pieces.clear()
        pieces.append(event.text)
