"""Hands a recorded response to the program."""

import asyncio
import re
from collections.abc import Sequence
from urllib.parse import quote

from aiohttp import web

from mellow.capture.enclosing import REPLAY_OF, SELF_RECORDED
from mellow.capture.exchange import Exchange
from mellow.capture.http1 import has_no_body
from mellow.capture.relaying import end_to_end
from mellow.dialects.framing import JsonLines, framer_for
from mellow.intercept.replay.pacing import cues_for, follows_an_event
from mellow.intercept.replay.recording import Take
from mellow.intercept.replay.unmasking import Unmasking
from mellow.records import Entry, Payload, header
from mellow.server.outlet import Outlet
from mellow.server.refusal import Refusal
from mellow.units import SECOND

_AFTER_AN_EVENT = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_AFTER_A_LINE = re.compile(rb"(?<=\n)")
_ENDED_EARLY = "the exchange ended before the body did"
_PATIENCE_SECONDS = 10
_HEAD_START_SECONDS = 0.03
"""For an event on another connection, which the program got first."""


class WantsMore(Exception):
    """The program goes on waiting where it hung up in the recording."""


def why_unfit(entry: Entry) -> str | None:
    """Why a record cannot stand in for its server, if it cannot."""
    record, content = entry
    if record.status == 101 or record.method == "CONNECT":
        return "WebSockets and tunnels are not recorded"
    if content.request and content.request.gap:
        return f"its request is not whole: {content.request.gap}"
    if content.response and content.response.gap and not _was_closed_by_the_client(entry):
        return f"its response is not whole: {content.response.gap}"
    if not content.response and record.outcome not in ("failed", "cancelled"):
        return f"it was {record.outcome} before any answer came"
    return None


def _was_closed_by_the_client(entry: Entry) -> bool:
    response = entry.content.response
    return entry.record.outcome == "cancelled" and (not response or response.gap == _ENDED_EARLY)


class Answer:
    """One recorded response on its way to the program.

    Making it raises `MissingSecret` unless all that goes out at once can be unmasked.
    """

    def __init__(self, take: Take, takes: Sequence[Take], unmasking: Unmasking) -> None:
        self._record = take.entry.record
        self._recorded = take.entry.content.response or Payload()
        self._unmasking = unmasking
        self._events = _events(self._recorded)
        self._cues = cues_for(take, self._events, takes)
        self._head_start = _HEAD_START_SECONDS if follows_an_event(take, takes) else 0
        self._stays_open = _was_closed_by_the_client(take.entry)
        self._headers = unmasking.headers()
        self._unmasked: list[bytes] = []
        if not self._cues:
            self._unmasked = [unmasking.event(self._events, n) for n in range(len(self._events))]

    @property
    def takes_time(self) -> bool:
        return bool(self._cues) or self._stays_open

    async def play(self, outlet: Outlet, incoming: web.BaseRequest, exchange: Exchange) -> None:
        """`exchange` is told the answer as it was recorded, with its masks."""
        record = self._record
        if self._head_start:
            await asyncio.sleep(self._head_start)
        if record.status is not None:
            self._begin(outlet, incoming, exchange, record.status)
        elif not self._stays_open:
            exchange.finish("broken", record.error)
            raise Refusal(502, record.error or "")
        if self._cues:
            await self._send_on_cue(outlet, exchange)
        else:
            # All of it is on record before the program can act on any.
            exchange.feed(self._recorded.body)
            if not self._stays_open:
                exchange.finish()
            for event in self._unmasked:
                if not outlet.send(event):
                    await outlet.flushed()
        if self._stays_open:
            outlet.send(b"")
            await self._hold_open()
        exchange.finish()
        outlet.end()

    def _begin(
        self, outlet: Outlet, incoming: web.BaseRequest, exchange: Exchange, status: int
    ) -> None:
        # The log keeps a body decoded, and a mask is not as long as its secret.
        stale = () if self._record.method == "HEAD" else ("content-length", "content-encoding")
        headers = end_to_end(self._headers, *stale)
        if SELF_RECORDED in incoming.headers:
            headers.append((REPLAY_OF, quote(self._record.id)))
        is_one_piece = len(self._events) <= 1 and not self.takes_time
        if is_one_piece and not has_no_body(incoming.method, status):
            headers.append(("Content-Length", str(sum(map(len, self._unmasked)))))
        exchange.respond(status, end_to_end(self._recorded.headers, *stale))
        outlet.begin(status, headers)

    async def _send_on_cue(self, outlet: Outlet, exchange: Exchange) -> None:
        began = asyncio.get_running_loop().time()
        outlet.send(b"")
        for number, event in enumerate(self._events):
            await self._cues[number].wait(began)
            if number == len(self._events) - 1:
                await asyncio.sleep(self._head_start)
            unmasked = self._unmasking.event(self._events, number)
            exchange.feed(event)
            if not outlet.send(unmasked):
                await outlet.flushed()
        await self._cues[-1].wait(began)

    async def _hold_open(self) -> None:
        """Until the program hangs up, which cancels this. A standing stream has no time limit."""
        content_type = header(self._recorded.headers, "content-type")
        if self._record.method == "GET" and framer_for(content_type):
            await asyncio.Event().wait()
        await asyncio.sleep(2 * (self._record.duration_us or 0) / SECOND + _PATIENCE_SECONDS)
        raise WantsMore


def _events(response: Payload) -> list[bytes]:
    framer = framer_for(header(response.headers, "content-type"), response.body)
    ends = _AFTER_A_LINE if isinstance(framer, JsonLines) else _AFTER_AN_EVENT
    return list(filter(None, ends.split(response.body) if framer else [response.body]))
