"""Holds each event of a replayed stream back until the request that it followed has been made.

An MCP server answers on one stream what it is asked in other requests.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping
from mellow.base.records import Payload, header
from mellow.base.units import MILLISECOND, SECOND
from mellow.capture.linking import end_of
from mellow.dialects.framing import framer_for
from mellow.ingest.run.offline.recording import RecordedExchange

_EXTRA_WAIT_SECONDS = 5


class Cue(NamedTuple):
    """What an event, or the end of the stream, waits for."""

    causes: Sequence[RecordedExchange] = ()
    """Requests without which it makes no sense."""
    preceding: Sequence[RecordedExchange] = ()
    """Requests that came before it, which a changed program may never make."""
    seconds: float = 0
    """How long after the start of the stream it came."""

    async def wait(self, began: float) -> None:
        """Wait for all the causes, and a limited time for the preceding requests."""
        for exchange in self.causes:
            await exchange.used.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(began + self.seconds + _EXTRA_WAIT_SECONDS):
                for exchange in self.preceding:
                    await exchange.used.wait()


def cues_for(
    stream: RecordedExchange, events: Sequence[bytes], exchanges: Sequence[RecordedExchange]
) -> list[Cue]:
    """A cue for each of a stream's events and one for its end, or none if nothing waits."""
    record, content = stream.entry
    framer = framer_for(header((content.response or Payload()).headers, "content-type"))
    if not framer or record.kind == "model":
        return []
    concurrent = [
        exchange
        for exchange in exchanges
        if exchange.entry.record.host == record.host
        and record.started_us < exchange.entry.record.started_us < end_of(record)
    ]
    # A WebSocket's messages always wait, for those of the program.
    if not concurrent and not (record.status == 101 and events):
        return []
    frames = [framer.feed(event) for event in events]
    messages = []
    for event_frames in frames:
        messages.append([message for frame in event_frames for message in _messages(frame.data)])
    causes = _causes(stream, messages, concurrent)
    times = iter(content.event_times_ms)
    cues = []
    for number, event_frames in enumerate(frames):
        moment = record.started_us
        if event_frames and content.event_times_ms:
            moment += max(next(times, 0) for _ in event_frames) * MILLISECOND
        elif messages[number]:
            # Without times, a notification is taken to belong to the next answer.
            following = next(filter(None, causes[number:]), [stream])
            moment = following[0].entry.record.started_us + 1
        cues.append(_cue(stream, causes[number], concurrent, moment))
    return [*cues, _cue(stream, (), concurrent, end_of(record))]


def follows_an_event(answer: RecordedExchange, exchanges: Sequence[RecordedExchange]) -> bool:
    """Whether a GET stream from the same server sent an event while `answer` was under way."""
    own = answer.entry.record
    for record, content in (exchange.entry for exchange in exchanges if exchange is not answer):
        if record.method == "GET" and record.host == own.host:
            moments = (record.started_us + ms * MILLISECOND for ms in content.event_times_ms)
            if any(own.started_us < moment < end_of(own) for moment in moments):
                return True
    return False


def _cue(
    stream: RecordedExchange,
    causes: Sequence[RecordedExchange],
    concurrent: Sequence[RecordedExchange],
    moment: int,
) -> Cue:
    preceding = [exchange for exchange in concurrent if exchange.entry.record.started_us < moment]
    return Cue(causes, preceding, (moment - stream.entry.record.started_us) / SECOND)


def _causes(
    stream: RecordedExchange, messages: list[list[Json]], concurrent: list[RecordedExchange]
) -> list[list[RecordedExchange]]:
    """For each event, the JSON-RPC requests that it answers, and the replies that it follows."""
    session = _session_of(stream)
    # By whether the message is a request, and by its id.
    posted: dict[tuple[bool, str], list[RecordedExchange]] = {}
    for exchange in [stream, *concurrent]:
        if _session_of(exchange) == session:
            for message in _messages((exchange.entry.content.request or Payload()).body):
                posted.setdefault(("method" in message, _id_of(message)), []).append(exchange)
    causes = []
    replies: list[RecordedExchange] = []
    for in_event in messages:
        needed = []
        for message in in_event:
            is_request = "method" in message
            waiting = posted.get((not is_request, _id_of(message)))
            if "id" not in message or not waiting:
                continue
            if is_request:
                replies.append(waiting.pop(0))
            else:
                needed.append(waiting.pop(0))
                # A request's own stream carries only questions that its answer depends on.
                # On a shared stream the times show it, if they were recorded.
                if needed[-1] is stream or not stream.entry.content.event_times_ms:
                    needed += replies
        causes.append(needed)
    return causes


def _session_of(exchange: RecordedExchange) -> str:
    return header((exchange.entry.content.request or Payload()).headers, "mcp-session-id")


def _messages(data: bytes) -> list[Json]:
    """The JSON-RPC messages in a body or an event."""
    parsed: Any = jsontext.parse(data)
    batch = parsed if isinstance(parsed, list) else [parsed]
    return [message for message in map(mapping, batch) if "jsonrpc" in message]


def _id_of(message: Json) -> str:
    return jsontext.dumps(message.get("id"))
