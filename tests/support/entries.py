"""Entries built by hand, for code that only reads them."""

import json

from mellow.base.records import Content, Entry, Payload, Record, new_id

CHAT = "http://127.0.0.1:9/v1/chat/completions"
MESSAGES = "http://127.0.0.1:9/v1/messages"


def as_bytes(body):
    if isinstance(body, bytes):
        return body
    return (body if isinstance(body, str) else json.dumps(body)).encode()


def exchange(response=b"", *, request=b"", headers=(), request_headers=(), gap=None, **fields):
    defaults = {
        "kind": "http",
        "method": "GET",
        "url": "http://127.0.0.1:9/stock",
        "host": "127.0.0.1:9",
        "status": 200,
        "outcome": "ok",
    }
    record = Record(id=new_id(), started_us=0, source="gateway", summary="", **defaults | fields)
    sent = Payload(request_headers, as_bytes(request))
    return Entry(record, Content(sent, Payload(headers, as_bytes(response), gap)))


def completion(text="Hello", calls=(), **envelope):
    tool_calls = [
        {"id": f"call_{new_id()}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in calls
    ]
    message = {"role": "assistant", "content": text, "tool_calls": tool_calls}
    return {"choices": [{"message": message, "finish_reason": "stop"}], **envelope}


def history(*said, system=None):
    """The user's and the assistant's texts in turn."""
    opening = [{"role": "system", "content": system}] if system else []
    roles = ("user", "assistant")
    return opening + [{"role": roles[i % 2], "content": text} for i, text in enumerate(said)]


def model_call(response=None, *, url=CHAT, headers=(), fields=None, **request):
    body = {"model": "smol", "messages": history("Hi")} | request
    body = {key: value for key, value in body.items() if value is not None}
    known = {"kind": "model", "method": "POST", "url": url} | (fields or {})
    return exchange(response or completion(), request=body, headers=headers, **known)
