"""Views of a streamed response: its events with their timing, and its text as it arrives."""

from collections.abc import Sequence

from mellow.base import jsontext
from mellow.base.jsontext import mapping, string
from mellow.base.records import Payload, header
from mellow.base.text import Line, Span, as_text, one_line
from mellow.capture.events import Streamed
from mellow.dialects.framing import Frame, framer_for
from mellow.dialects.reading import delta_of
from mellow.views.conversation import prose_node, thinking_node
from mellow.views.lines import note
from mellow.views.printing import printed
from mellow_widgets.json_nodes import json_tree
from mellow_widgets.nodes import PREVIEW_LENGTH, Lazy, Node

_STALL_MS = 1000
_DELTA_WIDTH = 22


def is_stream(response: Payload) -> bool:
    return framer_for(header(response.headers, "content-type"), response.body) is not None


def frames_of(response: Payload) -> list[Frame] | None:
    """The events of a stored response, or None if it was not a stream."""
    framer = framer_for(header(response.headers, "content-type"), response.body)
    if framer is None:
        return None
    return [*framer.feed(response.body), *framer.close()]


def events_tree(frames: Sequence[Frame], times_ms: Sequence[int]) -> Node:
    """A node for each event: its time, the wait before it, and what it added to the answer."""

    def label(index: int) -> Span:
        if index >= len(times_ms):
            return f"{index + 1:>5}  ", "muted"
        wait = times_ms[index]
        if index:
            wait -= times_ms[index - 1]
        timing = f"{times_ms[index] / 1000:6.3f}s {f'+{wait}':>5}  "
        return timing, "warning" if wait >= _STALL_MS else "muted"

    def event(index: int) -> Node:
        name, data = frames[index]
        text = as_text(data)
        fields = mapping(jsontext.parse(data))
        name = name or string(fields.get("type"))
        node = Node(label=[label(index)], name=f"event {index + 1}", copied=text)
        members = json_tree(text)
        if members is None:
            node.head = [(f"{name} " if name else "", "key"), (text, "plain")]
            return node
        node.children = [members]
        node.gist = [(one_line(text, PREVIEW_LENGTH), "muted")]
        head: list[Span] = []
        if delta := delta_of(fields):
            quoted = '"' + delta.replace("\n", "⏎") + '"'
            head.append((f"{quoted:<{_DELTA_WIDTH}}  ", "strong"))
        node.head = [*head, (f"{name}  " if name else "", "key")]
        return node

    return Node(children=Lazy(len(frames), event))


def live_tree(streamed: Streamed | None) -> Node:
    """The answer so far, with a cursor at its end."""
    if not streamed or not (streamed.text or streamed.reasoning):
        return Node(lines=note("Waiting for the response…"))
    nodes = [prose_node(f"{streamed.text}▌")]
    if streamed.reasoning:
        nodes.insert(0, thinking_node(streamed.reasoning, is_open=True))
    return Node(children=nodes)


def live_lines(streamed: Streamed | None) -> Sequence[Line]:
    return printed(live_tree(streamed))
