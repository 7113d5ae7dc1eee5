"""A program's traffic on a clock of its own, captured, linked and logged by the real code."""

import json

from mellow.analysis.findings.diagnosis import FindingMarks, diagnose, logged_steps
from mellow.analysis.findings.explanation import explain_trace
from mellow.analysis.traces.tree import load_trace
from mellow.base.records import Content, Entry, new_id, new_trace_id
from mellow.base.text import plain_text
from mellow.base.units import SECOND
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.events.bus import Bus
from mellow.capture.exchange import Request
from mellow.capture.linking.linker import Linker
from mellow.capture.masking.masker import Masker
from mellow.views.findings import diagnosis_lines
from tests.support.chats import Chat, use
from tests.support.entries import as_bytes
from tests.support.logs import NOON, made_up
from tests.support.traffic import JSON

STOCK = {"name": "get_stock", "parameters": {"required": ["sku"]}}
TOOLS = [{"type": "function", "function": STOCK}]


class Program:
    """As `mellow run` sees it. `begin` starts another, in the same log."""

    def __init__(self, log, writer):
        self.log, self.writer = log, writer
        self._capture = Capture(Bus(), Masker(b"key", {}))
        self._linker, self._entries, self.clock = Linker(), [], NOON
        self.begin()

    def begin(self, chat=None, source="run"):
        self.chat, self._began = chat or Chat(), self.clock
        self.context = Context(source, new_trace_id(), new_id() if source == "run" else None)
        return self.chat

    def http(self, url="http://127.0.0.1:8/stock?sku=ab-100", response=b"{}", **options):
        """Options that the exchange does not take overwrite its record's fields."""
        take = options.pop
        request = Request(take("method", "GET"), url, take("headers", ()), take("body", b""))
        copy = self._capture.read(request)
        exchange = self._capture.exchange_at_once(
            self.context, request, copy, take("provider", None)
        )
        status, headers = take("status", 200), take("response_headers", JSON)
        if status:
            exchange.respond(status, headers)
            exchange.feed(as_bytes(response))
        record, content = exchange.finish(*take("ending", ()))
        times = {"started_us": self.clock + SECOND, "duration_us": SECOND // 10}
        record = record._replace(**times | options)
        self.clock = max(self.clock, record.started_us + record.duration_us)
        self._entries += self._linker.linked([Entry(record, content)])
        return record.id

    def says(self, text="", *calls, **options):
        return self.http(**self.chat.exchange(text, *calls) | options)

    def uses(self, result, name="get_stock", fetched=None, **arguments):
        """The model asks for a tool, which may fetch something, and the result joins the chat."""
        self.says("", call := use(name, **arguments or {"sku": "ab-100"}))
        if fetched is not None:
            self.http(response=fetched)
        self.chat.result(call, result if isinstance(result, str) else json.dumps(result))

    def ends(self, outcome="ok"):
        trace_id, root_id = self.context.trace_id, self.context.parent_id
        times = {"started_us": self._began, "duration_us": self.clock + SECOND - self._began}
        error = None if outcome == "ok" else "exit 1"
        own = {"id": root_id, "trace_id": trace_id, "outcome": outcome, "error": error}
        self._entries.append(Entry(made_up("agent.py", kind="run", **own, **times), Content()))

    async def save(self, kept=lambda entry: entry):
        entries, self._entries = self._entries, []
        return await self.writer.append(list(map(kept, entries))) if entries else []

    async def findings(self):
        await self.save()
        return await findings_in(self.log, self.context.trace_id)

    async def rules(self):
        return [finding.rule for finding in await self.findings()]

    async def notes(self):
        await self.save()
        trace = await load_trace(self.log, self.context.trace_id)
        return " ".join((await explain_trace(self.log, logged_steps(trace))).notes)


async def findings_in(log, trace_id):
    """Also checks what must hold for any diagnosis."""
    trace = await load_trace(log, trace_id)
    findings = await diagnose(log, trace)
    named = {record.id for finding in findings for record in finding.records}
    assert await FindingMarks(log).among(logged_steps(trace)) == named
    assert all("`mellow " in finding.next_step for finding in findings)
    assert all(len(plain_text(line)) <= 80 for line in diagnosis_lines(findings, 80))
    return findings
