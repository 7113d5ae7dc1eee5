"""Decides for each request: the recording answers it, it is refused, or it goes out."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web

from mellow.addresses import Origin
from mellow.capture.enclosing import REFUSED, SELF_RECORDED
from mellow.capture.exchange import Exchange, Request
from mellow.capture.requests import MaskedRequest, RequestCopy, mask_request
from mellow.intercept.live import Live, connect_request
from mellow.intercept.replay.answering import placeholders_in, play, why_unfit
from mellow.intercept.replay.likeness import likeness
from mellow.intercept.replay.recording import Recording, Take
from mellow.masking.masker import TOKEN, Masker
from mellow.records import Entry, Payload, Record, header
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
    def __init__(self, recording: Recording, live: Live) -> None:
        self.recording = recording
        self.misses: list[Miss] = []
        """The first few. Later ones mostly follow from them."""
        self.refused = self.replayed = 0
        self.placeholders: dict[Record, list[str]] = {}
        self.is_live = False
        self._live, self._capture = live, live.capture
        self._handed_out: set[str] = set()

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
        masked = mask_request(self._capture.masker, request.url, request.headers, copy)
        take, url, asked = self._match(request, masked, copy)
        if take and not take.is_past_the_cut:
            return await self._replay(take.entry, incoming, request, copy)
        if take or self.is_live or self.recording.has_reached_the_cut:
            return await self._go_out(incoming, request, copy, origin)
        if header(request.headers, "upgrade"):
            raise self._refusal(request, copy, _NO_TUNNELS)
        if self.recording.was_asked(asked):
            reason = "The program made this request more often than the recording has it."
            raise self._refusal(request, copy, reason)
        if self.recording.routes and url == masked.url and not copy.dialect:
            raise self._refusal(request, copy, _PAST_THE_GATEWAY)
        if len(self.misses) == _MISSES_KEPT:  # Finding the nearest reads the whole recording.
            raise self._refusal(request, copy, _UNKNOWN)
        nearest = self.recording.nearest(request.method, url, asked)
        reason = f"{_UNKNOWN} The nearest is {self.recording.name(nearest.record)}."
        if nearest.record.url == url:  # The way through the gateway is no difference.
            nearest = nearest._replace(record=nearest.record._replace(url=masked.url))
        raise self._refusal(request, copy, reason, nearest)

    async def carry(self, client: End, tunnel: Origin) -> None:
        if self.is_live or self.recording.has_reached_the_cut:
            await self._live.carry(client, tunnel)
        else:
            self._refusal(connect_request(tunnel), RequestCopy(b"", None), _NO_TUNNELS)

    def _match(
        self, request: Request, masked: MaskedRequest, copy: RequestCopy
    ) -> tuple[Take | None, str, str]:
        """The answer if there is one, and the URL and the likeness under which it was sought."""
        method, sent, routes = (
            request.method,
            Payload(request.headers, copy.body),
            self.recording.routes,
        )
        for url, whole_url in zip(
            routes.urls_for(masked.url), routes.urls_for(request.url), strict=False
        ):
            asked = likeness(method, url, masked.payload)
            unmasked = likeness(method, whole_url, sent) if masked.masks else asked
            if take := self.recording.take(asked, unmasked):
                break
        return take, url, asked

    async def _replay(
        self, entry: Entry, incoming: web.BaseRequest, request: Request, copy: RequestCopy
    ) -> web.StreamResponse:
        record, response = entry.record, entry.content.response
        if unfit := why_unfit(entry):
            reason = f"{self.recording.name(record)} cannot be replayed: {unfit}."
            raise self._refusal(request, copy, reason)
        self.replayed += 1
        if response and (places := list(placeholders_in(response))):
            self.placeholders[record] = places
            self._handed_out.update(TOKEN.findall(f"{response.headers} {as_text(response.body)}"))
        exchange = self._offline_exchange(request, copy, record)
        with suppress(ConnectionError):
            return await play(entry, incoming, exchange)
        return web.Response()  # The program has hung up.

    async def _go_out(
        self, incoming: web.BaseRequest, request: Request, copy: RequestCopy, origin: Origin
    ) -> web.StreamResponse:
        self.is_live = True
        if self._handed_out:
            request = replace(request, headers=_without_masked_cookies(request))
            sent = f"{request.url} {request.headers} {as_text(copy.body)}"
            if self._handed_out.intersection(TOKEN.findall(sent)):
                raise self._refusal(request, copy, _HOLDS_A_MASK)
        return await self._live.answer(incoming, request, origin)

    def _refusal(
        self, request: Request, copy: RequestCopy, reason: str, nearest: Entry | None = None
    ) -> Refusal:
        exchange = self._offline_exchange(request, copy, nearest and nearest.record)
        asked = exchange.finish("denied", reason)
        self.refused += 1
        if len(self.misses) < _MISSES_KEPT:
            self.misses.append(Miss(reason, asked, nearest))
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


def _without_masked_cookies(request: Request) -> list[tuple[str, str]]:
    """Hosted APIs set cookies that they do not need back, and clients return them unasked."""
    headers = []
    for name, value in request.headers:
        if name.lower() == "cookie":
            value = "; ".join(one for one in value.split("; ") if not TOKEN.search(one))
        if value or name.lower() != "cookie":
            headers.append((name, value))
    return headers
