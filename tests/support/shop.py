"""An agent named shop on a scripted OpenAI server, and a client for the run API."""

import json
from collections import deque

from mellow.ingest.server.keys import KeyRing
from tests.support import streams
from tests.support.upstream import DONE, delta
from tests.support.wire import CHAT, ask

RUN = "/v1/agents/shop/run"
STOCK = """
[[tools]]
name = "get_stock"
url = "TOOLS/stock?sku={sku}"
parameters.sku = { type = "string" }
"""


class Shop:
    """Queue the model's turns with `says` and `calls`. `other` answers every other request."""

    def __init__(self, home, upstream, file=STOCK):
        self.home, self.upstream, self.turns = home, upstream, deque()
        self.other = lambda call: call.reply({"units": 42})
        upstream.answer = lambda call: (
            self.turns.popleft() if call.target == CHAT else self.other
        )(call)
        self.write(file)

    def write(self, file, name="shop"):
        self.home.agents_folder.mkdir(exist_ok=True)
        text = f'model = "local/smol"\n{file}'.replace("TOOLS", self.upstream.url)
        (self.home.agents_folder / f"{name}.toml").write_text(text)

    def says(self, *words):
        self.turns.append(lambda call: call.say(*words))
        return self

    def calls(self, *skus):
        calls = [
            streams.call_delta(json.dumps({"sku": sku}), "get_stock", id=f"c{at}", index=at)
            for at, sku in enumerate(skus)
        ]
        self.turns.append(lambda call: call.stream(*calls, delta("tool_calls"), DONE))
        return self

    async def run(self, core, message="Stock?", **options):
        return await core.runtime.run(core.runtime.agent("shop"), message, source="cli", **options)


def bearer(home, *scopes):
    ring = KeyRing(home)
    return f"Authorization: Bearer {ring.create(f'key{len(ring.all())}', scopes)}"


def events_in(body):
    blocks = [block[6:] for block in body.decode().split("\n\n") if block.startswith("data: ")]
    return [json.loads(block, parse_constant=_not_json) for block in blocks]


def payloads(events, name):
    inner = [event["event"] for event in events if event["type"] == "mellow-event"]
    return [event["payload"] for event in inner if event["type"] == name]


def run_body(**fields):
    return json.dumps({"message": "Stock?"} | fields).encode()


async def run_over_http(url, key, target=RUN, **fields):
    answer = await ask(url, "POST", target, key, body=run_body(**fields))
    assert (answer.status, answer.is_whole) == (200, True), answer.body
    return events_in(answer.body)


async def read_until(client, text):
    body = b""
    while text.encode() not in body:
        body += (chunk := await client.chunk())
        assert chunk, body
    return events_in(body)


def _not_json(constant):
    raise ValueError(f"{constant} is not JSON")
