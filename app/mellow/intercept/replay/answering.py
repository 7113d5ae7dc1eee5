"""Hands a recorded response to the program."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from aiohttp import web

from mellow.capture.enclosing import REPLAY_OF, SELF_RECORDED
from mellow.capture.exchange import Exchange
from mellow.capture.relaying import end_to_end
from mellow.dialects.framing import JsonLines, framer_for
from mellow.masking.masker import TOKEN
from mellow.records import Entry, Payload, header
from mellow.server.heads import has_no_body
from mellow.server.outlet import Outlet
from mellow.server.refusal import Refusal

_AFTER_AN_EVENT = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_AFTER_A_LINE = re.compile(rb"(?<=\n)")


def why_unfit(entry: Entry) -> str | None:
    """Why a record cannot stand in for its server, if it cannot."""
    record, content = entry
    if record.status == 101 or record.method == "CONNECT":
        return "WebSockets and tunnels are not recorded"
    for side, payload in (("request", content.request), ("response", content.response)):
        if payload and payload.gap:
            return f"its {side} is not whole: {payload.gap}"
    if not content.response and record.outcome != "failed":
        return f"it was {record.outcome} before any answer came"
    return None


def placeholders_in(response: Payload) -> Iterator[str]:
    """Where the response has a mask in place of a secret."""
    yield from {name.lower(): 0 for name, value in response.headers if TOKEN.search(value)}
    if TOKEN.search(response.body.decode("latin-1")):
        yield "body"


async def play(entry: Entry, incoming: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
    record, recorded = entry.record, entry.content.response
    if not recorded or record.status is None:
        exchange.finish("broken", record.error)
        raise Refusal(502, record.error or "")
    events, outlet = _events(recorded), Outlet(incoming)
    # The log keeps a body decoded, and a mask is not as long as its secret.
    stale = () if record.method == "HEAD" else ("content-length", "content-encoding")
    headers = end_to_end(recorded.headers, *stale)
    added = [(REPLAY_OF, quote(record.id))] if SELF_RECORDED in incoming.headers else []
    if len(events) <= 1 and not has_no_body(incoming.method, record.status):
        added.append(("Content-Length", str(len(recorded.body))))
    # All of it is on record before the program can act on any.
    exchange.respond(record.status, headers)
    exchange.feed(recorded.body)
    exchange.finish()
    outlet.begin(record.status, [*headers, *added])
    for event in events:
        if not outlet.send(event):
            await outlet.flushed()
    outlet.end()
    return outlet


def _events(response: Payload) -> list[bytes]:
    framer = framer_for(header(response.headers, "content-type"), response.body)
    ends = _AFTER_A_LINE if isinstance(framer, JsonLines) else _AFTER_AN_EVENT
    return list(filter(None, ends.split(response.body) if framer else [response.body]))
