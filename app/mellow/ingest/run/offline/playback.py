"""Decides for each request whether the recording answers it, it is refused, or it goes out."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web

from mellow.base.addresses import Origin, origin_of
from mellow.base.errors import UsageError
from mellow.base.records import Entry, Payload, Record, header
from mellow.base.text import as_text, one_line
from mellow.capture.capture import Capture
from mellow.capture.exchange import Exchange, Request
from mellow.capture.masking import TOKEN, Masker
from mellow.capture.parent_run import REFUSED, SELF_RECORDED
from mellow.capture.request import RequestCopy, mask_request
from mellow.ingest.run.live import LiveResponder, connect_request
from mellow.ingest.run.offline.differences import Difference, difference
from mellow.ingest.run.offline.guard import Guard
from mellow.ingest.run.offline.purposes import (
    asks_about_a_model,
    is_harmless,
    is_model_call,
    only_reads,
)
from mellow.ingest.run.offline.recording import Match, RecordedExchange, Recording
from mellow.ingest.run.offline.response import (
    RecordedResponse,
    RecordingExhausted,
    why_not_replayable,
)
from mellow.ingest.run.offline.secrets import ReplaySecrets
from mellow.ingest.run.offline.turn_order import TurnOrder
from mellow.ingest.run.offline.unmasking import ResponseUnmasker, UnknownMask
from mellow.ingest.server.downstream import ClientStream, Downstream, Incoming
from mellow.ingest.server.raw_response import downstream_of
from mellow.ingest.server.replies import Refusal
from mellow.ingest.server.transcript import OtherMessage
from mellow.ingest.server.tunnel import StreamPair
from mellow.store.filters import Filter
from mellow.store.read.inflight_filter import verdict
from mellow.store.read.reader import LogReader

_REFUSAL_STATUS = 400  # SDKs retry on 408, 409, 429 and 5xx.
_MISSES_KEPT = 3
_NOT_RECORDED = "This request is not in the recording."
_ONLY_GATEWAY_CALLS = (
    "This recording holds only what went through the gateway. Record with `mellow run` to replay "
    "the tools' requests too, or go live at this step with --from."
)
_NO_TUNNELS = "Tunnels are not recorded, so they cannot be replayed."
_HOLDS_A_MASK = (
    "It holds a placeholder from a replayed answer, which must not be sent in a secret's place. "
    "Go live at the step that fetched the secret."
)
_OTHER_SECRET = "It has another value where the recording has a mask."
_ESCAPED = "It was sent past Mellow's proxy, so no recording can answer it."


class Miss(NamedTuple):
    """A request that the replay refused."""

    reason: str
    asked: Entry
    difference: Difference | None
    """How it differs from the recorded request that is most like it."""
    could_go_live: bool = False
    """Whether a filter for live requests would let it out."""
    rules: Sequence[str] = ()
    """The `--ignore` rules that together would allow it."""

    @property
    def request(self) -> str:
        return one_line(f"{self.asked.record.method} {self.asked.record.url}")


RequestEdit = Callable[[Request, RequestCopy], Request]


class LiveRules(NamedTuple):
    """Which requests go out, besides those from the live step on, and how they are changed."""

    chosen: Filter | None = None
    """The requests that go out even if the recording has them."""
    unrecorded: Filter | None = None
    """The requests that go out in a trial if the recording lacks them."""
    edit: RequestEdit | None = None
    """Changes each live model call of a trial. It may raise UsageError."""
    earlier_edit: RequestEdit | None = None
    """How the model calls in the recording were changed, if that is of a trial too."""


class Playback:
    """The `Responder` that answers a program from a recording."""

    def __init__(
        self,
        recording: Recording,
        live: LiveResponder,
        guard: Guard,
        log: LogReader,
        rules: LiveRules | None = None,
    ) -> None:
        self.recording = recording
        self.guard = guard
        self.misses: list[Miss] = []
        """The first few refused requests. Later ones mostly follow from them."""
        self.stand_ins: list[str] = []
        """The answers, with the places in them, where the program got a session's mask."""
        self.refused = 0
        self.replayed = 0
        self.sent_out = 0
        self.own_server_calls = 0
        self.has_asked_a_model = False
        self.dropped: Counter[str] = Counter()
        """By host, the telemetry and other ignored requests that got an empty answer."""
        self.has_refused = asyncio.Event()
        self.is_live = False
        """Whether the live step has been reached."""
        self._log = log
        self._order = TurnOrder(recording.exchanges)
        self._rules = rules or LiveRules()
        self._live = live
        self._capture = live.capture
        real = {
            mask.token for recorded in recording.exchanges for mask in recorded.entry.content.masks
        }
        placeholders = set(recording.stand_in_keys().values())
        self._secrets = ReplaySecrets(
            live.capture.caught_up_masker(), placeholders, real, has_mask_key=recording.has_mask_key
        )
        self._credentials_sent: set[str] = set()
        self._open_streams: set[Downstream] = set()
        self._lift_guard_if_live()

    @property
    def failure(self) -> str | None:
        """Why the replay has failed, or None if it has not."""
        if self.misses:
            return self.misses[0].reason
        if not self.replayed and not self.sent_out:
            return "The program made none of the recorded requests."
        return None

    async def answer(
        self, incoming: Incoming, request: Request, origin: Origin
    ) -> web.StreamResponse:
        """Answer a request from the recording, or send it out. Raises Refusal otherwise."""
        copy = self._capture.read(request)
        is_trial = self.recording.is_trial
        if is_trial and is_model_call(request, copy):
            return await self._answer_model_in_trial(incoming, request, copy, origin)
        recorded = self._claim(request, copy)
        if await self._matches_filter(self._rules.chosen, request, copy):
            return await self._send_live(incoming, request, copy, origin)
        is_ignored = self.recording.is_ignored(request.method, request.url)
        is_ignored = is_ignored and not is_model_call(request, copy)
        if is_ignored and recorded and why_not_replayable(recorded.entry):
            recorded = None  # Telemetry is often cut off by the program's exit.
        if recorded and not recorded.is_live_step:
            return await self._replay(recorded, incoming, request, copy)
        if recorded or (self._is_past_live_step and not is_trial):
            self.is_live = True
            return await self._send_live(incoming, request, copy, origin)
        # A live model may well look a thing up once more than the recorded one did.
        if (is_trial or self._rules.chosen) and only_reads(request, copy):
            used = [match.exchange for match in self._matches(request, copy, used=True)]
            if used:
                return await self._replay(used[-1], incoming, request, copy)
        if isinstance(incoming, ClientStream) and incoming.accept_without_server():
            return incoming
        if _asks_for_an_mcp_stream(request):
            # Clients open it in the background, so it may have come too late for the recording.
            raise Refusal(405, "The recording has no standing stream here.")
        if self.guard.is_served_by_program(origin):
            self.own_server_calls += 1
            return await self._live.answer(incoming, request, origin)
        if is_trial and await self._matches_filter(self._rules.unrecorded, request, copy):
            return await self._send_live(incoming, request, copy, origin)
        if is_ignored:
            self.dropped[origin.authority] += 1
            raise _EmptyAnswer(request)
        # With a live model the prompt is new, and so is a request to count its tokens.
        if (is_trial and is_harmless(request)) or (
            self.has_asked_a_model and asks_about_a_model(request)
        ):
            return await self._send_live(incoming, request, copy, origin)
        raise self._refuse(
            request, copy, *self._why_not_recorded(request, copy), could_go_live=True
        )

    async def _answer_model_in_trial(
        self, incoming: Incoming, request: Request, copy: RequestCopy, origin: Origin
    ) -> web.StreamResponse:
        """Replay a model call from before the step. Send a later one, with the changes."""
        try:
            if self.recording.has_model_calls_left:
                recorded, as_recorded, its_copy = self._claim_model_call(request, copy)
                if recorded and not recorded.is_live_step:
                    return await self._replay(recorded, incoming, as_recorded, its_copy)
                # One agent may pass the step while another has not come to it yet.
                self.is_live = self.is_live or recorded is not None
            if not self._is_past_live_step:
                raise self._refuse(request, copy, *self._why_not_recorded(request, copy))
            edited = self._rules.edit(request, copy) if self._rules.edit else request
        except UsageError as error:
            raise self._refuse(request, copy, str(error)) from None
        if edited is not request:
            copy = self._capture.read(edited)
            origin = origin_of(edited.url)
        return await self._send_live(incoming, edited, copy, origin)

    def _claim_model_call(
        self, request: Request, copy: RequestCopy
    ) -> tuple[RecordedExchange | None, Request, RequestCopy]:
        """The recorded call, with the request in the form that matched it."""
        recorded = self._claim(request, copy)
        if not recorded and self._rules.earlier_edit:
            edited = self._rules.earlier_edit(request, copy)
            if edited is not request:
                copy = self._capture.read(edited)
                return self._claim(edited, copy), edited, copy
        return recorded, request, copy

    @property
    def _is_past_live_step(self) -> bool:
        return self.is_live or self.recording.has_reached_live_step

    async def _matches_filter(
        self, condition: Filter | None, request: Request, copy: RequestCopy
    ) -> bool:
        """Whether a request that has not been sent matches a filter."""
        if condition is None:
            return False
        nowhere = Capture.unrecorded(self._capture.caught_up_masker())
        asked = replace(self._live, capture=nowhere).exchange(request, copy).so_far()
        return bool(await verdict(self._log, condition, asked))

    async def handle_tunnel(self, client: StreamPair, tunnel: Origin) -> None:
        """Open a tunnel if it may go out. No recording can answer one."""
        request = connect_request(tunnel)
        nothing = RequestCopy(b"", None)
        if (
            (self._is_past_live_step and not self.recording.is_trial)
            or self.guard.is_served_by_program(tunnel)
            or await self._matches_filter(
                self._rules.chosen or self._rules.unrecorded, request, nothing
            )
        ):
            await self._live.handle_tunnel(client, tunnel)
        elif self.recording.is_ignored(request.method, request.url):
            self.dropped[tunnel.authority] += 1
        else:
            self._refuse(request, nothing, _NO_TUNNELS)

    def note_escape(self, method: str, url: str, remark: str) -> None:
        """Record a request that went round the proxy, and that the guard stopped."""
        if url.startswith("http") and self.recording.is_ignored(method, url):
            self.dropped[origin_of(url).authority] += 1
            return
        reason = f"{_ESCAPED} {remark}".rstrip()
        self._refuse(Request(method, url), RequestCopy(b"", None), reason)

    def _matches(
        self, request: Request, copy: RequestCopy, *, used: bool = False
    ) -> Iterator[Match]:
        sent = Payload(request.headers, copy.body)
        for url in self.recording.routes.urls_for(request.url):
            yield from self.recording.matches(request.method, url, sent, self._secrets, used=used)

    def _claim(self, request: Request, copy: RequestCopy) -> RecordedExchange | None:
        """Find the recorded exchange for a request, mark it as used, and learn its secrets.

        It is the first unused match, unless a later one has the very credentials that were sent.
        """
        best = None
        for match in self._matches(request, copy):
            if all(sent.is_proved or not sent.is_credential for sent in match.values):
                best = match
                break
            best = best or match
        if not best:
            return None
        recorded = best.exchange
        found = best.values
        self.recording.ids.learn(best.id_pairs, best.bookkeeping_pairs)
        recorded_request = recorded.entry.content.request or Payload()
        found += self._secrets.in_headers(recorded_request.headers, request.headers)
        self._secrets.learn(found)
        self._credentials_sent.update(sent.secret for sent in found if sent.is_credential)
        # A value that hashes to its mask proves that this home made the recording.
        if recorded.entry.record.source != "import" and any(sent.is_proved for sent in found):
            self._secrets.has_mask_key = True
        recorded.used.set()
        self._lift_guard_if_live()
        return recorded

    def _lift_guard_if_live(self) -> None:
        # A trial never lets a request go round the proxy, where it could repeat a side effect.
        if not self.recording.is_trial and self._is_past_live_step:
            self.guard.go_live()

    def _why_not_recorded(self, request: Request, copy: RequestCopy) -> tuple[str, Entry | None]:
        """Why no recorded exchange matches, and the nearest one if that is worth showing."""
        if any(self._matches(request, copy, used=True)):
            return "The program made this request more often than the recording has it.", None
        masked = mask_request(self._capture.caught_up_masker(), request.url, request.headers, copy)
        url = self.recording.routes.urls_for(masked.url)[-1]
        if self.recording.routes and url == masked.url and not copy.dialect:
            return _ONLY_GATEWAY_CALLS, None
        # Finding the nearest reads the whole recording.
        if len(self.misses) == _MISSES_KEPT or not self.recording.exchanges:
            return _NOT_RECORDED, None
        nearest = self.recording.nearest(request.method, url, masked.payload)
        reason = f"{_NOT_RECORDED} The nearest is {self.recording.name(nearest.record)}."
        if self.recording.differs_only_in_masks(nearest, request.method, url, masked.payload):
            reason += f" {_OTHER_SECRET}"
        if nearest.record.url == url:  # Do not show the gateway's URL as a difference.
            nearest = nearest._replace(record=nearest.record._replace(url=masked.url))
        return reason, nearest

    async def _replay(
        self,
        recorded: RecordedExchange,
        incoming: Incoming,
        request: Request,
        copy: RequestCopy,
    ) -> web.StreamResponse:
        """Answer a request with its recorded response."""
        record = recorded.entry.record
        name = self.recording.name(record)
        problem = why_not_replayable(recorded.entry)
        if problem:
            raise self._refuse(request, copy, f"{name} cannot be replayed: {problem}.")
        # Made first, so that the masker has learnt this request's secrets.
        exchange = self._offline_exchange(request, copy, record)
        downstream = downstream_of(incoming)
        unmasker = ResponseUnmasker(
            recorded.entry, self._secrets, self.recording.session_tokens, self._texts_so_far
        )
        self.replayed += 1
        try:
            await self._order.wait_for_turn(recorded)
            answer = RecordedResponse(recorded, self.recording, unmasker)
            if answer.takes_time:
                self._open_streams.add(downstream)
            await answer.play(downstream, request, exchange)
        except UnknownMask as missing:
            self._stop_answer(request, exchange, downstream, self._why_missing(name, missing))
        except OtherMessage as message:
            self._stop_answer(request, exchange, downstream, f"{message} is not that of {name}.")
        except RecordingExhausted:
            reason = f"The program waits for more than {name} holds. In the recording it hung up."
            self._stop_answer(request, exchange, downstream, reason)
        except (ConnectionError, asyncio.CancelledError):
            exchange.finish("cancelled", self._live.relay.why_cancelled)
            raise asyncio.CancelledError from None
        finally:
            self._open_streams.discard(downstream)
            if unmasker.stand_ins and downstream.has_begun:
                self._note_stand_ins(name, unmasker)
        return downstream

    def _note_stand_ins(self, name: str, unmasker: ResponseUnmasker) -> None:
        """Note an answer for the closing report, which names only the first few."""
        places = dict.fromkeys(unmasker.stand_ins.values())
        note = f"{name} ({', '.join(places)})"
        # A body goes first, since a program is likelier to keep its token than a cookie.
        if "the body" in places:
            self.stand_ins.insert(0, note)
        else:
            self.stand_ins.append(note)

    def _texts_so_far(self) -> Iterator[str]:
        """The texts in which to look for the value of a mask."""
        yield from self._credentials_sent
        yield from self.recording.texts_so_far()

    def _why_missing(self, name: str, missing: UnknownMask) -> str:
        problem = f"The answer of {name} holds a secret that cannot be put back: {missing}."
        if variable := self.recording.variable_of(missing.token):
            return f"{problem} It was the value of {variable}. Go live at this step with --from."
        return (
            f"{problem} Put its value in an environment variable, in the home that recorded it, "
            "or go live at this step with --from."
        )

    def _stop_answer(
        self, request: Request, exchange: Exchange, downstream: Downstream, reason: str
    ) -> None:
        """Give up a response that cannot be finished: refuse it, or cut it off if begun."""
        self.replayed -= 1
        self._open_streams.discard(downstream)
        refusal = self._refuse_started(request, exchange, reason)
        if not downstream.has_begun:
            raise refusal from None
        downstream.abort()

    async def _send_live(
        self, incoming: Incoming, request: Request, copy: RequestCopy, origin: Origin
    ) -> web.StreamResponse:
        """Send a request to its real server, unless it holds a mask in place of a secret."""
        self._lift_guard_if_live()
        placeholders = self._secrets.placeholders
        if placeholders:
            request = replace(request, headers=_without_masked_cookies(request))
            sent = f"{request.url} {request.headers} {as_text(copy.body)}"
            for token in placeholders.intersection(TOKEN.findall(sent)):
                variable = self.recording.variable_of(token)
                reason = f"It needs a real key to go out. Set {variable}."
                raise self._refuse(request, copy, reason if variable else _HOLDS_A_MASK)
        self.sent_out += 1
        self.has_asked_a_model = self.has_asked_a_model or is_model_call(request, copy)
        return await self._live.answer(incoming, request, origin)

    def _refuse(
        self,
        request: Request,
        copy: RequestCopy,
        reason: str,
        nearest: Entry | None = None,
        *,
        could_go_live: bool = False,
    ) -> Refusal:
        """Record a request as refused, and return the refusal to raise."""
        exchange = self._offline_exchange(request, copy, nearest.record if nearest else None)
        return self._refuse_started(request, exchange, reason, nearest, could_go_live=could_go_live)

    def _refuse_started(
        self,
        request: Request,
        exchange: Exchange,
        reason: str,
        nearest: Entry | None = None,
        *,
        could_go_live: bool = False,
    ) -> Refusal:
        """Like `_refuse`, for a request whose record has been started."""
        asked = exchange.finish("denied", reason)
        self.refused += 1
        self.has_refused.set()
        if len(self.misses) < _MISSES_KEPT:
            self.misses.append(self._miss(reason, asked, nearest, could_go_live=could_go_live))
        # The program could wait for ever for this request's answer on another stream.
        for downstream in self._open_streams:
            downstream.abort()
        if header(request.headers, SELF_RECORDED):
            return _RefusalToMellow(_REFUSAL_STATUS, reason)
        return Refusal(_REFUSAL_STATUS, reason)

    def _miss(
        self, reason: str, asked: Entry, nearest: Entry | None, *, could_go_live: bool
    ) -> Miss:
        """Describes a refused request, with the rules that would allow it."""
        found = difference(self.recording, nearest, asked) if nearest else None
        rules = found.rules if found else []
        host = asked.record.host
        # An ignored host gets empty answers, so do not suggest one that a model or a tool needs.
        is_needed = any(
            record.host == host
            and (record.kind == "model" or record.parent_id not in (None, self.recording.root_id))
            for record, _ in (exchange.entry for exchange in self.recording.exchanges)
        )
        # After a live model call, any new request may come from a tool.
        may_be_from_a_tool = is_needed or self.has_asked_a_model or asked.record.kind == "model"
        if could_go_live and not rules and not may_be_from_a_tool:
            rules = [f"host:{host}"]
        return Miss(reason, asked, found, could_go_live, rules)

    def _offline_exchange(
        self, request: Request, copy: RequestCopy, original: Record | None
    ) -> Exchange:
        """Start the record of a request that does not go out."""
        exchange = self._live.exchange(request, copy)
        exchange.stay_offline(original.id if original else None)
        if original and original.provider:
            exchange.record = exchange.record._replace(provider=original.provider)
        return exchange


class _RefusalToMellow(Refusal):
    """A refusal for a program that is Mellow itself, which records it from a header."""

    def response(self, masker: Masker) -> web.Response:
        return web.Response(status=self.status, headers={REFUSED: quote(str(self))})


class _EmptyAnswer(Refusal):
    """Tells the program that its telemetry has arrived, so that it does not try again."""

    def __init__(self, request: Request) -> None:
        super().__init__(200, "")
        self._is_protobuf = "protobuf" in header(request.headers, "content-type")

    def response(self, masker: Masker) -> web.Response:
        if self._is_protobuf:
            return web.Response(content_type="application/x-protobuf")
        return web.json_response({})


def _asks_for_an_mcp_stream(request: Request) -> bool:
    is_mcp = any(name.lower().startswith("mcp-") for name, _ in request.headers)
    wants_events = "text/event-stream" in header(request.headers, "accept")
    return request.method == "GET" and is_mcp and wants_events


def _without_masked_cookies(request: Request) -> list[tuple[str, str]]:
    """The request's headers, without the cookies that hold a mask.

    Hosted APIs set cookies that they do not need back, and clients return them unasked.
    """
    headers = []
    for name, value in request.headers:
        if name.lower() == "cookie":
            value = "; ".join(one for one in value.split("; ") if not TOKEN.search(one))
        if value or name.lower() != "cookie":
            headers.append((name, value))
    return headers
