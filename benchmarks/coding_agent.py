"""The long session of a scripted coding agent, and the scripted model that answers it.

    python -m benchmarks.coding_agent serve PORT
    python -m benchmarks.coding_agent play URL TURNS

The agent streams from Anthropic's API with 15 tools, and gets results of 3 KB and a screenshot
every 25 turns. Its cache mark moves each turn, and it compacts its history half way. The same
number of turns always gives the same bytes, so a recording replays. It imports nothing of Mellow.
"""

import base64
import json
import os
import re
import sys
import urllib.request
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from typing import Any

from benchmarks.prose import passage

FULL_TURNS = 500
QUICK_TURNS = 50
PATH = "/v1/messages"
HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
COMMAND = (sys.executable, "-m", "benchmarks.coding_agent")

_MODEL = "claude-sonnet-4-5"
_TOOLS = (
    "Read", "Write", "Edit", "Bash", "Grep", "Glob", "List", "Fetch", "Search", "Test", "Lint",
    "Diff", "Notes", "Plan", "Screenshot",
)  # fmt: skip
_RESULT_CHARACTERS = 3000
_SCREENSHOT_BYTES = 75_000
_TURNS_PER_SCREENSHOT = 25
_CHARACTERS_PER_EVENT = 24
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_TURN_HEADER = "x-scripted-turn"

Json = dict[str, Any]


def requests(turns: int) -> Iterator[bytes]:
    """Yields the body of each request of a session."""
    random = Random(0)
    system = [{"type": "text", "text": passage(random, 12_000), **_CACHE_MARK}]
    tools = [_tool(name, random) for name in _TOOLS]
    settings = {"system": system, "tools": tools, "max_tokens": 8192, "stream": True}
    start = f'{{"model":"{_MODEL}","messages":['.encode()
    end = b"]," + _compact(settings)[1:]

    history: list[bytes] = []
    newest = [{"type": "text", "text": f"Fix the failing test. {passage(random, 400)}"}]
    for turn in range(turns):
        marked = [*newest[:-1], newest[-1] | _CACHE_MARK]
        yield start + b",".join([*history, _message("user", marked)]) + end
        if turn + 1 == turns // 2:
            history = []
            summary = "This session is being continued from a previous conversation."
            newest = [{"type": "text", "text": f"{summary} {passage(random, 6000)}"}]
        else:
            history += [_message("user", newest), _message("assistant", _answer(turn))]
            newest = [_result(turn, random)]


def stream(turn: int) -> bytes:
    """Returns the model's answer to a turn, as server-sent events."""
    text, call = _answer(turn)
    usage = {"input_tokens": 9, "cache_read_input_tokens": 6000 + 900 * turn, "output_tokens": 1}
    message = {"id": f"msg_{turn:06}", "type": "message", "role": "assistant", "model": _MODEL}
    events = [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        *_block_events(0, text | {"text": ""}, "text_delta", "text", text["text"]),
        *_block_events(
            1, call | {"input": {}}, "input_json_delta", "partial_json", json.dumps(call["input"])
        ),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"output_tokens": 120},
        },
        {"type": "message_stop"},
    ]
    return b"".join(b"event: %s\ndata: %s\n\n" % (e["type"].encode(), _compact(e)) for e in events)


def _block_events(index: int, block: Json, kind: str, key: str, text: str) -> Iterator[Json]:
    yield {"type": "content_block_start", "index": index, "content_block": block}
    for start in range(0, len(text), _CHARACTERS_PER_EVENT):
        delta = {"type": kind, key: text[start : start + _CHARACTERS_PER_EVENT]}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def _tool(name: str, random: Random) -> Json:
    properties = {key: {"type": "string", "description": passage(random, 80)} for key in "ab"}
    schema = {"type": "object", "properties": properties, "required": ["a"]}
    return {"name": name, "description": passage(random, 1200), "input_schema": schema}


def _takes_screenshot(turn: int) -> bool:
    return turn % _TURNS_PER_SCREENSHOT == _TURNS_PER_SCREENSHOT // 2


def _answer(turn: int) -> list[Json]:
    random = Random(f"answer {turn}")
    name = _TOOLS[-1] if _takes_screenshot(turn) else random.choice(_TOOLS[:-1])
    arguments = {"a": f"src/module_{turn}.py", "b": passage(random, 80)}
    return [
        {"type": "text", "text": passage(random, 300)},
        {"type": "tool_use", "id": f"toolu_{turn:06}", "name": name, "input": arguments},
    ]


def _result(turn: int, random: Random) -> Json:
    content: str | list[Json]
    if _takes_screenshot(turn):
        image = b"\x89PNG\r\n\x1a\n" + random.randbytes(_SCREENSHOT_BYTES)
        data = base64.b64encode(image).decode()
        source = {"type": "base64", "media_type": "image/png", "data": data}
        content = [{"type": "image", "source": source}]
    else:
        content = re.sub(r"(.{70}\S*) ", "\\1\n", passage(random, _RESULT_CHARACTERS))
    return {"type": "tool_result", "tool_use_id": f"toolu_{turn:06}", "content": content}


def _message(role: str, blocks: list[Json]) -> bytes:
    return _compact({"role": role, "content": blocks})


def _compact(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


class _Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        body = stream(int(self.headers.get(_TURN_HEADER, 0)))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *values: object) -> None:
        pass


def play(url: str, turns: int) -> None:
    """Sends the session to the server at this URL, through any proxy that the environment names."""
    key = {"x-api-key": os.environ.get("ANTHROPIC_API_KEY", "scripted")}
    for turn, body in enumerate(requests(turns)):
        headers = HEADERS | key | {_TURN_HEADER: str(turn)}
        with urllib.request.urlopen(urllib.request.Request(url + PATH, body, headers)) as response:
            if response.read() != stream(turn):
                sys.exit(f"Turn {turn} got another answer than the script has.")


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), _Model).serve_forever()
    else:
        play(sys.argv[2], int(sys.argv[3]))
