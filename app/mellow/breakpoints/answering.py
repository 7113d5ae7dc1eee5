"""A response as fields to edit. It is kept in a draft, with its status where the method is."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from mellow import jsontext
from mellow.breakpoints.replies import EDITORS, Asked, ReplyEditor, Written
from mellow.capture.relaying import end_to_end
from mellow.dialects.conversation import Reply, ToolCall
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_of
from mellow.errors import UsageError
from mellow.pingmate.draft import Draft
from mellow.pingmate.fields.field import Field
from mellow.records import Content, Entry, Payload, header
from mellow.text import as_text, is_binary, split_lines, well_formed

_CALL_HELP = 'A tool and its arguments, such as get_stock {"sku": "AB-100"}. Empty for no call.'


@dataclass(frozen=True, slots=True)
class Answering:
    held: Entry

    def empty_draft(self) -> Draft:
        empty = Draft("200", headers=[("Content-Type", "application/json")])
        if self._dialect not in EDITORS:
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
    def _dialect(self) -> str | None:
        dialect = dialect_of(self.held.record)
        return dialect.name if dialect else None

    def _reply(self, draft: Draft) -> Reply | None:
        if self._dialect not in EDITORS or draft.method != "200":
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
        asked = Asked(record.url or "", request, record.model or "", reply_id)
        response = Written(header(draft.headers, "content-type"), draft.body) if draft else None
        return EDITORS[self._dialect or ""](asked, response)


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
