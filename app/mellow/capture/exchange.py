"""The one place where an HTTP exchange becomes a record.

Nothing here may fail the traffic, so each entry point catches whatever is raised. What could not
be understood is kept as bytes, and what could not be masked is not kept.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from mellow.base.addresses import origin_of, target_of
from mellow.base.records import (
    WITHHELD,
    Content,
    Entry,
    Headers,
    Kind,
    ModelAnswer,
    Payload,
    Record,
    header,
)
from mellow.base.text import one_line
from mellow.base.units import MILLISECOND, now
from mellow.capture.context import Context, trace_id_in
from mellow.capture.events import Bus, Finished, Started, Streamed
from mellow.capture.masking import Masker, MaskerState, holds, mask_so_far
from mellow.capture.request import MaskedRequest, RequestCopy, mask_request
from mellow.capture.response import Ending, ResponseCopy, answer_of, reply_fields, searchable_text
from mellow.capture.worker import Steps, Worker
from mellow.dialects.conversation import Reply
from mellow.dialects.unread import is_unread, looks_like_a_model_call

OnText = Callable[[str, str], None]
"""A callback that gets a model's text and reasoning so far, unmasked."""

TRAILER_PREFIX = "x-mellow-trailer-"
"""A trailer is recorded as a header with this before its name."""

_LIVE_TEXT_SECONDS = 0.05
_LIVE_TEXT_CHARACTERS_A_SECOND = 100_000
_LONGEST_ERROR = 1000
_NOTHING_SPENT: dict[str, Any] = {
    **{name: None for name in Record._fields if name.endswith("_tokens")},
    "input_tokens": 0,
    "output_tokens": 0,
    "cost": 0.0,
}
_UNMASKABLE = Payload(gap="Mellow failed to mask it")


@dataclass(slots=True)
class Request:
    """A request as it goes out, with its secrets."""

    method: str
    url: str
    headers: Headers = ()
    body: bytes = b""
    gap: str | None = None
    """Why this is only the start of the body, if it is."""


class Exchange:
    """An HTTP exchange in flight. It publishes `Started` when made.

    Call `respond`, then `feed` for each chunk, then `finish`. A caller that reports something late
    passes when it happened as `began` or `moment`, a value of `perf_counter_ns`.
    """

    def __init__(
        self,
        bus: Bus,
        masker: Masker,
        context: Context,
        request: Request,
        copy: RequestCopy,
        provider: str | None,
        kind: Kind,
        began: int | None = None,
    ) -> None:
        self._bus = bus
        self._masker = masker
        self._response = ResponseCopy(copy.dialect, is_from_provider=provider is not None)
        self._first_token: int | None = None
        self._event_times: list[int] = []
        self._phase_ends: list[tuple[str, int]] = []
        self._live_text_timer: asyncio.TimerHandle | None = None
        self._live_text_delay = _LIVE_TEXT_SECONDS
        self._entry: Entry | None = None
        self.on_text: OnText | None = None

        origin = origin_of(request.url)
        try:
            self._request = copy.masked or mask_request(masker, request.url, request.headers, copy)
            host = masker.text(origin.authority)
            target = target_of(self._request.url)
        except Exception:
            self._request = MaskedRequest(f"{origin}/{WITHHELD}", _UNMASKABLE)
            host = origin.authority
            target = WITHHELD
        self._title = f"{request.method} {target}"
        traceparent = header(self._request.payload.headers, "traceparent")
        question = self._request.question
        summary = one_line(self._title)
        gist = None
        if question is not None:
            prefix = f"{self._request.model} ← "
            summary = one_line(prefix + question)
            gist = summary[len(prefix) :]
        record = context.new_record(kind, summary)
        if kind == "http":
            with suppress(Exception):
                if looks_like_a_model_call(request.method, request.url, self._request.payload.body):
                    record = record._replace(role="unread")
        self._began = began or time.perf_counter_ns()
        self.record = record._replace(
            started_us=_time_of(began) if began else record.started_us,
            locality="local" if origin.is_local else "cloud",
            method=request.method,
            url=self._request.url,
            host=host,
            provider=provider,
            gist=gist,
            question=question or None,
            model=self._request.model,
            trace_id=context.trace_id or trace_id_in(traceparent),
        )
        if kind == "model":
            bus.model_requests[self.record.id] = self.so_far
        bus.publish(Started(self.record))

    @property
    def reply(self) -> Reply | None:
        """What the model answered, unmasked. Set by `finish`."""
        return self._response.reply

    @property
    def has_ended(self) -> bool:
        return self._response.has_ended

    @property
    def is_mid_answer(self) -> bool:
        return self._response.is_mid_answer

    @property
    def response_body(self) -> bytes:
        """The response's body so far, decoded and unmasked."""
        return self._response.body

    def so_far(self) -> Entry:
        """The masked request, with the head of the response if that has come."""
        head = Payload(self._masker.headers(self._response.headers)[0])
        return Entry(self.record._replace(status=self._response.status), self._content(head, ""))

    def answer_in_place(self, ruling: str) -> None:
        """Notes that a breakpoint gives the answer, so the call is local and uses no tokens."""
        self.record = self.record._replace(ruling=ruling)

    def stay_offline(self, original_id: str | None) -> None:
        """Notes that an offline replay answers or refuses, so the call is local and free."""
        cost = 0.0 if self.record.kind == "model" else None
        self.record = self.record._replace(replay_of=original_id, locality="local", cost=cost)

    def end_phase(self, phase: str, moment: int | None = None) -> None:
        """Notes when a phase such as `connect` or `TLS` ended."""
        self._phase_ends.append((phase, self._elapsed(moment)))

    def respond(self, status: int, headers: Headers, moment: int | None = None) -> None:
        """Takes the head of the response."""
        self.end_phase("first byte", moment)
        self._response.begin(status, headers)

    def add_trailers(self, trailers: Headers) -> None:
        """Keeps the fields that followed the response's body with its headers."""
        marked = [(TRAILER_PREFIX + name, value) for name, value in trailers]
        self._response.headers = [*self._response.headers, *marked]

    def feed(self, chunk: bytes, moment: int | None = None) -> None:
        """Takes a chunk of the response's body, still in its content-encoding."""
        events = self._response.feed(chunk)
        if not events:
            return
        elapsed = self._elapsed(moment)
        self._event_times += [elapsed // MILLISECOND] * events
        if self._first_token is None and self._response.has_output:
            self._first_token = elapsed
        if self.record.kind != "model":
            return
        if self._live_text_timer is None and (self.on_text or self._bus.wants(Streamed)):
            loop = asyncio.get_running_loop()
            self._live_text_timer = loop.call_later(self._live_text_delay, self._publish_live_text)

    def finish(
        self, ending: Ending = "closed", problem: str | None = None, moment: int | None = None
    ) -> Entry:
        """Ends the exchange and returns its masked entry. Only the first call counts.

        `problem` says why the exchange did not end by itself.
        """
        if self._entry:
            return self._entry
        return self._publish_end(self._ended(ending, problem, moment).masked(self._masker))

    def finishing(
        self,
        worker: Worker,
        ending: Ending = "closed",
        problem: str | None = None,
        moment: int | None = None,
    ) -> Steps[Entry]:
        """Like `finish`, but leaves a large response to the worker."""
        if self._response.is_large and not self._entry:
            moment = moment or time.perf_counter_ns()
            self._response.stop_decoding()
            ended = self._ended(ending, problem, moment)
            job = worker.submit(_mask_in_worker, ended, self._masker.state())
            yield job
            if (result := job.result()) and not self._entry:
                masked, self._response, state = result
                self._masker.learn(state)
                return self._publish_end(masked)
        return self.finish(ending, problem, moment)

    def _ended(self, ending: Ending, problem: str | None, moment: int | None) -> "_EndedCall":
        self._bus.model_requests.pop(self.record.id, None)
        if self._live_text_timer:
            self._live_text_timer.cancel()
        return _EndedCall(
            self.record,
            self._title,
            self._request.payload.body,
            self._response,
            ending,
            problem,
            self._elapsed(moment),
            self._first_token,
        )

    def _publish_end(self, masked: "_MaskedEnd") -> Entry:
        record, response, output, answer = masked
        if self._response.last_events:
            ended_ms = (record.duration_us or 0) // MILLISECOND
            self._event_times += [ended_ms] * self._response.last_events
        self._entry = Entry(record, self._content(response, output, answer))
        self._bus.publish(Finished(self._entry))
        return self._entry

    def _content(
        self, response: Payload, output: str, answer: ModelAnswer | None = None
    ) -> Content:
        request = self._request
        return Content(
            request=request.payload,
            response=None if self._response.status is None else response,
            masks=request.masks,
            event_times_ms=self._event_times,
            output=output,
            pieces=request.pieces,
            newest=request.newest,
            phase_ends_us=self._phase_ends,
            answer=answer,
            bill=self.reply.bill if self.reply else None,
        )

    def _publish_live_text(self) -> None:
        """Gives the answer so far to `on_text` and, masked, to the bus."""
        self._live_text_timer = None
        with suppress(Exception):
            message = self._response.message_so_far()
            text = message.text
            reasoning = message.reasoning
            # Each event repeats the whole text, so a long text is published less often.
            delay = (len(text) + len(reasoning)) / _LIVE_TEXT_CHARACTERS_A_SECOND
            self._live_text_delay = max(_LIVE_TEXT_SECONDS, delay)
            if self.on_text:
                self.on_text(text, reasoning)
            if not self._bus.wants(Streamed):
                return
            is_made_up = partial(_is_made_up, self._request.payload.body)
            masked = [
                mask_so_far(self._masker, part, by_model=is_made_up) for part in (text, reasoning)
            ]
            self._bus.publish(Streamed(self.record.id, *masked))

    def _elapsed(self, moment: int | None = None) -> int:
        """Microseconds from the start of the exchange to the moment, or to now."""
        return ((moment or time.perf_counter_ns()) - self._began) // 1000


class _MaskedEnd(NamedTuple):
    """The parts of an entry that come from its response."""

    record: Record
    response: Payload
    output: str = ""
    answer: ModelAnswer | None = None


class _EndedCall(NamedTuple):
    """All that it takes to read and mask a response, here or in the worker."""

    record: Record
    title: str
    request_body: bytes
    response: ResponseCopy
    ending: Ending
    problem: str | None
    duration_us: int
    first_token_us: int | None

    def masked(self, masker: Masker) -> _MaskedEnd:
        response = self.response
        response.close(self.ending)
        outcome, error = response.outcome_and_error(self.ending, self.problem)
        first_token_us = self.first_token_us
        if first_token_us is None and response.last_events and response.has_output:
            first_token_us = self.duration_us
        fields: dict[str, Any] = {
            "outcome": outcome,
            "gist": None,
            "status": response.status,
            "duration_us": self.duration_us,
            "first_token_us": first_token_us,
        }
        try:
            return self._masked(masker, self.record._replace(**fields), error)
        except Exception:
            if error:
                fields["error"] = WITHHELD
            return _MaskedEnd(self.record._replace(**fields), _UNMASKABLE)

    def _masked(self, masker: Masker, record: Record, error: str | None) -> _MaskedEnd:
        reply = self.response.reply
        response, message = self.response.masked(masker, partial(_is_made_up, self.request_body))
        if error:
            record = record._replace(error=one_line(masker.text(error), _LONGEST_ERROR))
        if record.kind == "model":
            record = record._replace(**reply_fields(record, self.title, reply, message, masker))
            if record.outcome == "ok" and reply and is_unread(reply):
                record = record._replace(role=record.role or "unread")
        else:
            record = record._replace(summary=one_line(self.title))
        if record.ruling:
            summary = one_line(f"[{record.ruling}] {record.summary}")
            record = record._replace(summary=summary, locality="local")
            if record.kind == "model":
                record = record._replace(**_NOTHING_SPENT)
        answer = answer_of(message, reply.id) if reply else None
        return _MaskedEnd(record, response, searchable_text(message), answer)


def _time_of(moment: int) -> int:
    """The time of a value of `perf_counter_ns`, in microseconds since 1970.

    A pause between reading the two clocks would make it too early, so they are read three times.
    """
    return max([now() - (time.perf_counter_ns() - moment) // 1000 for _ in range(3)])


def _mask_in_worker(
    call: _EndedCall, state: MaskerState
) -> tuple[_MaskedEnd, ResponseCopy, MaskerState]:
    masker = Masker.from_state(state)
    return call.masked(masker), call.response, masker.state()


def _is_made_up(request_body: bytes, value: str) -> bool:
    """Whether a value in the model's answer is its own, and not from the request."""
    return not holds(request_body, value)
