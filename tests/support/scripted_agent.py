"""An agent whose model and tools are scripted, in any of the runtime's APIs."""

import json
import os
from collections import deque
from typing import NamedTuple

from mellow.capture.events.types import Finished
from tests.support import streams
from tests.support.settings import write_settings
from tests.support.upstream import DONE, delta

APIS = {"openai": streams.CHAT, "anthropic": streams.MESSAGES, "ollama": streams.OLLAMA}
PATHS = APIS | {"responses": streams.RESPONSES}
STOCK_TOOL = """
[[tools]]
name = "get_stock"
url = "TOOLS/stock?sku={sku}"
parameters.sku = { type = "string" }
"""


class Use(NamedTuple):
    id: str | None = "a"
    arguments: str = '{"sku":"ab-100"}'
    name: str = "get_stock"


def _openai(text, uses, at_limit):
    calls = (streams.call_delta(u.arguments, u.name, id=u.id, index=i) for i, u in enumerate(uses))
    return [delta(content=text), *calls, delta("length" if at_limit else "stop"), DONE]


def _anthropic(text, uses, at_limit):
    blocks = [streams.block(0, {"type": "text", "text": ""}, {"text": text})]
    for index, use in enumerate(uses, 1):
        start = {"type": "tool_use", "id": use.id, "name": use.name, "input": {}}
        blocks.append(streams.block(index, start, {"partial_json": use.arguments}))
    return [*blocks, streams.message_end("max_tokens" if at_limit else "end_turn")]


def _ollama(text, uses, at_limit):
    calls = [
        {"id": u.id, "function": {"name": u.name, "arguments": _object(u.arguments)}} for u in uses
    ]
    ending = streams.line(True, done_reason="length" if at_limit else "stop")
    return [streams.line(message={"content": text, "tool_calls": calls}), ending]


def _responses(text, uses, at_limit):
    items = [streams.text_item(text)] if text else []
    for use in uses:
        call = {"call_id": use.id, "name": use.name, "arguments": use.arguments}
        items.append({"type": "function_call", **call})
    response = {"status": "completed", "output": items}
    if at_limit:
        response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return [streams.typed(f"response.{response['status']}", response=response)]


def _object(arguments):
    return json.loads(arguments) if arguments.endswith("}") else arguments


_WRITERS = {"openai": _openai, "anthropic": _anthropic, "ollama": _ollama, "responses": _responses}


class ScriptedThread:
    def __init__(self, core, agent, approver=None):
        self.core, self.agent, self.approver = core, agent, approver
        self.id, self.events = os.urandom(8).hex(), []

    async def ask(self, text):
        """Returns the run's result."""
        return await self.core.runtime.run(
            self.agent,
            text,
            source="sandbox",
            thread_id=self.id,
            listener=self.events.append,
            approver=self.approver,
        )

    async def say(self, text):
        """Returns the run's entry."""
        with self.core.bus.subscribe(Finished) as finished:
            result = await self.ask(text)
        entries = (event.entry for event in finished.take().events)
        return next(entry for entry in entries if entry.record.id == result.record_id)

    def heard(self, kind):
        return [event for event in self.events if event.type == kind]


class ScriptedAgent:
    """Queue the model's turns with `says`, `streams` or `turns`. `tool` answers the tools."""

    def __init__(self, core, upstream, api):
        self.core, self.api, self.turns = core, api, deque()
        self.tool = lambda call: call.reply({"units": 42})
        self._upstream = upstream
        upstream.answer = lambda call: (
            self.turns.popleft() if self._is_model(call) else self.tool
        )(call)

    @staticmethod
    def prepare(home, upstream, api):
        setting = "use_responses = true" if api == "responses" else f'api = "{api}"'
        write_settings(home, f'[providers.local]\n{setting}\nbase_url = "{upstream.url}"')

    def thread(self, file=STOCK_TOOL, approver=None):
        folder = self.core.home.agents_folder
        folder.mkdir(exist_ok=True)
        text = f'model = "local/smol"\n{file}'.replace("TOOLS", self._upstream.url)
        (folder / "shop.toml").write_text(text)
        return ScriptedThread(self.core, self.core.runtime.agent("shop"), approver)

    def says(self, text="", *uses, at_limit=False):
        return self.streams(*_WRITERS[self.api](text, uses, at_limit))

    def streams(self, *chunks):
        headers = {"Content-Type": streams.LINES if self.api == "ollama" else streams.EVENTS}
        self.turns.append(lambda call: call.stream(*chunks, headers=headers))
        return self

    @property
    def tool_requests(self):
        return [call for call in self._upstream.calls if not self._is_model(call)]

    @property
    def model_requests(self):
        return [call for call in self._upstream.calls if self._is_model(call)]

    @property
    def history(self):
        """The messages in the model's latest request."""
        return (
            streams.dialect_at(PATHS[self.api]).read_request(self.model_requests[-1].json).messages
        )

    @property
    def results(self):
        return [result for message in self.history for result in message.tool_results]

    def _is_model(self, call):
        if self.api in ("openai", "responses"):  # An agent may move from one to the other.
            return call.target in (streams.CHAT, streams.RESPONSES)
        return call.target == PATHS[self.api]
