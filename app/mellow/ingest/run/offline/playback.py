"""Decides for each request whether the recording answers it, it is refused, or it goes out."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web

from mellow.base.addresses import Origin
from mellow.base.records import Entry, Payload, Record, header
from mellow.base.text import as_text
from mellow.base.units import SECOND
from mellow.capture.exchange import Exchange, Request
from mellow.capture.http.response_parser import has_no_body
from mellow.capture.http.rules import end_to_end
from mellow.capture.masking.masker import TOKEN, Masker
from mellow.capture.parent_run import REFUSED, REPLAY_OF, SELF_RECORDED
from mellow.capture.request import RequestCopy, mask_request
from mellow.dialects.framing import JsonLines, framer_for
from mellow.ingest.run.live import LiveResponder, connect_request
from mellow.ingest.run.offline.guard import Guard
from mellow.ingest.run.offline.pacing import cues_for, follows_an_event
from mellow.ingest.run.offline.recording import RecordedExchange, Recording
from mellow.ingest.run.offline.secrets import ReplaySecrets, SentValue
from mellow.ingest.run.offline.unmasking import UnknownMask, Unmasking
from mellow.ingest.server.raw_response import RawResponse
from mellow.ingest.server.replies import Refusal
from mellow.ingest.server.tunnel import End

_AFTER_AN_EVENT = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_AFTER_A_LINE = re.compile(rb"(?<=\n)")
_ENDED_EARLY = "the exchange ended before the body did"
_PATIENCE_SECONDS = 10
_HEAD_START_SECONDS = 0.03
"""For an event on another connection, which the program got first."""

_REFUSED = 400  # SDKs retry on 408, 409, 429 and 5xx.
_MISSES_KEPT = 3
_UNKNOWN = "This request is not in the recording."
_PAST_THE_GATEWAY = (
    "This recording holds only what went through the gateway. Record with `mellow run` to replay "
    "the tools' requests too, or go live at this step with --from."
)
_NO_TUNNELS = "WebSockets and tunnels are not recorded, so they cannot be replayed."
_HOLDS_A_MASK = (
    "It holds a placeholder from a replayed answer, which must not be sent in a secret's place. "
    "Go live at the step that fetched the secret."
)
_OTHER_SECRET = "It has another value where the recording has a mask."
_ESCAPED = "It was sent past Mellow's proxy, so no recording can answer it."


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


class RecordedResponse:
    """One recorded response on its way to the program.

    Making it raises `UnknownMask` unless all that goes out at once can be unmasked.
    """

    def __init__(
        self, take: RecordedExchange, takes: Sequence[RecordedExchange], unmasking: Unmasking
    ) -> None:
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

    async def play(
        self, outlet: RawResponse, incoming: web.BaseRequest, exchange: Exchange
    ) -> None:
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
        self, outlet: RawResponse, incoming: web.BaseRequest, exchange: Exchange, status: int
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

    async def _send_on_cue(self, outlet: RawResponse, exchange: Exchange) -> None:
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


class Miss(NamedTuple):
    reason: str
    asked: Entry
    nearest: Entry | None
    """What to show the difference from."""


class _RefusalToMellow(Refusal):
    """For a sender that keeps the record itself."""

    def response(self, masker: Masker) -> web.Response:
        return web.Response(status=self.status, headers={REFUSED: quote(str(self))})


class Playback:
    def __init__(self, recording: Recording, live: LiveResponder, guard: Guard) -> None:
        self.recording = recording
        self.guard = guard
        self.misses: list[Miss] = []
        """The first few. Later ones mostly follow from them."""
        self.refused = 0
        self.replayed = 0
        self.is_live = False
        self._live = live
        self._capture = live.capture
        real = {mask.token for take in recording.takes for mask in take.entry.content.masks}
        placeholders = set(recording.stand_in_keys().values())
        self._secrets = ReplaySecrets(
            live.capture.masker, placeholders, real, is_own=recording.is_own
        )
        self._credentials_sent: set[str] = set()
        self._open_streams: set[RawResponse] = set()
        self._open_guard_at_the_cut()

    @property
    def failure(self) -> str | None:
        if self.misses:
            return self.misses[0].reason
        is_idle = not self.replayed and not self.is_live
        return "The program made none of the recorded requests." if is_idle else None

    async def answer(
        self, incoming: web.BaseRequest, request: Request, origin: Origin
    ) -> web.StreamResponse:
        copy = self._capture.read(request)
        take = self._take(request, copy)
        if take and not take.is_past_the_cut:
            return await self._replay(take, incoming, request, copy)
        if take or self.is_live or self.recording.has_reached_the_cut:
            return await self._go_out(incoming, request, copy, origin)
        if _asks_for_an_mcp_stream(request):
            # Clients open it in the background, so it may have come too late for the recording.
            raise Refusal(405, "The recording has no standing stream here.")
        if self.guard.is_the_programs_own(origin):
            return await self._live.answer(incoming, request, origin)
        raise self._refusal(request, copy, *self._why_unknown(request, copy))

    async def carry(self, client: End, tunnel: Origin) -> None:
        may_pass = self.is_live or self.recording.has_reached_the_cut
        if may_pass or self.guard.is_the_programs_own(tunnel):
            await self._live.carry(client, tunnel)
        else:
            self._refusal(connect_request(tunnel), RequestCopy(b"", None), _NO_TUNNELS)

    def note_escape(self, method: str, url: str, remark: str) -> None:
        """Records a request that the guard stopped."""
        reason = f"{_ESCAPED} {remark}".rstrip()
        self._refusal(Request(method, url), RequestCopy(b"", None), reason)

    def _matches(
        self, request: Request, copy: RequestCopy, *, used: bool = False
    ) -> Iterator[tuple[RecordedExchange, list[SentValue]]]:
        sent = Payload(request.headers, copy.body)
        for url in self.recording.routes.urls_for(request.url):
            yield from self.recording.matches(request.method, url, sent, self._secrets, used=used)

    def _take(self, request: Request, copy: RequestCopy) -> RecordedExchange | None:
        """The first unused answer, or a later one whose very credentials the request has."""
        best = None
        for match in self._matches(request, copy):
            best = best or match
            if all(sent.is_proved or not sent.is_credential for sent in match[1]):
                best = match
                break
        if not best:
            return None
        take, found = best
        recorded = take.entry.content.request or Payload()
        found += self._secrets.in_headers(recorded.headers, request.headers)
        self._secrets.learn(found)
        self._credentials_sent.update(sent.secret for sent in found if sent.is_credential)
        # An export of this home's that the log no longer holds shows itself so.
        if take.entry.record.source != "import" and any(sent.is_proved for sent in found):
            self._secrets.is_own = True
        take.used.set()
        self._open_guard_at_the_cut()
        return take

    def _open_guard_at_the_cut(self) -> None:
        if self.is_live or self.recording.has_reached_the_cut:
            self.guard.go_live()

    def _why_unknown(self, request: Request, copy: RequestCopy) -> tuple[str, Entry | None]:
        if header(request.headers, "upgrade"):
            return _NO_TUNNELS, None
        if any(self._matches(request, copy, used=True)):
            return "The program made this request more often than the recording has it.", None
        masked = mask_request(self._capture.masker, request.url, request.headers, copy)
        url = self.recording.routes.urls_for(masked.url)[-1]
        if self.recording.routes and url == masked.url and not copy.dialect:
            return _PAST_THE_GATEWAY, None
        if len(self.misses) == _MISSES_KEPT:  # Finding the nearest reads the whole recording.
            return _UNKNOWN, None
        nearest = self.recording.nearest(request.method, url, masked.payload)
        reason = f"{_UNKNOWN} The nearest is {self.recording.name(nearest.record)}."
        if self.recording.differs_only_in_masks(nearest, request.method, url, masked.payload):
            reason += f" {_OTHER_SECRET}"
        if nearest.record.url == url:  # The way through the gateway is no difference.
            nearest = nearest._replace(record=nearest.record._replace(url=masked.url))
        return reason, nearest

    async def _replay(
        self, take: RecordedExchange, incoming: web.BaseRequest, request: Request, copy: RequestCopy
    ) -> web.StreamResponse:
        record = take.entry.record
        name = self.recording.name(record)
        if unfit := why_unfit(take.entry):
            raise self._refusal(request, copy, f"{name} cannot be replayed: {unfit}.")
        # Made first, so that the masker has met this request's secrets.
        exchange = self._offline_exchange(request, copy, record)
        outlet = RawResponse(incoming)
        unmasking = Unmasking(take.entry, self._secrets, self.recording.issued, self._texts_so_far)
        self.replayed += 1
        try:
            answer = RecordedResponse(take, self.recording.takes, unmasking)
            if answer.takes_time:
                self._open_streams.add(outlet)
            await answer.play(outlet, incoming, exchange)
        except UnknownMask as missing:
            self._stop_answer(request, exchange, outlet, self._why_missing(name, missing))
        except WantsMore:
            reason = f"The program waits for more than {name} holds. In the recording it hung up."
            self._stop_answer(request, exchange, outlet, reason)
        except (ConnectionError, asyncio.CancelledError):
            exchange.finish("cancelled", self._live.relay.why_cancelled)
            raise asyncio.CancelledError from None
        finally:
            self._open_streams.discard(outlet)
        return outlet

    def _texts_so_far(self) -> Iterator[str]:
        yield from self._credentials_sent
        yield from self.recording.texts_so_far()

    def _why_missing(self, name: str, missing: UnknownMask) -> str:
        told = f"The answer of {name} holds a secret that cannot be put back: {missing}."
        if variable := self.recording.variable_of(missing.token):
            return f"{told} It was the value of {variable}. Go live at this step with --from."
        return (
            f"{told} Put its value in an environment variable, in the home that recorded it, "
            "or go live at this step with --from."
        )

    def _stop_answer(
        self, request: Request, exchange: Exchange, outlet: RawResponse, reason: str
    ) -> None:
        self.replayed -= 1
        self._open_streams.discard(outlet)
        refusal = self._deny(request, exchange, reason)
        if not outlet.has_begun:
            raise refusal from None
        outlet.break_off()

    async def _go_out(
        self, incoming: web.BaseRequest, request: Request, copy: RequestCopy, origin: Origin
    ) -> web.StreamResponse:
        self.is_live = True
        self._open_guard_at_the_cut()
        if placeholders := self._secrets.placeholders:
            request = replace(request, headers=_without_masked_cookies(request))
            sent = f"{request.url} {request.headers} {as_text(copy.body)}"
            if placeholders.intersection(TOKEN.findall(sent)):
                raise self._refusal(request, copy, _HOLDS_A_MASK)
        return await self._live.answer(incoming, request, origin)

    def _refusal(
        self, request: Request, copy: RequestCopy, reason: str, nearest: Entry | None = None
    ) -> Refusal:
        exchange = self._offline_exchange(request, copy, nearest and nearest.record)
        return self._deny(request, exchange, reason, nearest)

    def _deny(
        self, request: Request, exchange: Exchange, reason: str, nearest: Entry | None = None
    ) -> Refusal:
        asked = exchange.finish("denied", reason)
        self.refused += 1
        if len(self.misses) < _MISSES_KEPT:
            self.misses.append(Miss(reason, asked, nearest))
        # The program could wait for ever for this request's answer on another stream.
        for outlet in self._open_streams:
            outlet.break_off()
        is_for_mellow = header(request.headers, SELF_RECORDED)
        return (_RefusalToMellow if is_for_mellow else Refusal)(_REFUSED, reason)

    def _offline_exchange(
        self, request: Request, copy: RequestCopy, original: Record | None
    ) -> Exchange:
        exchange = self._live.exchange(request, copy)
        exchange.stay_offline(original and original.id)
        if original and original.provider:
            exchange.record = exchange.record._replace(provider=original.provider)
        return exchange


def _asks_for_an_mcp_stream(request: Request) -> bool:
    is_mcp = any(name.lower().startswith("mcp-") for name, _ in request.headers)
    wants_events = "text/event-stream" in header(request.headers, "accept")
    return request.method == "GET" and is_mcp and wants_events


def _without_masked_cookies(request: Request) -> list[tuple[str, str]]:
    """Hosted APIs set cookies that they do not need back, and clients return them unasked."""
    headers = []
    for name, value in request.headers:
        if name.lower() == "cookie":
            value = "; ".join(one for one in value.split("; ") if not TOKEN.search(one))
        if value or name.lower() != "cookie":
            headers.append((name, value))
    return headers
