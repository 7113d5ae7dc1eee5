"""Pairs the JSON-RPC requests of one connection with their responses, one record for each pair."""

import codecs
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, string
from mellow.base.records import Outcome, Role
from mellow.base.text import as_text
from mellow.base.units import SECOND, format_size
from mellow.capture.capture import Capture
from mellow.capture.context import Context, trace_id_in
from mellow.capture.mcp import (
    STANDING_REQUEST,
    arguments_in,
    error_gist,
    finish_with_result,
    label_and_role,
    request_label,
)
from mellow.capture.step import Step
from mellow.dialects.conversation import ToolCall
from mellow.ingest.mcp_proxy.relay import LINE_LIMIT, ConnectionEnd, Line, Side

NOTES_A_MINUTE = 10
"""The most records a minute in each category of message that is not a call."""

_OTHER_SIDE: dict[Side, Side] = {"client": "server", "server": "client"}
_ROUTINE_NOTIFICATIONS = ("initialized", "progress", "subscriptions/acknowledged")
_ROUTINE_LEVELS = ("debug", "info")


class _Call(NamedTuple):
    step: Step
    method: str


class CallRecorder:
    """Turns the lines of one connection into records."""

    def __init__(self, capture: Capture, context: Context, *, follows_callers: bool) -> None:
        """With `follows_callers`, a request that names a trace is recorded in that trace."""
        self.left_out = 0
        self._capture = capture
        self._context = context
        self._follows_callers = follows_callers
        # Each side numbers its own requests, and a careless one uses an id twice.
        self._pending: dict[tuple[Side, Hashable], list[_Call]] = {}
        self._note_counts: Counter[str] = Counter()
        self._minute_began = 0

    async def read(self, line: Line) -> None:
        """Record the message in a line, or each message of a batch."""
        if line.data is None:
            summary = f"A message from the {line.side}"
            text = f"It is over {format_size(LINE_LIMIT)}, so it was passed on but not read."
            await self._record_note(line, "long", summary, outcome="truncated", result=text)
            return
        data = line.data.removeprefix(codecs.BOM_UTF8).strip()
        if not data:
            return
        parsed = jsontext.parse(data)
        messages = parsed if isinstance(parsed, list) else [parsed]
        understood = [await self._read_message(line, mapping(one)) for one in messages]
        if not understood or not all(understood):
            summary = f"Not JSON-RPC, from the {line.side}"
            await self._record_note(line, "stray", summary, outcome="failed", result=as_text(data))

    def end(self, ending: ConnectionEnd) -> None:
        """Finish the calls that are still waiting for a response."""
        reason = f"No answer came. {ending.reason}"
        if ending.by == "client":
            reason = f"No answer came. The client closed the connection. {ending.reason}"
        for calls in self._pending.values():
            for call in calls:
                _end_unanswered(call, "failed", reason, ending.seen_us)

    async def _read_message(self, line: Line, message: Json) -> bool:
        """Handle one message. Returns False if it is not JSON-RPC."""
        if not string(message.get("method")):
            if "result" not in message and "error" not in message:
                return False
            await self._on_response(line, message)
        elif "id" in message:
            await self._on_request(line, message)
        elif message["method"] == "notifications/cancelled":
            self._on_cancel(line, mapping(message.get("params")))
        else:
            await self._on_notification(line, message)
        return True

    async def _on_request(self, line: Line, request: Json) -> None:
        method = request["method"]
        params = mapping(request.get("params"))
        context = self._context
        trace_id = trace_id_in(string(mapping(params.get("_meta")).get("traceparent")))
        if trace_id and self._follows_callers:
            context = replace(context, trace_id=trace_id, parent_id=None)
        tool = None
        if method == "tools/call":
            tool = string(params.get("name")) or None
        label, role = self._label_and_role(line.side, request)
        step = await self._capture.step(
            context,
            "mcp",
            label,
            jsontext.dumps(request),
            tool,
            started_us=line.seen_us,
            role=role,
        )
        key = (line.side, _id_key(request["id"]))
        self._pending.setdefault(key, []).append(_Call(step, method))

    def _label_and_role(self, sender: Side, request: Json) -> tuple[str, Role | None]:
        if sender == "server":
            label = f"server asks {request_label(request)}"
            role = None
        else:
            label, role = label_and_role(request)
        arguments = arguments_in(request)
        if arguments:
            # Masked while still JSON, so that the label hides whatever the request does.
            masked = self._capture.caught_up_masker().text(jsontext.dumps(arguments))
            label = str(ToolCall(None, label, masked))
        return label, role

    async def _on_response(self, line: Line, response: Json) -> None:
        call = self._pop_pending(_OTHER_SIDE[line.side], response.get("id"))
        error = response.get("error")
        if call and error is None:
            finish_with_result(call.step, response.get("result"), line.seen_us)
        elif call:
            gist = error_gist(error)
            call.step.finish("failed", jsontext.dumps(error), gist=gist, ended_us=line.seen_us)
        elif error is not None and response.get("id") is None:
            # With an id, it would only be the late answer to a cancelled request.
            summary = f"An error from the {line.side}"
            given = jsontext.dumps(response)
            await self._record_note(
                line, "error", summary, given, outcome="failed", result=error_gist(error)
            )

    def _on_cancel(self, line: Line, params: Json) -> None:
        request_id = params.get("requestId")
        call = self._pop_pending(line.side, request_id)
        if not call and line.side == "server":
            call = self._pop_pending("client", request_id, only=STANDING_REQUEST)
        if call:
            reason = f"Cancelled by the {line.side}. {string(params.get('reason'))}".rstrip()
            _end_unanswered(call, "cancelled", reason, line.seen_us)

    def _pop_pending(self, sender: Side, request_id: Any, only: str | None = None) -> _Call | None:
        """Remove and return the oldest call with this id. With `only`, it must have that method."""
        key = (sender, _id_key(request_id))
        calls = self._pending.get(key)
        if not calls:
            return None
        if only is not None and calls[0].method != only:
            return None
        if len(calls) == 1:
            del self._pending[key]
        return calls.pop(0)

    async def _on_notification(self, line: Line, message: Json) -> None:
        name = message["method"].removeprefix("notifications/")
        params = message.get("params")
        text = ""
        if name == "message":
            level = mapping(params).get("level")
            data = mapping(params).get("data")
            if level in _ROUTINE_LEVELS:
                return
            text = f"{level}: {string(data) or jsontext.dumps(data)}"
        if name not in _ROUTINE_NOTIFICATIONS:
            summary = request_label(message)
            given = jsontext.dumps(message)
            category = "log" if text else "notification"
            await self._record_note(line, category, summary, given, outcome="ok", result=text)

    async def _record_note(
        self,
        line: Line,
        category: str,
        summary: str,
        given: str = "",
        *,
        outcome: Outcome,
        result: str,
    ) -> None:
        """Record a message that is not a call, unless its category is over the limit."""
        if line.seen_us - self._minute_began > 60 * SECOND:
            self._minute_began = line.seen_us
            self._note_counts.clear()
        self._note_counts[category] += 1
        if self._note_counts[category] > NOTES_A_MINUTE:
            self.left_out += 1
            return
        at = line.seen_us
        step = await self._capture.step(self._context, "mcp", summary, given, started_us=at)
        step.finish(outcome, result, ended_us=at)


def _end_unanswered(call: _Call, outcome: Outcome, reason: str, at: int) -> None:
    if call.method == STANDING_REQUEST:
        outcome = "ok"
        reason = "The subscription ended."
    call.step.finish(outcome, reason, ended_us=at)


def _id_key(request_id: Any) -> Hashable:
    """A request's id as a dictionary key. 1 and 1.0 are one id, and "1" and true are others."""
    if isinstance(request_id, int | float) and not isinstance(request_id, bool):
        return request_id
    return jsontext.dumps(request_id)
