"""Pairs the JSON-RPC requests of one connection with their responses, one record for each pair."""

import codecs
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, string
from mellow.base.records import Outcome
from mellow.base.text import as_text
from mellow.base.units import SECOND, format_size
from mellow.capture.capture import Capture
from mellow.capture.context import Context, trace_id_in
from mellow.capture.step import Step
from mellow.dialects.conversation import ToolCall
from mellow.ingest.mcp_proxy.relay import LINE_LIMIT, Ending, Line, Side
from mellow.runtime.tools.mcp.summaries import finish_with_result, request_summary

NOTES_A_MINUTE = 10
"""Of each sort, for what is not a call."""

_OTHER: dict[Side, Side] = {"client": "server", "server": "client"}
_ROUTINE = ("initialized", "progress", "subscriptions/acknowledged")
_ROUTINE_LEVELS = ("debug", "info")
# Its answer comes only at shutdown, so ending without one is no failure.
_STANDING_REQUEST = "subscriptions/listen"


class _Call(NamedTuple):
    step: Step
    method: str


class Calls:
    def __init__(self, capture: Capture, context: Context, *, follows_callers: bool) -> None:
        """With `follows_callers`, a request that names a trace is recorded in that trace."""
        self.left_out = 0
        self._capture, self._context, self._follows_callers = capture, context, follows_callers
        # Each side numbers its own requests, and a careless one uses an id twice.
        self._pending: dict[tuple[Side, Hashable], list[_Call]] = {}
        self._notes: Counter[str] = Counter()
        self._minute_began = 0

    async def read(self, line: Line) -> None:
        if line.data is None:
            told = f"It is over {format_size(LINE_LIMIT)}, so it was passed on but not read."
            await self._note(line, "long", f"A message from the {line.side}", "", "truncated", told)
        elif data := line.data.removeprefix(codecs.BOM_UTF8).strip():
            parsed = jsontext.parse(data)
            messages = parsed if isinstance(parsed, list) else [parsed]
            understood = [await self._read_message(line, mapping(one)) for one in messages]
            if not understood or not all(understood):
                summary, text = f"Not JSON-RPC, from the {line.side}", as_text(data)
                await self._note(line, "stray", summary, "", "failed", text)

    def end(self, ending: Ending) -> None:
        closing = "The client closed the connection. " if ending.by == "client" else ""
        reason = f"No answer came. {closing}{ending.reason}"
        for calls in self._pending.values():
            for call in calls:
                _end_unanswered(call, "failed", reason, ending.seen_us)

    async def _read_message(self, line: Line, message: Json) -> bool:
        if not string(message.get("method")):
            if "result" not in message and "error" not in message:
                return False
            await self._answer(line, message)
        elif "id" in message:
            await self._begin(line, message)
        elif message["method"] == "notifications/cancelled":
            self._cancel(line, mapping(message.get("params")))
        else:
            await self._notify(line, message)
        return True

    async def _begin(self, line: Line, request: Json) -> None:
        method, params = request["method"], mapping(request.get("params"))
        context = self._context
        trace_id = trace_id_in(string(mapping(params.get("_meta")).get("traceparent")))
        if trace_id and self._follows_callers:
            context = replace(context, trace_id=trace_id, parent_id=None)
        step = await self._capture.step(
            context,
            "mcp",
            self._summary(line.side, request),
            jsontext.dumps(request),
            (string(params.get("name")) or None) if method == "tools/call" else None,
            started_us=line.seen_us,
        )
        self._pending.setdefault((line.side, _key(request["id"])), []).append(_Call(step, method))

    def _summary(self, asker: Side, request: Json) -> str:
        summary = ("server asks " if asker == "server" else "") + request_summary(request)
        if not (arguments := mapping(mapping(request.get("params")).get("arguments"))):
            return summary
        # Masked while still JSON, so that the summary hides whatever the request does.
        return str(ToolCall(None, summary, self._capture.masker.text(jsontext.dumps(arguments))))

    async def _answer(self, line: Line, response: Json) -> None:
        call, error = self._take(_OTHER[line.side], response.get("id")), response.get("error")
        if call and error is None:
            finish_with_result(call.step, response.get("result"), line.seen_us)
        elif call:
            gist = _error_gist(error)
            call.step.finish("failed", jsontext.dumps(error), gist=gist, ended_us=line.seen_us)
        elif error is not None and response.get("id") is None:
            # With an id, it would only be the late answer to a cancelled request.
            summary, given = f"An error from the {line.side}", jsontext.dumps(response)
            await self._note(line, "error", summary, given, "failed", _error_gist(error))

    def _cancel(self, line: Line, params: Json) -> None:
        request_id = params.get("requestId")
        call = self._take(line.side, request_id)
        if not call and line.side == "server":
            call = self._take("client", request_id, only=_STANDING_REQUEST)
        if call:
            reason = f"Cancelled by the {line.side}. {string(params.get('reason'))}".rstrip()
            _end_unanswered(call, "cancelled", reason, line.seen_us)

    def _take(self, asker: Side, request_id: Any, only: str | None = None) -> _Call | None:
        key = asker, _key(request_id)
        if not (calls := self._pending.get(key)) or only not in (None, calls[0].method):
            return None
        if len(calls) == 1:
            del self._pending[key]
        return calls.pop(0)

    async def _notify(self, line: Line, message: Json) -> None:
        sort, params = message["method"].removeprefix("notifications/"), message.get("params")
        told = ""
        if sort == "message":
            level, data = mapping(params).get("level"), mapping(params).get("data")
            if level in _ROUTINE_LEVELS:
                return
            told = f"{level}: {string(data) or jsontext.dumps(data)}"
        if sort not in _ROUTINE:
            summary, given = request_summary(message), jsontext.dumps(message)
            await self._note(line, "log" if told else "news", summary, given, "ok", told)

    async def _note(
        self, line: Line, sort: str, summary: str, given: str, outcome: Outcome, result: str
    ) -> None:
        if line.seen_us - self._minute_began > 60 * SECOND:
            self._minute_began = line.seen_us
            self._notes.clear()
        self._notes[sort] += 1
        if self._notes[sort] > NOTES_A_MINUTE:
            self.left_out += 1
            return
        at = line.seen_us
        step = await self._capture.step(self._context, "mcp", summary, given, started_us=at)
        step.finish(outcome, result, ended_us=at)


def _end_unanswered(call: _Call, outcome: Outcome, reason: str, at: int) -> None:
    if call.method == _STANDING_REQUEST:
        outcome, reason = "ok", "The subscription ended."
    call.step.finish(outcome, reason, ended_us=at)


def _key(request_id: Any) -> Hashable:
    """1 and 1.0 are one id, and "1" and true are others."""
    return request_id if type(request_id) in (int, float) else jsontext.dumps(request_id)


def _error_gist(error: Any) -> str:
    message, code = string(mapping(error).get("message")), mapping(error).get("code")
    if not message:
        return jsontext.dumps(error)
    return message if code is None or f"error {code}" in message else f"{message} (error {code})"
