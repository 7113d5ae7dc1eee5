"""One long conversation through each interface: 2 MB beside 200 KB."""

import json
import time
from statistics import median

from benchmarks.bench import Bench, milliseconds
from benchmarks.client import api
from benchmarks.load import upstream
from benchmarks.logs import new_home
from benchmarks.processes import mellow
from benchmarks.prose import passage
from benchmarks.table import Results, growth
from benchmarks.terminal import dashboard
from mellow.base.home import Home

_MESSAGE_BYTES = 2048
_USUAL, _LARGE = 100, 1000
_SEND, _RIGHT = "\x12", "\x1b[C"
_COMMANDS = (
    "show last",
    "show last --json",
    "show last --curl",
    "replay last",
    "diff last",
    "send ask.http",
)


def measure(bench: Bench) -> Results:
    yield "A request of 2 MB, beside 200 KB"
    with upstream(bench) as port:
        yield from growth(_timings(bench, port, _LARGE), _timings(bench, port, _USUAL))


def _timings(bench: Bench, upstream_port: int, messages: int) -> dict[str, float]:
    home = new_home(bench.folder(), upstream_port)
    history = [
        {"role": ("assistant", "user")[turn % 2], "content": passage(bench.random, _MESSAGE_BYTES)}
        for turn in range(messages)
    ]
    body = {"model": "bench", "messages": history}
    head = f"POST http://127.0.0.1:{upstream_port}/v1/chat/completions"
    (home.data_folder / "ask.http").write_text(f"{head}\n\n{json.dumps(body)}")
    with api(home) as call:
        times = {"HTTP: relay it": milliseconds(call, "/v1/chat/completions", body)}
        time.sleep(1)  # Until it is in the log.
        times["HTTP: `/v1/activity/ID`"] = bench.timed(call, "/v1/activity/last")
    times |= _in_the_dashboard(home)
    return times | {
        f"`mellow {line}`": bench.timed(mellow, home, *line.split()) for line in _COMMANDS
    }


def _in_the_dashboard(home: Home) -> dict[str, float]:
    with dashboard(home) as terminal:
        terminal.wait_for(["forty-two"])
        terminal.settled("/kind:model\r\r", "search")
        times = {
            "Dashboard: conversation": terminal.settled(_RIGHT, "forty-two"),
            "Dashboard: context": terminal.settled(_RIGHT, "%"),
            "Dashboard: request": terminal.settled(_RIGHT, '"messages"'),
            "PingMate: open, with loading the tab": terminal.settled("e", "EDITING"),
        }
        keys = terminal.key_times(15)  # Long enough for the draft to be saved meanwhile.
        times |= {"PingMate: key, median": median(keys), "PingMate: key, worst": max(keys)}
        times["PingMate: send and diff"] = terminal.milliseconds(f"Ω{_SEND}", "Changes")
        terminal.watch(1)  # Until the send is in the log, quitting would ask first.
    return times
