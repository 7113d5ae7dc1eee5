"""Writes HTTP exchanges as HAR 1.2. Fields that start with an underscore are Mellow's own."""

from collections.abc import Iterable
from http.client import responses
from typing import TextIO
from urllib.parse import parse_qsl

from mellow.base.jsontext import Json
from mellow.base.records import Content, Headers, Payload, header
from mellow.formats.jsonl import Manifest, public_metadata
from mellow.formats.record_json import payload_json
from mellow.formats.writers import json_text
from mellow.store.chain import ChainedRecord


def write_har(file: TextIO, manifest: Manifest, records: Iterable[ChainedRecord]) -> None:
    """Writes the records as one HAR document, an entry at a time."""
    creator = {"name": "Mellow", "version": manifest.version}
    log = {"version": "1.2", "creator": creator, "_manifest": manifest.model_dump(), "entries": []}
    file.write(json_text({"log": log}).removesuffix("]}}"))
    for index, chained in enumerate(records):
        if index:
            file.write(",")
        file.write(f"\n{json_text(_entry(chained))}")
    file.write("\n]}}\n")


def _entry(chained: ChainedRecord) -> Json:
    if chained.content:
        fields = chained.record.as_json()
    else:
        fields = public_metadata(chained.record)
    content = chained.content or Content()
    total = fields["duration_ms"] or 0
    wait = min(total, fields["first_token_ms"] or total)
    return {
        "startedDateTime": fields["started_at"],
        "time": total,
        "request": _request(fields, content.request),
        "response": _response(fields, content.response),
        "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": round(total - wait, 3)},
        "_record": fields,
    }


def _request(fields: Json, payload: Payload | None) -> Json:
    query = parse_qsl(fields["url"].partition("?")[2], keep_blank_values=True)
    request = {"method": fields["method"] or "", "url": fields["url"], **_message(payload)}
    request["queryString"] = _pairs(query)
    if payload and payload.body:
        # HAR 1.2 has no way to say that a request's body is base64.
        request["postData"] = _body(payload, encoding_key="_encoding")
    return request


def _response(fields: Json, payload: Payload | None) -> Json:
    status = fields["status"] or 0
    shown = payload or Payload()
    return {
        "status": status,
        "statusText": responses.get(status, ""),
        **_message(payload),
        "content": {"size": len(shown.body), **_body(shown, encoding_key="encoding")},
        "redirectURL": header(shown.headers, "location"),
    }


def _message(payload: Payload | None) -> Json:
    """Returns the fields common to requests and responses. The version and sizes are unknown."""
    headers = _pairs(payload.headers if payload else ())
    return {"httpVersion": "", "cookies": [], "headers": headers, "headersSize": -1, "bodySize": -1}


def _body(payload: Payload, encoding_key: str) -> Json:
    side = payload_json(payload)
    body = {"mimeType": header(payload.headers, "content-type"), "text": side["body"]}
    if "encoding" in side:
        body[encoding_key] = side["encoding"]
    if payload.gap:
        body["comment"] = f"Not whole: {payload.gap}"
    return body


def _pairs(pairs: Headers) -> list[Json]:
    return [{"name": name, "value": value} for name, value in pairs]
