"""Views of a streamed response: its events with their timing, and its text as it arrives."""

from collections.abc import Sequence

from mellow.base.records import Payload, header
from mellow.base.text import Line, as_text
from mellow.capture.events import Streamed
from mellow.dialects.conversation import Message, Part, Reasoning, Text
from mellow.dialects.framing import Frame, framer_for
from mellow.views.conversation import message_lines
from mellow.views.lines import Styled, note

_STALL_MS = 1000


def is_stream(response: Payload) -> bool:
    return framer_for(header(response.headers, "content-type"), response.body) is not None


def frames_of(response: Payload) -> list[Frame] | None:
    """The events of a stored response, or None if it was not a stream."""
    framer = framer_for(header(response.headers, "content-type"), response.body)
    if framer is None:
        return None
    return [*framer.feed(response.body), *framer.close()]


def event_lines(frames: Sequence[Frame], times_ms: Sequence[int]) -> Sequence[Line]:
    """A line for each event, with its time since the start and the wait since the one before."""

    def line(index: int) -> Line:
        name, data = frames[index]
        label = f"{name} " if name else ""
        event: Line = [(label, "key"), (as_text(data), "plain")]
        if index >= len(times_ms):
            return [(f"{index + 1:>5}  ", "muted"), *event]
        wait = times_ms[index]
        if index:
            wait -= times_ms[index - 1]
        timing = f"{times_ms[index] / 1000:6.3f}s {f'+{wait}':>5} "
        return [(timing, "warning" if wait >= _STALL_MS else "muted"), *event]

    return Styled(range(len(frames)), line)


def live_lines(streamed: Streamed | None, indent: str = "") -> Sequence[Line]:
    """The answer so far, with a cursor at its end."""
    if not streamed or not (streamed.text or streamed.reasoning):
        return note(f"{indent}Waiting for the response…")
    parts: list[Part] = []
    if streamed.reasoning:
        parts.append(Reasoning(streamed.reasoning))
    parts.append(Text(f"{streamed.text}▌"))
    return message_lines(Message("assistant", parts), indent)
