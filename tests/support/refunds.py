"""A scripted model and shop for `refund_program.py`, and a recording of that program."""

import json
import os
import sys
from pathlib import Path

from mellow.store.read.traces import records_in_trace
from tests.support.command import mellow

PROGRAM = (sys.executable, "-S", str(Path(__file__).with_name("refund_program.py")))


def by_the_book(messages):
    """Looks the order up, refunds it if it is paid, and says so."""
    order = messages[1]["content"].split()[-1]
    results = [one["content"] for one in messages if one["role"] == "tool"]
    if not results:
        return [("get_order", {"order": order})]
    if len(results) == 1 and "paid" in results[0]:
        return [("refund", {"order": order})]
    return f"done: {results[-1]}"


class Refunds:
    """`model` takes a request's messages, and gives a text or a list of (tool, arguments)."""

    def __init__(self, upstream, model=by_the_book):
        self.upstream, self.model = upstream, model
        upstream.answer = self._answer

    @property
    def prompts(self):
        return [call.json for call in self.upstream.calls if call.target.endswith("/completions")]

    @property
    def tool_requests(self):
        calls = [call for call in self.upstream.calls if not call.target.endswith("/completions")]
        return [f"{call.method} {call.target}" for call in calls]

    async def record(self, core, *questions, options=()):
        """The run's records in order of start. The server then forgets what it was asked."""
        questions = questions or ["Refund 7"]
        ran = await mellow("run", *options, "--", *PROGRAM, self.upstream.url, *questions)
        self.upstream.calls.clear()
        return await steps(core, ran.err.split()[-1])

    async def _answer(self, call):
        if not call.target.endswith("/completions"):
            return await call.reply(b"refunded" if call.method == "POST" else b"paid")
        said = self.model(call.json["messages"])
        message = {"role": "assistant", "content": said}
        if not isinstance(said, str):
            functions = [{"name": name, "arguments": json.dumps(given)} for name, given in said]
            calls = [
                {"id": f"call_{os.urandom(8).hex()}", "type": "function", "function": one}
                for one in functions
            ]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110, "cost": 0.01}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        envelope = {"id": f"chatcmpl-{os.urandom(8).hex()}", "object": "chat.completion"}
        envelope |= {"created": 1, "model": call.json["model"]}
        return await call.reply(envelope | {"choices": [choice], "usage": usage})


async def steps(core, trace_id):
    records = await records_in_trace(core.log, trace_id, 0)
    return sorted(records, key=lambda record: record.started_us)


def of_kind(records, kind):
    return [record for record in records if record.kind == kind]
