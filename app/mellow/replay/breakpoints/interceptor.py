"""Takes one exchange past the breakpoints, in the process that carries its traffic.

The exchange's own record tells what the program sent and got. If the server saw or said something
else, that version is a second record beneath it.
"""

import asyncio
from collections.abc import AsyncIterator, Container, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from mellow.base.addresses import origin_of
from mellow.base.errors import MellowError
from mellow.base.records import Entry, Headers, Mask, Payload, Record
from mellow.base.text import as_text
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.events.bridge import Bridge
from mellow.capture.events.types import Breakpoint, Finished, Peer, Side
from mellow.capture.exchange import Exchange, Request
from mellow.capture.http.rules import IDLE_AFTER_END_SECONDS, connection_problem, end_to_end
from mellow.capture.http.transport import Fetch, Response
from mellow.capture.masking.masker import TOKEN, Masker
from mellow.replay.breakpoints.matching import PENDING_AFTER_THE_HEAD, PENDING_AT_THE_START
from mellow.replay.breakpoints.messages import LARGEST_BODY, TOPIC, Held, Ruling, WholeResponse
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.unmasking import Unmasker
from mellow.store.filters.parser import parse_filter
from mellow.store.read.inflight_filter import verdict
from mellow.store.read.reader import LogReader

_PLACE = ("id", "source", "parent_id", "replay_of")
_DESTINATION = ("provider", "host", "locality")


class _Nobody:
    """The secrets of an exchange in flight are at hand, and its server cannot be changed."""

    async def secret(self, question: str) -> str:
        raise ValueError(question)

    async def confirm(self, question: str) -> None:
        raise ValueError(question)


def texts_of(headers: Headers, body: bytes) -> list[str]:
    return [*(value for _, value in headers), as_text(body)]


async def request_with_secrets(
    masker: Masker, edited: Request, seen: Entry, real: Sequence[str]
) -> Request:
    """`real` is the exchange's unmasked text, where each secret is found again."""
    draft = Draft(edited.method, edited.url, edited.headers, edited.body, original=seen.record)
    unmasker = Unmasker(masker, _Nobody(), given=real)
    return await unmasker.request_from(replace(draft, masks=seen.content.masks))


async def response_with_secrets(
    masker: Masker, edited: WholeResponse, seen: Entry, real: Sequence[str]
) -> tuple[int, Headers, bytes]:
    was = seen.content.response or Payload()
    masks = []
    for place, text in Draft(headers=was.headers, body=was.body).places():
        for token in TOKEN.findall(text):
            if not any(token in one for one in real):
                masks.append(Mask(token, place, None))
    # An answer written by hand may quote the request's body.
    masks += [mask for mask in seen.content.masks if mask.place == "body"]
    draft = Draft("GET", seen.record.url or "", edited.headers, edited.body, masks=masks)
    filled = await Unmasker(masker, _Nobody(), given=real).request_from(draft)
    headers = end_to_end(filled.headers, "content-length", "content-encoding")
    return edited.status, [*headers, ("Content-Length", str(len(filled.body)))], filled.body


@dataclass(frozen=True, slots=True)
class Interceptor:
    capture: Capture
    bridge: Bridge
    log: LogReader
    exchange: Exchange

    @asynccontextmanager
    async def response(self, request: Request, fetch: Fetch) -> AsyncIterator[Response]:
        asked = self.exchange.so_far()
        ruling = await self._hold("request", asked)
        if ruling.request:
            masker, real = self.capture.caught_up_masker(), self._real_texts(request)
            request = await request_with_secrets(masker, ruling.request, asked, real)
        elif ruling.verb != "released":
            yield await self._by_hand(ruling, asked, self._real_texts(request))
            return
        elif not await self._met("response", asked, PENDING_AT_THE_START):
            async with fetch(request) as response:
                yield response
            return
        upstream = self._upstream_version(request)
        try:
            async with fetch(request) as response:
                # Only now does a run know where the user's own gateway sent the call.
                upstream.record = _with(upstream.record, self.exchange.record, _DESTINATION)
                upstream.respond(response.status, response.headers)
                yield await self._past_response_breakpoints(request, response, upstream)
            upstream.finish()
        except Exception as error:
            upstream.finish("broken", connection_problem(origin_of(request.url), error))
            raise
        finally:
            entry = upstream.finish("cancelled", "Cancelled by client.")
            if self.exchange.record.ruling:
                self.capture.bus.publish(Finished(entry))

    async def _past_response_breakpoints(
        self, request: Request, response: Response, upstream: Exchange
    ) -> Response:
        chunks = _fed_to(upstream, response.chunks)
        if not await self._met("response", self._as_own(upstream.so_far()), PENDING_AFTER_THE_HEAD):
            return response._replace(chunks=chunks)
        read, ending = await _read_ahead(chunks, upstream)
        if isinstance(ending, StopAsyncIteration):
            answered = self._as_own(upstream.finish())
            if (ruling := await self._hold("response", answered)).verb != "released":
                real = self._real_texts(request) + texts_of(
                    response.headers, upstream.response_body
                )
                if upstream.reply:  # A stream splits its secrets.
                    said = upstream.reply.message
                    real += [said.text, said.reasoning, *(one.arguments for one in said.tool_calls)]
                return await self._by_hand(ruling, answered, real)
        return response._replace(chunks=_resumed(read, ending, chunks))

    def _real_texts(self, request: Request) -> list[str]:
        return [request.url, *texts_of(request.headers, self.capture.read(request).body)]

    def _upstream_version(self, request: Request) -> Exchange:
        """Unrecorded, since it is kept only if it turns out to differ."""
        own, aside = self.exchange.record, Capture.unrecorded(self.capture.caught_up_masker())
        context = Context("breakpoint", own.trace_id, own.id, own.id, own.agent)
        return aside.exchange_at_once(context, request, aside.read(request), own.provider, own.kind)

    def _as_own(self, entry: Entry) -> Entry:
        return entry._replace(record=_with(entry.record, self.exchange.record, _PLACE))

    async def _met(
        self, side: Side, entry: Entry, pending: Container[str] = ()
    ) -> tuple[Peer, Breakpoint] | None:
        """The first breakpoint that the entry meets, or may yet meet."""
        for peer, breakpoints in list(self.bridge.breakpoints.items()):
            for breakpoint in [one for one in breakpoints if one.side == side]:
                try:
                    found = await verdict(self.log, parse_filter(breakpoint.filter), entry, pending)
                except (MellowError, TimeoutError) as error:
                    self.capture.notice(f"A breakpoint could not be tried. {error}", "error")
                    continue
                if found is not False:
                    return peer, breakpoint
        return None

    async def _hold(self, side: Side, entry: Entry) -> Ruling:
        record, content = entry
        if not (met := await self._met(side, entry)) or not content.request:
            return Ruling()
        sides = filter(None, (content.request, content.response))
        if any(one.gap or len(one.body) > LARGEST_BODY for one in sides):
            summary = self.capture.quoted(record.summary)
            self.capture.notice(f"Too large to hold, or unreadable: {summary}", "warning")
            return Ruling()
        peer, breakpoint = met
        held = Held(
            breakpoint=breakpoint,
            record=record,
            request=content.request,
            response=content.response,
            masks=list(content.masks),
        )
        answer = await self.bridge.ask(peer, TOPIC, held.model_dump_json())
        ruling = Ruling.model_validate_json(answer) if answer else Ruling()
        if ruling.verb != "released":
            self.exchange.answer_in_place(f"{side} {ruling.verb}")
        return ruling

    async def _by_hand(self, ruling: Ruling, seen: Entry, real: list[str]) -> Response:
        if ruling.response:
            status, headers, body = await response_with_secrets(
                self.capture.caught_up_masker(), ruling.response, seen, real
            )
            return Response(status, headers, _resumed([body], StopAsyncIteration()))
        # Mellow's own calls time out at once. Another program must notice the silence itself.
        if self.exchange.record.source in ("gateway", "run"):
            await asyncio.Event().wait()
        raise TimeoutError


def _with(record: Record, other: Record, names: Iterable[str]) -> Record:
    return record._replace(**{name: getattr(other, name) for name in names})


async def _fed_to(upstream: Exchange, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        upstream.feed(chunk)
        yield chunk


async def _read_ahead(
    chunks: AsyncIterator[bytes], upstream: Exchange
) -> tuple[list[bytes], Exception | None]:
    """What could be read, and what ended the reading. None if there is too much to hold."""
    read, size = [], 0
    try:
        while size <= LARGEST_BODY:
            async with asyncio.timeout(IDLE_AFTER_END_SECONDS if upstream.has_ended else None):
                read.append(await anext(chunks))
            size += len(read[-1])
    except Exception as ending:
        return read, StopAsyncIteration() if upstream.has_ended else ending
    return read, None


async def _resumed(
    read: list[bytes], ending: Exception | None, rest: AsyncIterator[bytes] | None = None
) -> AsyncIterator[bytes]:
    for chunk in read:
        yield chunk
    if ending:
        with suppress(StopAsyncIteration):
            raise ending
    elif rest:
        async for chunk in rest:
            yield chunk
