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
from mellow.capture.linking.tool_steps import end_of
from mellow.dialects.framing import framer_for
from mellow.ingest.run.offline.recording import RecordedExchange

_PATIENCE_SECONDS = 5


class Cue(NamedTuple):
    """What an event, or the end of the stream, waits for."""

    causes: Sequence[RecordedExchange] = ()
    """Requests without which it makes no sense."""
    preceding: Sequence[RecordedExchange] = ()
    """Requests that came before it, which a changed program may never make."""
    seconds: float = 0
    """How long after the start of the stream it came."""

    async def wait(self, began: float) -> None:
        for take in self.causes:
            await take.used.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(began + self.seconds + _PATIENCE_SECONDS):
                for take in self.preceding:
                    await take.used.wait()


def cues_for(
    stream: RecordedExchange, events: Sequence[bytes], takes: Sequence[RecordedExchange]
) -> list[Cue]:
    """One for each event and one for the end. There are none if nothing needs to wait."""
    record, content = stream.entry
    framer = framer_for(header((content.response or Payload()).headers, "content-type"))
    if not framer or record.kind == "model":
        return []
    meanwhile = [
        take
        for take in takes
        if take.entry.record.host == record.host
        and record.started_us < take.entry.record.started_us < end_of(record)
    ]
    if not meanwhile:
        return []
    frames = [framer.feed(event) for event in events]
    messages = [[one for frame in some for one in _messages(frame.data)] for some in frames]
    causes = _causes(stream, messages, meanwhile)
    times = iter(content.event_times_ms)
    cues = []
    for number, some in enumerate(frames):
        moment = record.started_us
        if some and content.event_times_ms:
            moment += max(next(times, 0) for _ in some) * MILLISECOND
        elif messages[number]:
            # Without times, a notification is taken to belong to the next answer.
            following = next(filter(None, causes[number:]), [stream])
            moment = following[0].entry.record.started_us + 1
        cues.append(_cue(stream, causes[number], meanwhile, moment))
    return [*cues, _cue(stream, (), meanwhile, end_of(record))]


def follows_an_event(answer: RecordedExchange, takes: Sequence[RecordedExchange]) -> bool:
    """Whether a standing stream of the same server delivered something while this was under way."""
    own = answer.entry.record
    for record, content in (take.entry for take in takes if take is not answer):
        if record.method == "GET" and record.host == own.host:
            moments = (record.started_us + ms * MILLISECOND for ms in content.event_times_ms)
            if any(own.started_us < moment < end_of(own) for moment in moments):
                return True
    return False


def _cue(
    stream: RecordedExchange,
    causes: Sequence[RecordedExchange],
    meanwhile: Sequence[RecordedExchange],
    moment: int,
) -> Cue:
    preceding = [take for take in meanwhile if take.entry.record.started_us < moment]
    return Cue(causes, preceding, (moment - stream.entry.record.started_us) / SECOND)


def _causes(
    stream: RecordedExchange, messages: list[list[Json]], meanwhile: list[RecordedExchange]
) -> list[list[RecordedExchange]]:
    """For each event, the JSON-RPC requests that it answers, and the replies that it follows."""
    session = _session_of(stream)
    posted: dict[tuple[bool, str], list[RecordedExchange]] = {}
    for take in [stream, *meanwhile]:
        if _session_of(take) == session:
            for message in _messages((take.entry.content.request or Payload()).body):
                posted.setdefault(("method" in message, _id_of(message)), []).append(take)
    causes = []
    replies: list[RecordedExchange] = []
    for in_event in messages:
        needed = []
        for message in in_event:
            is_request = "method" in message
            waiting = posted.get((not is_request, _id_of(message))) if "id" in message else None
            if waiting and is_request:
                replies.append(waiting.pop(0))
            elif waiting:
                needed.append(waiting.pop(0))
                # A request's own stream carries only questions that its answer depends on.
                # On a shared stream the times show it, if they were recorded.
                if needed[-1] is stream or not stream.entry.content.event_times_ms:
                    needed += replies
        causes.append(needed)
    return causes


def _session_of(take: RecordedExchange) -> str:
    return header((take.entry.content.request or Payload()).headers, "mcp-session-id")


def _messages(data: bytes) -> list[Json]:
    parsed: Any = jsontext.parse(data)
    batch = parsed if isinstance(parsed, list) else [parsed]
    return [message for message in map(mapping, batch) if "jsonrpc" in message]


def _id_of(message: Json) -> str:
    return jsontext.dumps(message.get("id"))
