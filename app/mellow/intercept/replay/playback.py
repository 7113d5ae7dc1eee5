"""Decides for each request: the recording answers it, it is refused, or it goes out."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web

from mellow.addresses import Origin
from mellow.capture.enclosing import REFUSED, SELF_RECORDED
from mellow.capture.exchange import Exchange, Request
from mellow.capture.requests import RequestCopy, mask_request
from mellow.intercept.live import Live, connect_request
from mellow.intercept.replay.answering import Answer, WantsMore, why_unfit
from mellow.intercept.replay.guard import Guard
from mellow.intercept.replay.recording import Recording, Take
from mellow.intercept.replay.secrets import Secrets, Sent
from mellow.intercept.replay.unmasking import MissingSecret, Unmasking
from mellow.masking.masker import TOKEN, Masker
from mellow.records import Entry, Payload, Record, header
from mellow.server.outlet import Outlet
from mellow.server.refusal import Refusal
from mellow.server.splicing import End
from mellow.text import as_text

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
    def __init__(self, recording: Recording, live: Live, guard: Guard) -> None:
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
        self._secrets = Secrets(live.capture.masker, placeholders, real, is_own=recording.is_own)
        self._credentials_sent: set[str] = set()
        self._open_streams: set[Outlet] = set()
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
    ) -> Iterator[tuple[Take, list[Sent]]]:
        sent = Payload(request.headers, copy.body)
        for url in self.recording.routes.urls_for(request.url):
            yield from self.recording.matches(request.method, url, sent, self._secrets, used=used)

    def _take(self, request: Request, copy: RequestCopy) -> Take | None:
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
        self, take: Take, incoming: web.BaseRequest, request: Request, copy: RequestCopy
    ) -> web.StreamResponse:
        record = take.entry.record
        name = self.recording.name(record)
        if unfit := why_unfit(take.entry):
            raise self._refusal(request, copy, f"{name} cannot be replayed: {unfit}.")
        # Made first, so that the masker has met this request's secrets.
        exchange = self._offline_exchange(request, copy, record)
        outlet = Outlet(incoming)
        unmasking = Unmasking(take.entry, self._secrets, self.recording.issued, self._texts_so_far)
        self.replayed += 1
        try:
            answer = Answer(take, self.recording.takes, unmasking)
            if answer.takes_time:
                self._open_streams.add(outlet)
            await answer.play(outlet, incoming, exchange)
        except MissingSecret as missing:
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

    def _why_missing(self, name: str, missing: MissingSecret) -> str:
        told = f"The answer of {name} holds a secret that cannot be put back: {missing}."
        if variable := self.recording.variable_of(missing.token):
            return f"{told} It was the value of {variable}. Go live at this step with --from."
        return (
            f"{told} Put its value in an environment variable, in the home that recorded it, "
            "or go live at this step with --from."
        )

    def _stop_answer(
        self, request: Request, exchange: Exchange, outlet: Outlet, reason: str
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
