"""Holds one exchange at the breakpoints that it matches, in the process that carries its traffic.

The exchange's own record has what the program sent and got. If the server got or sent something
else, that version is a second record beneath it.
"""

import asyncio
from collections.abc import AsyncIterator, Container, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from mellow.base.addresses import origin_of
from mellow.base.errors import MellowError, UsageError
from mellow.base.records import Entry, Headers, Mask, Payload, Record
from mellow.base.text import as_text
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.events import Breakpoint, Bridge, Finished, Peer, Side
from mellow.capture.exchange import Exchange, Request
from mellow.capture.http.aws_signing import is_signed, signer_for
from mellow.capture.http.rules import IDLE_AFTER_END_SECONDS, connection_problem, end_to_end
from mellow.capture.http.transport import Fetch, Response
from mellow.capture.masking import TOKEN, Masker
from mellow.dialects.aws_events import readable, split_messages
from mellow.replay.breakpoints.matching import PENDING_AFTER_THE_HEAD, PENDING_AT_THE_START
from mellow.replay.breakpoints.messages import LARGEST_BODY, TOPIC, Decision, Held, WholeResponse
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.unmasking import Unmasker
from mellow.store.filters import parse_filter
from mellow.store.read.inflight_filter import verdict
from mellow.store.read.reader import LogReader

_IDENTITY_FIELDS = ("id", "source", "parent_id", "replay_of")
_DESTINATION_FIELDS = ("provider", "host", "locality")


@dataclass(frozen=True, slots=True)
class Interceptor:
    """Stands between one exchange and its server while any breakpoint is set."""

    capture: Capture
    bridge: Bridge
    log: LogReader
    exchange: Exchange

    @asynccontextmanager
    async def response(self, request: Request, fetch: Fetch) -> AsyncIterator[Response]:
        """The response for the program: the server's, or what the user put in its place."""
        sent = self.exchange.so_far()
        decision = await self._hold("request", sent)
        if decision.request:
            unmasked = self._unmasked_texts(request)
            request = await request_with_secrets(
                self.capture.caught_up_masker(), decision.request, sent, unmasked
            )
            request = self._signed_again(request)
        elif decision.verb != "released":
            yield await self._replacement(decision, sent, self._unmasked_texts(request))
            return
        elif not await self._matching("response", sent, PENDING_AT_THE_START):
            async with fetch(request) as response:
                yield response
            return
        upstream = self._upstream_version(request)
        try:
            async with fetch(request) as response:
                # Only now does a run know where the user's own gateway sent the call.
                upstream.record = _with_fields(
                    upstream.record, self.exchange.record, _DESTINATION_FIELDS
                )
                upstream.respond(response.status, response.headers)
                yield await self._through_response_breakpoints(request, response, upstream)
            upstream.finish()
        except Exception as error:
            upstream.finish("broken", connection_problem(origin_of(request.url), error))
            raise
        finally:
            entry = upstream.finish("cancelled", "Cancelled by client.")
            if self.exchange.record.ruling:
                self.capture.bus.publish(Finished(entry))

    async def _through_response_breakpoints(
        self, request: Request, response: Response, upstream: Exchange
    ) -> Response:
        chunks = _recorded_in(upstream, response.chunks)
        if not await self._matching(
            "response", self._as_own(upstream.so_far()), PENDING_AFTER_THE_HEAD
        ):
            return response._replace(chunks=chunks)
        read, ending = await _read_ahead(chunks, upstream)
        if isinstance(ending, StopAsyncIteration):
            answered = self._as_own(upstream.finish())
            decision = await self._hold("response", answered)
            if decision.verb != "released":
                unmasked = self._unmasked_texts(request)
                unmasked += _texts_of(response.headers, readable(upstream.response_body))
                if upstream.reply:  # A stream may split a secret between two events.
                    message = upstream.reply.message
                    unmasked += [message.text, message.reasoning]
                    unmasked += [call.arguments for call in message.tool_calls]
                return await self._replacement(decision, answered, unmasked)
        return response._replace(chunks=_resumed(read, ending, chunks))

    def _signed_again(self, edited: Request) -> Request:
        """An edited request with a new AWS signature, if it had one."""
        if not is_signed(edited.headers):
            return edited
        try:
            return signer_for(edited.url, edited.headers).signed(edited)
        except UsageError as error:
            self.capture.notice(f"The edit went out with its old signature. {error}", "error")
            return edited

    def _unmasked_texts(self, request: Request) -> list[str]:
        """The request's URL, header values and body, unmasked."""
        return [request.url, *_texts_of(request.headers, self.capture.read(request).body)]

    def _upstream_version(self, request: Request) -> Exchange:
        """The exchange as the server sees it. It is recorded only if it turns out to differ."""
        own = self.exchange.record
        unpublished = Capture.unrecorded(self.capture.caught_up_masker())
        context = Context("breakpoint", own.trace_id, own.id, own.id, own.agent)
        return unpublished.exchange_at_once(
            context, request, unpublished.read(request), own.provider, own.kind
        )

    def _as_own(self, entry: Entry) -> Entry:
        """The server's version under the id of the program's record, for filters to match."""
        return entry._replace(
            record=_with_fields(entry.record, self.exchange.record, _IDENTITY_FIELDS)
        )

    async def _matching(
        self, side: Side, entry: Entry, pending: Container[str] = ()
    ) -> tuple[Peer, Breakpoint] | None:
        """The first breakpoint that matches, or that may once the `pending` keys are known."""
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

    async def _hold(self, side: Side, entry: Entry) -> Decision:
        """Waits for the user's decision, if a breakpoint matches."""
        record, content = entry
        matched = await self._matching(side, entry)
        if not matched or not content.request:
            return Decision()
        sides = filter(None, (content.request, content.response))
        if any(one.gap or len(one.body) > LARGEST_BODY for one in sides):
            summary = self.capture.quoted(record.summary)
            self.capture.notice(f"Too large to hold, or unreadable: {summary}", "warning")
            return Decision()
        peer, breakpoint = matched
        held = Held(
            breakpoint=breakpoint,
            record=record,
            request=content.request,
            response=content.response,
            masks=list(content.masks),
        )
        answer = await self.bridge.ask(peer, TOPIC, held.model_dump_json())
        decision = Decision.model_validate_json(answer) if answer else Decision()
        if decision.verb != "released":
            self.exchange.answer_in_place(f"{side} {decision.verb}")
        return decision

    async def _replacement(self, decision: Decision, shown: Entry, unmasked: list[str]) -> Response:
        """The response that the user wrote, or else the timeout that they chose."""
        if decision.response:
            status, headers, body = await response_with_secrets(
                self.capture.caught_up_masker(), decision.response, shown, unmasked
            )
            return Response(status, headers, _resumed([body], StopAsyncIteration()))
        # Mellow's own calls time out at once. Another program must notice the silence itself.
        if self.exchange.record.source in ("gateway", "run"):
            await asyncio.Event().wait()
        raise TimeoutError


class _NoAsker:
    """An asker that is never needed: a held exchange has its secrets, and keeps its server."""

    async def secret(self, question: str) -> str:
        raise ValueError(question)

    async def confirm(self, question: str) -> None:
        raise ValueError(question)


def _texts_of(headers: Headers, body: bytes) -> list[str]:
    return [*(value for _, value in headers), as_text(body)]


async def request_with_secrets(
    masker: Masker, edited: Request, shown: Entry, unmasked: Sequence[str]
) -> Request:
    """An edited request with its masks replaced by the secrets.

    `shown` is what the user saw, and `unmasked` is its real text, which holds the secrets.
    """
    draft = Draft(edited.method, edited.url, edited.headers, edited.body, original=shown.record)
    unmasker = Unmasker(masker, _NoAsker(), given=unmasked)
    return await unmasker.request_from(replace(draft, masks=shown.content.masks))


async def response_with_secrets(
    masker: Masker, edited: WholeResponse, shown: Entry, unmasked: Sequence[str]
) -> tuple[int, Headers, bytes]:
    """The status, headers and body of an edited response, with its masks replaced likewise."""
    original = shown.content.response or Payload()
    masks = []
    for place, text in Draft(headers=original.headers, body=readable(original.body)).places():
        for token in TOKEN.findall(text):
            if not any(token in one for one in unmasked):
                masks.append(Mask(token, place, None))
    # An answer written by hand may quote the request's body.
    masks += [mask for mask in shown.content.masks if mask.place == "body"]
    unmasker = Unmasker(masker, _NoAsker(), given=unmasked)
    draft = Draft("GET", shown.record.url or "", edited.headers, masks=masks)
    # Each message of a binary stream has a length and a checksum, so it is filled in by itself.
    messages, end = split_messages(edited.body)
    body = b""
    for message in messages:
        filled = await unmasker.request_from(replace(draft, headers=(), body=message.content))
        body += message.with_content(filled.body)
    filled = await unmasker.request_from(replace(draft, body=edited.body[end:]))
    body += filled.body
    headers = end_to_end(filled.headers, "content-length", "content-encoding")
    return edited.status, [*headers, ("Content-Length", str(len(body)))], body


def _with_fields(record: Record, other: Record, names: Iterable[str]) -> Record:
    """The record with some fields taken from another."""
    return record._replace(**{name: getattr(other, name) for name in names})


async def _recorded_in(upstream: Exchange, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Passes the chunks on, and records each."""
    async for chunk in chunks:
        upstream.feed(chunk)
        yield chunk


async def _read_ahead(
    chunks: AsyncIterator[bytes], upstream: Exchange
) -> tuple[list[bytes], Exception | None]:
    """Reads a whole body. Returns its chunks and the exception that ended the reading.

    That is StopAsyncIteration at a proper end, and None if the body is too large to hold.
    """
    read = []
    size = 0
    try:
        while size <= LARGEST_BODY:
            async with asyncio.timeout(IDLE_AFTER_END_SECONDS if upstream.has_ended else None):
                read.append(await anext(chunks))
            size += len(read[-1])
    except Exception as ending:
        if upstream.has_ended:
            return read, StopAsyncIteration()
        return read, ending
    return read, None


async def _resumed(
    read: list[bytes], ending: Exception | None, rest: AsyncIterator[bytes] | None = None
) -> AsyncIterator[bytes]:
    """The chunks that were read ahead, and then their ending or the rest of the body."""
    for chunk in read:
        yield chunk
    if ending:
        with suppress(StopAsyncIteration):
            raise ending
    elif rest:
        async for chunk in rest:
            yield chunk
