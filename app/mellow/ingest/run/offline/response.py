"""Sends one recorded response to the program, as its server did."""

import asyncio
import re
from urllib.parse import quote

from mellow.base.records import Entry, Payload, header
from mellow.base.units import SECOND
from mellow.capture.exchange import Exchange, Request
from mellow.capture.http.response_parser import has_no_body
from mellow.capture.http.rules import end_to_end
from mellow.capture.parent_run import REPLAY_OF, SELF_RECORDED
from mellow.capture.response import ENDED_EARLY
from mellow.dialects.aws_events import split_messages
from mellow.dialects.framing import AwsEvents, JsonLines, framer_for
from mellow.ingest.run.offline.ids import IdPairs
from mellow.ingest.run.offline.pacing import cues_for, follows_an_event
from mellow.ingest.run.offline.recording import RecordedExchange, Recording
from mellow.ingest.run.offline.unmasking import ResponseUnmasker
from mellow.ingest.server.downstream import Downstream
from mellow.ingest.server.replies import Refusal
from mellow.ingest.server.transcript import OTHER_MESSAGE, why_incomplete

_AFTER_AN_EVENT = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_AFTER_A_LINE = re.compile(rb"(?<=\n)")
_HANG_UP_SECONDS = 10
_HEAD_START_SECONDS = 0.03
"""How long to wait, so that an event on another connection arrives first, as it did."""


class RecordedResponse:
    """One recorded response on its way to the program.

    Making it raises `UnknownMask` unless all that goes out at once can be unmasked.
    """

    def __init__(
        self,
        recorded: RecordedExchange,
        recording: Recording,
        unmasker: ResponseUnmasker,
    ) -> None:
        exchanges = recording.exchanges
        self._ids: IdPairs = recording.ids
        self._record = recorded.entry.record
        self._response = recorded.entry.content.response or Payload()
        self._unmasker = unmasker
        self._events = _events(self._response)
        self._cues = cues_for(recorded, self._events, exchanges)
        self._events = self._ids.put_back(self._events)
        self._head_start = 0.0
        if follows_an_event(recorded, exchanges):
            self._head_start = _HEAD_START_SECONDS
        self._stays_open = _was_closed_by_the_client(recorded.entry)
        self._headers = [(name, self._ids.renamed(value)) for name, value in unmasker.headers()]
        self._unmasked: list[bytes] = []
        if not self._cues:
            self._unmasked = [unmasker.event(self._events, n) for n in range(len(self._events))]

    @property
    def takes_time(self) -> bool:
        """Whether the response stays open for a while, and is not sent all at once."""
        return bool(self._cues) or self._stays_open

    async def play(self, downstream: Downstream, request: Request, exchange: Exchange) -> None:
        """Send the response. The program gets it unmasked, and `exchange` with its masks."""
        record = self._record
        if self._head_start:
            await asyncio.sleep(self._head_start)
        if record.status is not None:
            self._begin(downstream, request, exchange, record.status)
        elif not self._stays_open:
            exchange.finish("broken", record.error)
            raise Refusal(502, record.error or "")
        if self._cues:
            await self._send_paced(downstream, exchange)
        else:
            # All of it is on record before the program can act on any.
            exchange.feed(b"".join(self._events))
            if not self._stays_open:
                exchange.finish()
            for event in self._unmasked:
                if not downstream.send(event):
                    await downstream.drain()
        if self._stays_open:
            downstream.send(b"")
            await self._hold_open()
        exchange.finish()
        downstream.end()

    def _begin(
        self, downstream: Downstream, request: Request, exchange: Exchange, status: int
    ) -> None:
        # The log keeps a body decoded, and a mask is not as long as its secret.
        stale: tuple[str, ...] = ("content-length", "content-encoding")
        if self._record.method == "HEAD":
            stale = ()
        headers = end_to_end(self._headers, *stale)
        if header(request.headers, SELF_RECORDED):
            headers.append((REPLAY_OF, quote(self._record.id)))
        is_one_piece = len(self._events) <= 1 and not self.takes_time
        if is_one_piece and not has_no_body(request.method, status):
            headers.append(("Content-Length", str(sum(map(len, self._unmasked)))))
        exchange.respond(status, end_to_end(self._response.headers, *stale))
        downstream.begin(status, headers)

    async def _send_paced(self, downstream: Downstream, exchange: Exchange) -> None:
        """Send each event once the requests that it followed have been made."""
        began = asyncio.get_running_loop().time()
        downstream.send(b"")
        for number in range(len(self._events)):
            await self._cues[number].wait(began)
            # The request that it answers may have shown an id only now.
            [event] = self._ids.put_back([self._events[number]])
            self._events[number] = event
            if number == len(self._events) - 1:
                await asyncio.sleep(self._head_start)
            unmasked = self._unmasker.event(self._events, number)
            exchange.feed(event)
            if not downstream.send(unmasked):
                await downstream.drain()
        await self._cues[-1].wait(began)

    async def _hold_open(self) -> None:
        """Wait for the program to hang up, which cancels this.

        An event stream that was opened with GET may stay open for ever. Any other response raises
        `RecordingExhausted` in the end.
        """
        content_type = header(self._response.headers, "content-type")
        if self._record.method == "GET" and framer_for(content_type):
            await asyncio.Event().wait()
        recorded_seconds = (self._record.duration_us or 0) / SECOND
        await asyncio.sleep(2 * recorded_seconds + _HANG_UP_SECONDS)
        raise RecordingExhausted


class RecordingExhausted(Exception):
    """The program is still waiting for a response, where in the recording it hung up."""


def why_not_replayable(entry: Entry) -> str | None:
    """Why a record cannot stand in for its server, or None if it can."""
    record, content = entry
    if record.method == "CONNECT":
        return "tunnels are not recorded"
    if record.method == OTHER_MESSAGE:
        return "of the messages on a Responses WebSocket, only those that start a turn can be"
    if record.status == 101 and (lack := why_incomplete(content.response or Payload())):
        return lack
    if content.request and content.request.gap:
        return f"its request is not whole: {content.request.gap}"
    if content.response and content.response.gap and not _was_closed_by_the_client(entry):
        return f"its response is not whole: {content.response.gap}"
    if not content.response and record.outcome not in ("failed", "cancelled"):
        return f"it was {record.outcome} before any answer came"
    return None


def _was_closed_by_the_client(entry: Entry) -> bool:
    response = entry.content.response
    if entry.record.kind == "mcp" and entry.record.outcome == "ok":  # A standing stream.
        return response is not None and response.gap == ENDED_EARLY
    return entry.record.outcome == "cancelled" and (not response or response.gap == ENDED_EARLY)


def _events(response: Payload) -> list[bytes]:
    """Split a streamed body into its events. Any other body is one event."""
    framer = framer_for(header(response.headers, "content-type"), response.body)
    if not framer:
        events = [response.body]
    elif isinstance(framer, AwsEvents):
        messages, end = split_messages(response.body)
        events = [*(message.raw for message in messages), response.body[end:]]
    elif isinstance(framer, JsonLines):
        events = _AFTER_A_LINE.split(response.body)
    else:
        events = _AFTER_AN_EVENT.split(response.body)
    return [event for event in events if event]
