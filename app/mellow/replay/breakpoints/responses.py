"""Edits a held response, or an answer written by hand, as a list of fields."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.records import Content, Entry, Payload, header
from mellow.base.text import as_text, is_binary, split_lines, well_formed
from mellow.capture.http.rules import end_to_end
from mellow.dialects.conversation import Reply, ToolCall
from mellow.dialects.editing import HeldRequest, ReplyEditor, ResponseBody, random_id
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_of
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.field import Field

_CALL_HELP = 'A tool and its arguments, such as get_stock {"sku": "AB-100"}. Empty for no call.'


@dataclass(frozen=True, slots=True)
class ResponseDraft(Draft):
    """A response that is being edited.

    It is a Draft so that fields, `--set` and `--header` edit its headers and body as they do a
    request's. Its method and URL are not used.
    """

    status: int = 200


class ResponseFields:
    """The fields of the response to one held request.

    A model's answer has a field for its text and one for each tool call. Any other response has
    one for its whole body.
    """

    def __init__(self, held: Entry) -> None:
        self.held = held
        dialect = dialect_of(held.record)
        self._dialect = dialect if dialect and dialect.is_chat else None

    def blank_draft(self) -> ResponseDraft:
        """An empty answer, in the form that the request asks for."""
        draft = ResponseDraft(headers=[("Content-Type", "application/json")])
        if self._dialect is None:
            return draft
        return _with_edits(draft, self._editor(None))

    def held_draft(self, response: Payload) -> ResponseDraft:
        """The server's own response."""
        headers = end_to_end(response.headers, "content-length", "content-encoding")
        status = self.held.record.status or 200
        return ResponseDraft(status=status, headers=headers, body=response.body)

    def fields(self, draft: ResponseDraft) -> Iterator[Field]:
        yield Field("status", "status", str(draft.status), _write_status)
        headers = "\n".join(f"{name}: {value}" for name, value in draft.headers)
        yield Field("headers", "headers", headers, _write_headers, is_multiline=True)
        reply = self._reply(draft)
        if reply and not reply.error:
            yield Field("text", "text", reply.message.text, self._write_text, interest=1)
            calls = reply.message.tool_calls
            for index, call in enumerate(calls):
                yield self._call_field(index, f"{call.name} {call.arguments}", interest=2)
            yield self._call_field(len(calls), "", interest=0)  # For adding one.
        elif not is_binary(draft.body):
            yield Field("text", "body", as_text(draft.body), _write_body, interest=1)

    def _call_field(self, index: int, text: str, interest: int) -> Field:
        write = partial(self._write_call, index)
        return Field(f"call {index}", "tool call", text, write, help=_CALL_HELP, interest=interest)

    def _reply(self, draft: ResponseDraft) -> Reply | None:
        """The draft as a model's answer. None if it is not one."""
        if self._dialect is None or draft.status != 200:
            return None
        return reply_of(Entry(self.held.record, Content(None, Payload(draft.headers, draft.body))))

    def _write_text(self, draft: Draft, text: str) -> Draft:
        assert isinstance(draft, ResponseDraft)
        reply = self._reply(draft)
        if reply and reply.message.text == text:
            return draft
        editor = self._editor(draft)
        editor.set_text(well_formed(text))
        return _with_edits(draft, editor)

    def _write_call(self, index: int, draft: Draft, text: str) -> Draft:
        assert isinstance(draft, ResponseDraft)
        reply = self._reply(draft)
        calls = reply.message.tool_calls if reply else []
        index = min(index, len(calls))
        old = calls[index] if index < len(calls) else None
        new = _parse_call(well_formed(text), old)
        if new == old:
            return draft
        editor = self._editor(draft)
        editor.set_call(index, new)
        return _with_edits(draft, editor)

    def _editor(self, draft: ResponseDraft | None) -> ReplyEditor:
        """The dialect's editor for the draft, or for a blank response."""
        assert self._dialect
        record, content = self.held
        body = jsontext.parse(content.request.body) if content.request else None
        reply_id = f"by_hand_{record.id}"
        held_reply = reply_of(self.held)
        if held_reply and held_reply.id:
            reply_id = held_reply.id
        request = HeldRequest(
            record.url or "", jsontext.mapping(body), record.model or "", reply_id
        )
        response = None
        if draft:
            response = ResponseBody(header(draft.headers, "content-type"), draft.body)
        return self._dialect.reply_editor(request, response)


def _parse_call(text: str, old: ToolCall | None) -> ToolCall | None:
    """Reads `name {arguments}`. None for empty text. The call keeps the id of the old one."""
    words = text.split(maxsplit=1)
    if not words:
        return None
    arguments = "".join(words[1:]).strip() or "{}"
    call = old or ToolCall(random_id("call"), "", "")
    call = replace(call, name=words[0], arguments=arguments)
    if call.parsed_arguments() is None:
        raise UsageError(f"The arguments are not a JSON object. {_CALL_HELP}")
    return call


def _with_edits(draft: ResponseDraft, editor: ReplyEditor) -> ResponseDraft:
    content_type, body = editor.written()
    return replace(draft.with_header(f"Content-Type: {content_type}"), body=body)


def _write_status(draft: Draft, text: str) -> Draft:
    assert isinstance(draft, ResponseDraft)
    text = text.strip()
    if not text.isascii() or not text.isdigit() or not 200 <= int(text) <= 599:
        raise UsageError("A status is a number from 200 to 599.")
    return replace(draft, status=int(text))


def _write_headers(draft: Draft, text: str) -> Draft:
    return draft.with_headers(split_lines(text))


def _write_body(draft: Draft, text: str) -> Draft:
    return replace(draft, body=well_formed(text).encode())
