"""Calls an agent's tools as the loop would, with no model."""

import json
from collections import deque

from mellow.base.records import new_trace_id
from mellow.capture.context import Context
from mellow.dialects.conversation import ToolCall
from mellow.runtime.agents import read_agent
from mellow.runtime.approval import Answer
from mellow.runtime.run import Run
from mellow.runtime.tools.mcp.pool import McpPool
from mellow.runtime.tools.toolbox import open_toolbox
from tests.support.waiting import logged

STOCK = """
[[tools]]
name = "get_stock"
url = "SHOP/stock?sku={sku}"
parameters.sku = { type = "string" }
"""
ORDER = """
[[tools]]
name = "order"
method = "POST"
url = "SHOP/orders"
parameters.sku = { type = "string" }
"""
AUTO = 'approval = "auto"\n'


class Workshop:
    """`answers` queues the user's answers. With none left, there is nobody to ask."""

    def __init__(self, core, upstream):
        self.core, self.upstream = core, upstream
        self.connections = McpPool()
        self.events, self.questions, self.answers = [], [], deque()
        self.folder = core.home.agents_folder
        self.folder.mkdir(exist_ok=True)
        self.path = self.folder / "shop.toml"
        upstream.answer = lambda call: call.reply({"units": 42})

    async def open(self, tools=None, *extra):
        """Begins a run. Without `tools`, the agent's file stays as it is."""
        if tools is not None:
            text = f'model = "local/smol"\n{tools}'.replace("SHOP/", f"{self.upstream.url}/")
            self.path.write_text(text)
        self.context = Context("sandbox", new_trace_id(), agent="shop")
        agent, core = read_agent(self.path), self.core
        self.run = Run(agent, core.home, core.sender, self.events.append, self._ask)
        self.toolbox = await open_toolbox(self.run, self.context, self.connections, extra)
        self.specs = {spec.name: spec for spec in self.toolbox.specs}

    async def call(self, name, /, **arguments):
        """What the model is told."""
        [result] = await self.call_all((name, arguments))
        return result.text

    async def call_all(self, *calls):
        self.results = []
        calls = [
            ToolCall(f"id{number}", name, given if isinstance(given, str) else json.dumps(given))
            for number, (name, given) in enumerate(calls)
        ]
        await self.toolbox.run_all(self.context, calls, self.results)
        return self.results

    def will_answer(self, *answers):
        self.answers += [Answer(one) if isinstance(one, str) else one for one in answers]

    def reported(self, kind):
        return [event for event in self.events if event.type == kind]

    async def entries(self, kind=None):
        """Those of a kind, once all that was reported is in the log."""
        entries = await logged(self.core, len({event.record_id for event in self.events}))
        while {event.record_id for event in self.events} - {e.record.id for e in entries}:
            entries = await logged(self.core, len(entries) + 1)
        return [entry for entry in entries if kind in (None, entry.record.kind)]

    async def outcomes(self, kind):
        return [entry.record.outcome for entry in await self.entries(kind)]

    @property
    def requests(self):
        return self.upstream.calls

    async def _ask(self, question):
        self.questions.append(question)
        answer = self.answers.popleft() if self.answers else None
        return await answer if hasattr(answer, "__await__") else answer
