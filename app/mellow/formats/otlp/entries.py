"""Turns a span into a masked record.

A model span is stored as an OpenAI Chat request and response, so that all that reads conversations
reads it too. Any other span's input is its request. Every response holds the rest under `span`.
"""

from typing import Any

import orjson

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, string
from mellow.base.records import Content, Entry, Payload, Record, join_pieces
from mellow.base.text import one_line, plural, well_formed
from mellow.capture.context import Context
from mellow.capture.linking import failure_in
from mellow.capture.masking import Masker
from mellow.capture.programs import SERVICES
from mellow.capture.response import masked_message, reply_fields, searchable_text
from mellow.dialects import reported
from mellow.dialects.conversation import Choice, Message, ToolCall, arguments_text
from mellow.formats.otlp import conventions, frameworks, messages
from mellow.formats.otlp.conventions import amount, count, take, text
from mellow.formats.otlp.spans import JSON, Span, SpanOrError

_HEADERS = ("http.request.header.", "http.response.header.", "rpc.request.metadata.")

_JSON_HEADERS = (("content-type", JSON),)
_LONGEST_ERROR = 1000
_REASONS_SHOWN = 5


def masked_details(details: Json, masker: Masker) -> Json:
    """Masks a span's details as one JSON document, so that names give context to values."""
    attributes = details["attributes"]
    names = [name for name in attributes if name.startswith(_HEADERS)]
    if names:
        headers = {name: _masked_header(name, attributes[name], masker) for name in names}
        details = details | {"attributes": attributes | headers}
    try:
        data, masks = masker.data(orjson.dumps(details))
    except orjson.JSONEncodeError:
        raise ValueError("it is nested too deeply") from None
    return orjson.loads(data) if masks else details


def _masked_header(attribute: str, value: object, masker: Masker) -> object:
    if isinstance(value, list):
        return [_masked_header(attribute, item, masker) for item in value]
    if not isinstance(value, str):
        return value
    name = attribute.rpartition(".")[2].replace("_", "-")
    [(_, masked)], _ = masker.headers([(name, value)])
    return masked


class SpanReader:
    """Turns spans into entries, and counts those that it rejects."""

    def __init__(self, masker: Masker, run: Context | None = None) -> None:
        """With `run`, the spans go in that run's trace, whatever their own."""
        self.rejected = 0
        self._run = run
        self._masker = masker
        self.seen = 0
        self._reasons: list[str] = []

    def entry(self, span: SpanOrError) -> Entry | None:
        self.seen += 1
        try:
            if isinstance(span, ValueError):
                raise span
            span.check()
            return _entry(span, self._masker, self._run)
        except ValueError as error:
            self.rejected += 1
            if len(self._reasons) < _REASONS_SHOWN:
                reason = one_line(self._masker.text(str(error)))
                self._reasons.append(f"Skipped span {self.seen}: {reason}.")
            return None

    def notes(self) -> list[str]:
        """Returns sentences that say what was skipped, and why."""
        notes = list(self._reasons)
        more = self.rejected - len(self._reasons)
        if more > 0:
            notes.append(f"Skipped {plural(more, 'more span')}.")
        return notes


def without_span(response: Payload) -> Payload:
    """Returns a step's own output, without the span's details that are stored beside it."""
    if b'"span_id"' not in response.body:
        return response
    document = mapping(jsontext.parse(response.body))
    if "span_id" not in mapping(document.get("span")):
        return response
    return Payload(body=well_formed(arguments_text(document.get("output"))).encode())


def _entry(span: Span, masker: Masker, run: Context | None) -> Entry:
    # Masked once, and first: all that follows is made from the masked form.
    ids = {"trace_id": span.trace_id, "span_id": span.span_id}
    details: Json = ids | masked_details(span.details, masker)
    events = details.get("events", [])
    attributes = conventions.with_event_attributes(details["attributes"], events)
    record = _record(span, details, attributes)
    if run:
        record = record._replace(trace_id=run.trace_id, parent_id=record.parent_id or run.parent_id)
    if record.kind == "model":
        return _model_call(record, details, attributes, masker)
    return _step(record, details, attributes)


def _record(span: Span, details: Json, attributes: Json) -> Record:
    server = conventions.server_of(attributes)
    error = _error(span, details)
    agent = conventions.agent_of(attributes)
    if agent in SERVICES:  # Gemini CLI gives its sub-agents its own name too.
        agent = ""
    duration_us = None
    if span.end_ns >= span.start_ns:
        duration_us = (span.end_ns - span.start_ns) // 1000
    return Record(
        id=span.record_id(span.span_id),
        started_us=span.start_ns // 1000,
        kind=conventions.kind_of(details["name"], attributes),
        source="otlp",
        summary=one_line(conventions.request_line(details["name"], attributes)) or "span",
        locality="cloud" if conventions.is_hosted(attributes, server) else "local",
        outcome="failed" if error else "ok",
        error=one_line(error, _LONGEST_ERROR) if error else None,
        duration_us=duration_us,
        host=one_line(server.authority) if server else None,
        status=count(attributes, conventions.STATUS),
        agent=one_line(well_formed(agent)) or None,
        trace_id=span.trace_id,
        parent_id=span.parent_record_id,
    )


def _error(span: Span, details: Json) -> str | None:
    """Returns the span's error. An exception event alone is none: it may have been handled."""
    category = string(details["attributes"].get("error.type"))
    if not span.is_error and not category:
        return None
    raised = [e["attributes"] for e in details.get("events", ()) if e["name"] == "exception"]
    thrown = ""
    if raised:
        thrown = text(raised[-1], ("exception.message", "exception.type"))
    status = details.get("status", "").strip()
    if thrown and "Traceback (most recent call last)" in status:
        return thrown
    return status or thrown or category or "The span reports an error."


def _step(record: Record, details: Json, attributes: Json) -> Entry:
    others = dict(attributes)
    given = take(others, conventions.INPUT)
    if record.kind == "tool":
        given = frameworks.tool_input(given)
    given = arguments_text(given)
    output = take(others, conventions.OUTPUT)
    label = record.summary
    if record.kind == "tool":
        tool = one_line(text(attributes, conventions.TOOL)) or label
        record = record._replace(tool=tool)
        label = _tool_label(tool, given)
        output = frameworks.tool_output(output)
        gist = arguments_text(output)
        error = failure_in(well_formed(gist), ToolCall(None, tool, given))
        if error and not record.error:
            record = record._replace(outcome="failed", error=error)
    else:
        gist = frameworks.gist_of(output)
        if record.agent and conventions.is_whole_agent(attributes) and record.agent not in label:
            label = f"{record.agent}: {label}"
    record = record.with_label(well_formed(label)).with_gist(record.error or well_formed(gist))
    shown = {} if output is None else {"output": _embedded_json(output)}
    content = Content(
        Payload(body=given.encode()), _response_payload(shown, details | {"attributes": others})
    )
    return Entry(record, content)


def _tool_label(tool: str, given: str) -> str:
    """Like a call in the traffic. LangChain gives a tool's only argument without its name."""
    if not given:
        return tool
    if isinstance(messages.decoded(given), dict):
        return str(ToolCall(None, tool, given))
    return f"{tool}({given})"


def _embedded_json(value: Any) -> Any:
    """Turns JSON in a string into a fragment, to be stored as JSON exactly as written."""
    if messages.decoded(value) is value:
        return value
    return orjson.Fragment(value)


def _response_payload(response: Json, details: Json) -> Payload:
    return Payload(_JSON_HEADERS, _dumps(response | {"span": details}))


def _model_call(record: Record, details: Json, attributes: Json, masker: Masker) -> Entry:
    events = details.get("events", [])
    parameters = conventions.parameters_of(attributes)
    model = text(attributes, conventions.MODEL) or string(parameters.get("model"))
    model = one_line(well_formed(model))
    tools = [reported.write_tool(tool) for tool in messages.tools(attributes)]
    given = messages.input_messages(attributes, events)
    sent = [reported.write_message(one) for one in given]
    request = reported.write_request(model, parameters, tools, sent)
    pieces = reported.request_pieces(request, _dumps)
    answer = _answer(attributes, events)
    reply = reported.read_response(answer)
    message = masked_message(reply.message, masker)
    record = record._replace(
        model=model or None,
        provider=one_line(conventions.provider_of(attributes)) or None,
        question=_question(given, masker),
        cost=amount(attributes, conventions.COST),
        first_token_us=conventions.first_token_us(attributes, events, record.started_us),
    )
    fields = reply_fields(record, record.summary, reply, message, masker)
    if not (sent or message.parts or record.error):
        fields["summary"] += " (the span holds no messages)"
    content = Content(
        Payload(_JSON_HEADERS, join_pieces(pieces)),
        _response_payload(answer, details),
        output=well_formed(searchable_text(message)),
        pieces=pieces,
        newest=pieces[-2] if len(pieces) > 2 else None,
        bill=reply.bill,
    )
    return Entry(record._replace(**fields), content)


def _question(given: list[Message], masker: Masker) -> str | None:
    if not given:
        return None
    newest = given[-1]
    words = frameworks.words_of(newest)
    # JSON in a string is decoded by now, and may show a secret that it hid.
    return one_line(masker.text(well_formed(words))) or None


def _answer(attributes: Json, events: list[Json]) -> Json:
    """The span's answers and token counts, as a response."""
    choices = messages.choices(attributes, events)
    reason = text(attributes, conventions.FINISH_REASON)
    if reason and not choices:
        choices = [Choice(Message("assistant", ()), reason)]
    elif reason and not choices[0].finish_reason:
        choices[0] = choices[0]._replace(finish_reason=reason)
    usage = reported.write_usage(
        conventions.usage_of(attributes),
        input_audio=count(attributes, conventions.INPUT_AUDIO),
        output_audio=count(attributes, conventions.OUTPUT_AUDIO),
        output_images=count(attributes, conventions.OUTPUT_IMAGES),
    )
    model = text(attributes, conventions.RESPONSE_MODEL) or None
    tier = text(attributes, conventions.SERVICE_TIER) or None
    return reported.write_response(choices, usage, model, tier)


def _dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # JSON inside a string may hold a lone surrogate or a huge int.
        return jsontext.dumps(value).encode()
