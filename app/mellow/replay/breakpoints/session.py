"""The user's side of breakpoints: setting them, and editing what they hold."""

import asyncio
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mellow.base import jsontext
from mellow.base.addresses import origin_of
from mellow.base.errors import UsageError
from mellow.base.records import Content, Entry, Payload, header
from mellow.base.text import as_text, is_binary, split_lines, well_formed
from mellow.capture.events.bridge import Bridge
from mellow.capture.events.types import Breakpoint
from mellow.capture.exchange import Request
from mellow.capture.http.rules import end_to_end
from mellow.dialects.conversation import Reply, ToolCall
from mellow.dialects.editing import NO_CALLS_HERE, HeldRequest, ReplyEditor, ResponseBody
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_of
from mellow.replay.breakpoints.matching import checked
from mellow.replay.breakpoints.messages import TOPIC, Held, Ruling, WholeResponse
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.field import Field
from mellow.replay.pingmate.fields.listing import content_fields
from mellow.replay.pingmate.unmasking import masks_in_use

_CALL_HELP = 'A tool and its arguments, such as get_stock {"sku": "AB-100"}. Empty for no call.'

TIMEOUT = "timeout"
FAILURES = {
    "429": "Rate limited, with Retry-After: 1",
    "500": "A server error",
    "503": "Overloaded",
    TIMEOUT: "Silence, until the client gives up",
}


@dataclass(frozen=True, slots=True)
class Answering:
    held: Entry

    def empty_draft(self) -> Draft:
        empty = Draft("200", headers=[("Content-Type", "application/json")])
        if not self._is_chat:
            return empty
        return _with_response(empty, self._editor(None))

    def held_draft(self, response: Payload) -> Draft:
        headers = end_to_end(response.headers, "content-length", "content-encoding")
        return Draft(str(self.held.record.status), headers=headers, body=response.body)

    def fields(self, draft: Draft) -> Iterator[Field]:
        yield Field("status", "status", draft.method, _write_status)
        headers = "\n".join(f"{name}: {value}" for name, value in draft.headers)
        yield Field("headers", "headers", headers, _write_headers, is_multiline=True)
        if (reply := self._reply(draft)) and not reply.error:
            calls = [f"{call.name} {call.arguments}" for call in reply.message.tool_calls]
            yield Field("text", "text", reply.message.text, self._write_text, interest=1)
            for index, call in enumerate([*calls, ""]):
                write, interest = partial(self._write_call, index), 2 if call else 0
                yield Field(
                    f"call {index}", "tool call", call, write, None, _CALL_HELP, interest=interest
                )
        elif not is_binary(draft.body):
            yield Field("text", "body", as_text(draft.body), _write_body, interest=1)

    @property
    def _is_chat(self) -> bool:
        dialect = dialect_of(self.held.record)
        return dialect is not None and dialect.is_chat

    def _reply(self, draft: Draft) -> Reply | None:
        if not self._is_chat or draft.method != "200":
            return None
        return reply_of(Entry(self.held.record, Content(None, Payload(draft.headers, draft.body))))

    def _write_text(self, draft: Draft, text: str) -> Draft:
        reply = self._reply(draft)
        if reply and reply.message.text == text:
            return draft
        editor = self._editor(draft)
        editor.set_text(well_formed(text))
        return _with_response(draft, editor)

    def _write_call(self, index: int, draft: Draft, text: str) -> Draft:
        reply = self._reply(draft)
        calls = reply.message.tool_calls if reply else []
        index = min(index, len(calls))
        old = calls[index] if index < len(calls) else None
        new = None
        if words := well_formed(text).split(maxsplit=1):
            arguments = "".join(words[1:]).strip() or "{}"
            new = old or ToolCall(f"call_{os.urandom(6).hex()}", "", "")
            new = replace(new, name=words[0], arguments=arguments)
            if new.parsed_arguments() is None:
                raise UsageError(f"The arguments are not a JSON object. {_CALL_HELP}")
        if new == old:
            return draft
        editor = self._editor(draft)
        editor.set_call(index, new)
        return _with_response(draft, editor)

    def _editor(self, draft: Draft | None) -> ReplyEditor:
        """For the draft's response, or for a blank one."""
        record, content = self.held
        request = jsontext.mapping(jsontext.parse(content.request.body if content.request else b""))
        earlier = reply_of(self.held)
        reply_id = (earlier and earlier.id) or f"by_hand_{record.id}"
        asked = HeldRequest(record.url or "", request, record.model or "", reply_id)
        response = (
            ResponseBody(header(draft.headers, "content-type"), draft.body) if draft else None
        )
        dialect = dialect_of(record)
        assert dialect
        return dialect.reply_editor(asked, response)


def _with_response(draft: Draft, editor: ReplyEditor) -> Draft:
    content_type, body = editor.written()
    return replace(draft.with_header(f"Content-Type: {content_type}"), body=body)


def _write_status(draft: Draft, text: str) -> Draft:
    if not (text := text.strip()).isascii() or not text.isdigit() or not 200 <= int(text) <= 599:
        raise UsageError("A status is a number from 200 to 599.")
    return replace(draft, method=str(int(text)))


def _write_headers(draft: Draft, text: str) -> Draft:
    return draft.with_headers(split_lines(text))


def _write_body(draft: Draft, text: str) -> Draft:
    return replace(draft, body=well_formed(text).encode())


def checked_failure(typed: str) -> str:
    if not re.fullmatch(f"[45][0-9][0-9]|{TIMEOUT}", failure := typed.strip().lower()):
        raise UsageError(f"A failure is a status from 400 to 599, or {TIMEOUT}.")
    return failure


class Hold:
    def __init__(self, held: Held) -> None:
        self.held = held
        self.ruling: asyncio.Future[Ruling] = asyncio.get_running_loop().create_future()
        """Cancelled if the program stops waiting."""
        self.is_answer = held.response is not None
        """Whether the draft is a response."""
        self._answering = Answering(held.entry)
        self._first = (
            self._answering.held_draft(held.response) if held.response else Draft.of(held.entry)
        )
        self.draft = self._first

    def __str__(self) -> str:
        return f"{self.held.breakpoint.side}: {self.held.record.summary}"

    @property
    def ending(self) -> str:
        return (
            "the program stopped waiting" if self.ruling.cancelled() else self.ruling.result().verb
        )

    def fields(self, *, unedited: bool = False) -> list[Field]:
        draft = self._first if unedited else self.draft
        return list(self._answering.fields(draft)) if self.is_answer else content_fields(draft)

    def write(self, field: Field, text: str) -> None:
        self.change(lambda draft: field.write(draft, text))

    def change(self, edit: Callable[[Draft], Draft]) -> None:
        """Raises UsageError for a change that could not be carried out."""
        changed = edit(self.draft)
        if not self.is_answer:
            changed = changed.keeping_literal(*changed.references())
            if origin_of(changed.with_url(changed.url).url) != origin_of(self._first.url):
                raise UsageError("A held request stays with its server. PingMate sends elsewhere.")
            masks_in_use(changed)
        self.draft = changed

    def answer(self, text: str, calls: Sequence[str] = ()) -> None:
        """Begins the answer anew. From here on a held request is not sent."""
        self.draft = self._answering.empty_draft()
        self._first = self._first if self.is_answer else self.draft
        self.is_answer = True
        self.write(next(field for field in self.fields() if field.key == "text"), text)
        for call in calls:
            if (last := self.fields()[-1]).key == "text":
                raise UsageError(NO_CALLS_HERE)
            self.write(last, call)

    def release(self) -> None:
        draft, is_by_hand = self.draft, self.is_answer and self.held.response is None
        if draft == self._first and not is_by_hand:
            self._rule(Ruling())
        elif self.is_answer:
            answer = WholeResponse(status=int(draft.method), headers=draft.headers, body=draft.body)
            self._rule(Ruling(verb="answered" if is_by_hand else "edited", response=answer))
        else:
            request = Request(draft.method, draft.url, draft.headers, draft.body)
            self._rule(Ruling(verb="edited", request=request))

    def fail(self, failure: str) -> None:
        """`failure` is TIMEOUT or a status."""
        if failure == TIMEOUT:
            self._rule(Ruling(verb="timed out"))
            return
        status, message = int(failure), "Failed at a Mellow breakpoint."
        headers = [("Content-Type", "application/json")] + [("Retry-After", "1")] * (status == 429)
        kind = "rate_limit_error" if status == 429 else "api_error"
        error = {"type": "error", "error": {"type": kind, "code": status, "message": message}}
        response = WholeResponse(
            status=status, headers=headers, body=jsontext.dumps(error).encode()
        )
        self._rule(Ruling(verb="failed", response=response))

    def let_go(self) -> None:
        """Unchanged, whatever was edited."""
        self._rule(Ruling())

    def _rule(self, ruling: Ruling) -> None:
        if not self.ruling.done():
            self.ruling.set_result(ruling)


class BreakpointSession:
    def __init__(self, bridge: Bridge) -> None:
        self.holds: list[Hold] = []
        self._bridge, self._changed = bridge, asyncio.Event()

    @property
    def breakpoints(self) -> list[Breakpoint]:
        return self._bridge.breakpoints.get(self._bridge.me, [])

    @property
    def waiting(self) -> list[Hold]:
        return [hold for hold in self.holds if not hold.ruling.done()]

    def add(self, breakpoint: Breakpoint) -> None:
        self._set(list(dict.fromkeys([*self.breakpoints, checked(breakpoint)])))

    def remove(self, breakpoint: Breakpoint) -> None:
        self._set([other for other in self.breakpoints if other != breakpoint])
        for hold in self.holds:
            if hold.held.breakpoint == breakpoint:
                hold.let_go()

    async def changed(self) -> None:
        """Returns once a hold or a breakpoint has come or gone since the last call."""
        await self._changed.wait()
        self._changed.clear()

    async def until(self, is_reached: Callable[[], bool]) -> None:
        while not is_reached():
            await self.changed()

    async def attend(self) -> None:
        """Takes holds until it is cancelled. Then they go on unchanged."""
        try:
            await self._bridge.respond(TOPIC, self._take)
        finally:
            self._bridge.set_breakpoints([])

    def _set(self, breakpoints: list[Breakpoint]) -> None:
        self._bridge.set_breakpoints(breakpoints)
        self._changed.set()

    async def _take(self, question: str) -> str | None:
        hold = Hold(Held.model_validate_json(question))
        if hold.held.breakpoint not in self.breakpoints:
            return None
        self.holds.append(hold)
        try:
            self._changed.set()
            return (await hold.ruling).model_dump_json()
        finally:
            self.holds.remove(hold)
            self._changed.set()
