"""One record with its content, as JSON for scripts."""

import base64
from typing import Any

from mellow.base.jsontext import Json
from mellow.base.records import Entry, Payload
from mellow.base.text import well_formed
from mellow.dialects.conversation import Attachment, Media, Message, Reply, ToolCall
from mellow.dialects.reading import reply_of


def entry_json(entry: Entry, pieces: list[Any] | None = None) -> Json:
    """Returns the record's fields, its request and response, and a model call's output.

    An export gives `pieces`, which stand in the place of the request's body.
    """
    record, content = entry
    document = record.as_json()
    document["request"] = payload_json(content.request, pieces) if content.request else None
    document["response"] = payload_json(content.response) if content.response else None
    if record.kind == "model":
        reply = reply_of(entry)
        document["output"] = _output_json(reply) if reply else None
    return document


def payload_json(payload: Payload, pieces: list[Any] | None = None) -> Json:
    """Returns the headers, and the body or else the `pieces` that make it."""
    document: Json = {"headers": payload.headers}
    if pieces is None:
        document |= bytes_json(payload.body, "body")
    else:
        document["pieces"] = pieces
    if payload.gap:
        document["gap"] = payload.gap
    return document


def bytes_json(data: bytes, key: str) -> Json:
    """Returns the data as text under a key. Data that is not UTF-8 is given in base64."""
    try:
        return {key: data.decode()}
    except UnicodeDecodeError:
        return {key: base64.b64encode(data).decode(), "encoding": "base64"}


def bytes_from_json(document: Json, key: str) -> bytes:
    """Reverses `bytes_json`."""
    data = str.encode(document[key])
    if document.get("encoding") == "base64":
        return base64.b64decode(data, validate=True)
    return data


def _output_json(reply: Reply) -> Json:
    document = _answer_json(reply.message)
    if reply.other_choices:
        document["other_choices"] = [_answer_json(one.message) for one in reply.other_choices]
    return document


def _answer_json(message: Message) -> Json:
    document: Json = {
        "text": well_formed(message.text),
        "reasoning": well_formed(message.reasoning),
        "tool_calls": list(map(_call_json, message.tool_calls)),
        "server_tool_calls": list(map(_server_call_json, message.server_tool_calls)),
    }
    if message.citations:
        document["citations"] = [citation._asdict() for citation in message.citations]
    if message.attachments:
        document["attachments"] = list(map(_attachment_json, message.attachments))
    return document


def _attachment_json(attachment: Attachment) -> Json:
    media = attachment.media or Media()
    facts = {"media_type": media.media_type, "name": media.name, "url": media.url}
    document = {"label": attachment.label, "text": attachment.text, "size": media.size} | facts
    return {key: value for key, value in document.items() if value}


def _server_call_json(call: ToolCall) -> Json:
    document = _call_json(call)
    if call.has_failed:
        document["error"] = well_formed(call.result)
    elif call.result:
        document["result"] = well_formed(call.result)
    return document


def _call_json(call: ToolCall) -> Json:
    arguments = call.parsed_arguments()
    if arguments is None:
        return {"id": call.id, "name": call.name, "arguments": call.arguments, "invalid": True}
    return {"id": call.id, "name": call.name, "arguments": arguments}
