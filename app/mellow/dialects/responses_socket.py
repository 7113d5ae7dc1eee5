"""OpenAI Responses over a WebSocket: how its messages map to streamed POSTs.

A turn sends only its new input, and the server may remember the rest only while that socket lasts.
So the POST for a turn holds the whole history. It can then be edited, sent again or replayed alone.
"""

from dataclasses import dataclass, field
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.dialects.errors import failure_message

TURN_HEADER = "x-mellow-websocket"
"""Marks the POST for a turn. It is `turn`, `warm-up`, or `continues` and a response's id."""
CONTINUES = "continues "
WARM_UP = "warm-up"

_CREATE = "response.create"
_PREVIOUS = "previous_response_id"
_LANE = "stream_id"
_LAST_EVENTS = (
    "response.completed", "response.incomplete", "response.failed", "response.cancelled",
    "response.done", "error",
)  # fmt: skip
_TURNS_KEPT = 256


def is_responses_url(url: str) -> bool:
    return url.partition("?")[0].rstrip("/").endswith("/responses")


def starts_turn(message: Json) -> bool:
    """Whether a client's message asks for a response."""
    return message.get("type") == _CREATE


def starts_response(event: Json) -> bool:
    return event.get("type") == "response.created"


def ends_turn(event: Json) -> bool:
    return event.get("type") in _LAST_EVENTS


def lane_of(message: Json) -> str:
    """The lane of a message or an event. Each lane's turns run in order, and "" is the default."""
    return string(message.get(_LANE))


def in_lane(event: Json, lane: str) -> Json:
    others = {key: value for key, value in event.items() if key != _LANE}
    if lane:
        return others | {_LANE: lane}
    return others


def response_id_of(event: Json) -> str:
    return string(mapping(event.get("response")).get("id"))


def error_status(event: Json) -> int | None:
    """The HTTP status of an error event that has one."""
    status = event.get("status") or event.get("status_code")
    if event.get("type") == "error" and isinstance(status, int) and 400 <= status < 600:
        return status
    return None


def error_event(status: int, body: bytes) -> Json:
    """The event that stands for an HTTP error response."""
    document = mapping(jsontext.parse(body))
    if error_status(document):
        return document
    error = mapping(document.get("error"))
    if not error:
        message = failure_message(document) or body.decode("utf-8", "replace") or f"HTTP {status}"
        error = {"type": "api_error", "message": message}
    return {"type": "error", "status": status, "error": error}


def events_of_whole(response: Json) -> list[Json]:
    """The events for a response that was not streamed."""
    items = enumerate(sequence(response.get("output")))
    return [
        {"type": "response.created", "response": response | {"output": []}},
        *({"type": "response.output_item.done", "output_index": n, "item": i} for n, i in items),
        {"type": f"response.{response.get('status') or 'completed'}", "response": response},
    ]


def is_warm_up(body: Json) -> bool:
    """Whether a turn only prepares the server, and asks for no output."""
    return body.get("generate") is False


def post_body(body: Json) -> bytes:
    return jsontext.dumps(body).encode()


def message_for(body: Json, lane: str) -> str:
    """The message that sends a POST's body over a socket."""
    fields = {key: value for key, value in body.items() if key != "stream"}
    return jsontext.dumps(in_lane({"type": _CREATE, **fields}, lane))


@dataclass(slots=True)
class SocketTurn:
    """One turn: its body as a POST, and what its response has given so far."""

    body: Json
    continues: str
    """The response whose history was put into the body, if any."""
    response_id: str = ""
    output: list[Any] = field(default_factory=list)
    steered: list[Any] = field(default_factory=list)
    """Input that the client queued with the server, for whichever turn comes next."""

    @property
    def header_value(self) -> str:
        if is_warm_up(self.body):
            return WARM_UP
        if self.continues.isascii() and self.continues.isprintable() and self.continues:
            return CONTINUES + self.continues
        return "turn"

    def history(self) -> list[Any]:
        """The items that come before the next turn's own input."""
        output = self.output
        if self.body.get("store") is False and any(map(_is_only_on_the_server, output)):
            # The server also refuses an item whose id is tied to reasoning that is missing.
            output = [_without_id(item) for item in output if not _is_only_on_the_server(item)]
        return [*_items(self.body.get("input")), *output, *self.steered]


class SocketHistory:
    """The recent turns of one socket, as its client saw them."""

    def __init__(self) -> None:
        self._turns: dict[str, SocketTurn] = {}

    def start(self, message: Json) -> SocketTurn:
        """The turn that a client's message starts."""
        body = {key: value for key, value in message.items() if key not in ("type", _LANE)}
        body["stream"] = True
        previous = self._turns.get(string(body.get(_PREVIOUS)))
        if not previous:
            return SocketTurn(body, "")
        del body[_PREVIOUS]
        if previous.body.get(_PREVIOUS):  # One that was stored before this socket opened.
            body[_PREVIOUS] = previous.body[_PREVIOUS]
        body["input"] = [*previous.history(), *_items(body.get("input"))]
        return SocketTurn(body, previous.response_id)

    def start_unasked(self, created: Json) -> SocketTurn:
        """The turn that the server starts by itself, to take in what the client has steered."""
        response = mapping(created.get("response"))
        previous = self._turns.get(string(response.get(_PREVIOUS)))
        if not previous:
            return self.start({"model": response.get("model")})
        return self.start(previous.body | {_PREVIOUS: previous.response_id, "input": []})

    def add_event(self, turn: SocketTurn, event: Json) -> None:
        """Take an event that the client is given."""
        if event.get("type") == "response.output_item.done":
            turn.output.append(event.get("item"))
        response_id = response_id_of(event)
        if not response_id:
            return
        turn.response_id = response_id
        self._turns[response_id] = turn
        if len(self._turns) > _TURNS_KEPT:
            del self._turns[next(iter(self._turns))]
        final = sequence(event["response"].get("output"))
        if ends_turn(event) and len(final) > len(turn.output):
            turn.output = final

    def add_message(self, message: Json) -> None:
        """Take a client's message that starts no turn."""
        turn = self._turns.get(string(message.get(_PREVIOUS)))
        if turn and message.get("type") == "response.steer":
            turn.steered += _items(message.get("input"))


def _items(given: Any) -> list[Any]:
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return sequence(given)


def _is_only_on_the_server(item: Any) -> bool:
    """Whether an item is reasoning that came without its content, so that it cannot be resent."""
    fields = mapping(item)
    has_content = fields.get("encrypted_content") or fields.get("content")
    return fields.get("type") == "reasoning" and not has_content


def _without_id(item: Any) -> Any:
    if mapping(item).get("type") in ("message", "function_call", "custom_tool_call"):
        return {key: value for key, value in item.items() if key != "id"}
    return item
