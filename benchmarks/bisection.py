"""How often `mellow bisect` finds a planted fault, and how many reruns that takes.

By default each rerun is a seeded draw, which measures the search. With --whole, the command itself
bisects a real program against a scripted model.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.isolation import isolate
from benchmarks.logs import new_home
from benchmarks.processes import mellow
from mellow.analysis.evals import Count
from mellow.replay.bisect import BUDGET
from mellow.replay.bisect.causes import CauseSearch, Removal
from mellow.replay.bisect.steps import StepSearch

STEPS = 20
PARAGRAPHS = 50

Attempt = Callable[[Random], tuple[str, int]]
"""Bisects one run, and gives what came of it and the number of reruns."""

_PROGRAM = """
import json, sys, urllib.request
history = [{"role": "user", "content": "Count the stock."}]
while True:
    body = json.dumps({"model": "scripted", "messages": history}).encode()
    request = urllib.request.Request(sys.argv[1], body, {"Content-Type": "application/json"})
    said = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    if not said.get("tool_calls"):
        print(said["content"])
        sys.exit(said["content"] != "right")
    result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "ok"}
    history += [said, result]
"""


def _outcome(blamed: int | None, slip: int | None, is_open: bool) -> str:
    if is_open:
        return "open"
    if blamed is None:
        return "no step"
    return "right step" if blamed == slip else "wrong step"


def drawn_step(before: float, after: float, random: Random) -> tuple[str, int]:
    slip = random.randrange(STEPS - 1)
    search = StepSearch(STEPS)
    while search.conclusion is None and search.total().runs < BUDGET:
        step = search.next_step()
        search.note(step, random.random() < (before if step <= slip else after))
    blamed = search.conclusion if isinstance(search.conclusion, int) else None
    outcome = _outcome(blamed, slip if before != after else None, search.conclusion is None)
    return outcome, search.total().runs


def whole_step(before: float, after: float, random: Random) -> tuple[str, int]:
    slip = random.randrange(STEPS - 1)
    is_recording = True

    class ScriptedModel(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked = self.rfile.read(int(self.headers["Content-Length"]))
            step = len(json.loads(asked)["messages"]) // 2
            has_passed = random.random() < (after if b"slip" in asked else before)
            said: dict[str, object] = {"role": "assistant", "content": "wrong"}
            if step < STEPS - 1:
                shelf = "slip" if is_recording and step == slip else step
                function = {"name": "count", "arguments": json.dumps({"shelf": shelf})}
                said |= {"content": None, "tool_calls": [{"id": f"c{step}", "function": function}]}
            elif has_passed and not is_recording:
                said["content"] = "right"
            body = json.dumps({"choices": [{"message": said, "finish_reason": "stop"}]}).encode()
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        home = new_home(Path(folder))
        url = f"http://127.0.0.1:{server.server_port}/v1/chat/completions"
        mellow(home, "run", "--", sys.executable, "-Sc", _PROGRAM, url, may_find_fault=True)
        listed = mellow(home, "log", "kind:model", "--json").splitlines()
        calls = [json.loads(line)["id"] for line in listed]
        is_recording = False
        found = json.loads(mellow(home, "bisect", "last", "-y", "--json", may_find_fault=True))
        server.shutdown()
    blamed = calls.index(found["step"]["id"]) if found["step"] else None
    outcome = _outcome(blamed, slip if before != after else None, found["result"] == "open")
    return outcome, found["reruns"]


def drawn_cause(bad: int, needed: int, rate: float, random: Random) -> tuple[str, int]:
    """The run fails while all `bad` paragraphs are there, or if a needed one is gone.

    Even then it passes now and then.
    """
    chosen = random.sample(range(PARAGRAPHS), bad + needed)
    reruns = 8

    async def passes(removal: Removal) -> bool:
        nonlocal reruns
        if reruns == BUDGET:
            raise TimeoutError
        reruns += 1
        is_mended = not removal.isdisjoint(chosen[:bad]) and removal.isdisjoint(chosen[bad:])
        return random.random() < (rate if is_mended else 0.03)

    search = CauseSearch(passes, Count(0, reruns))
    with suppress(TimeoutError):
        asyncio.run(search.run([range(PARAGRAPHS)], range(PARAGRAPHS)))
    found = {part for fix in search.fixes for part in fix}
    if found == set(chosen[:bad]):
        return "right parts", reruns
    return "too few" if found < set(chosen[:bad]) else "wrong parts", reruns


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bisection", description=__doc__)
    parser.add_argument("--whole", action="store_true", help="run the command and a real program")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=Random().getrandbits(32))
    options = parser.parse_args()
    isolate()
    step = whole_step if options.whole else drawn_step
    rows: dict[str, Attempt] = {
        "A slip: 70% pass before it, 10% after": partial(step, 0.7, 0.1),
        "No slip: 50% pass from any step": partial(step, 0.5, 0.5),
    }
    if not options.whole:
        rows |= {
            "No slip: 70%": partial(step, 0.7, 0.7),
            "No slip: 30%": partial(step, 0.3, 0.3),
            "No slip: 10%": partial(step, 0.1, 0.1),
            "A slip: 100%, then 0%": partial(step, 1, 0),
            "A slip: 40%, then 0%": partial(step, 0.4, 0),
            "One bad paragraph; all pass without it": partial(drawn_cause, 1, 0, 1),
            "One bad paragraph; 70% pass without it": partial(drawn_cause, 1, 0, 0.7),
            "Two that fail together; 100%": partial(drawn_cause, 2, 0, 1),
            "Two that fail together; 70%": partial(drawn_cause, 2, 0, 0.7),
            "One bad and two needed; 70%": partial(drawn_cause, 1, 2, 0.7),
        }
    print(f"| Planted | Of {options.runs} runs | Median reruns |\n|---|---|--:|")
    for name, attempt in rows.items():
        results = [attempt(Random(f"{options.seed} {name} {n}")) for n in range(options.runs)]
        counts = Counter(outcome for outcome, _ in results).most_common()
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts)
        print(f"| {name} | {outcomes} | {median(reruns for _, reruns in results):g} |", flush=True)
    print(f"\n--seed {options.seed}. Blaming a step at random is right once in {STEPS}.")


if __name__ == "__main__":
    main()
