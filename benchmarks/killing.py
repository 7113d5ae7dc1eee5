"""Kills four writers at random moments: `python -m benchmarks.killing KILLS SECONDS SEED`.

Each lives up to SECONDS, and tells a diary what it has finished and what it has seen committed.
Their log, in a temporary folder, is then held against the diaries. The outcome is printed as JSON.
"""

import asyncio
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from random import Random
from typing import NamedTuple

import orjson

from mellow.base.home import Home
from mellow.capture.context import Context
from mellow.capture.events.types import Recorded
from mellow.capture.exchange import Request
from mellow.core import Core, open_core
from mellow.formats.verify import verify_log
from mellow.store.opening import open_for_reading

_WRITERS = 4
_PAUSE_SECONDS = 0.005
_LONG_SECONDS = 1.2
_URL = "http://127.0.0.1:9/v1/chat/completions"
_JSON = [("Content-Type", "application/json")]


class Note(NamedTuple):
    what: str
    id: str
    age: float
    """Seconds before its writer was killed."""


async def _call_for_ever(core: Core, diary: int) -> None:
    slow = await core.capture.step(Context("run"), "tool", "never ends")
    _note(diary, "long", slow.record.id)
    for turn in count():
        messages = [{"role": "user", "content": f"Message {n}"} for n in range(turn % 20 + 1)]
        request = Request("POST", _URL, _JSON, orjson.dumps({"model": "m", "messages": messages}))
        exchange = await core.capture.exchange(Context("gateway"), request, provider="local")
        exchange.respond(200, _JSON)
        exchange.feed(orjson.dumps({"choices": [{"message": {"content": f"Answer {turn}"}}]}))
        _note(diary, "finished", exchange.finish().record.id)
        await asyncio.sleep(_PAUSE_SECONDS)


async def _write(diary: int) -> None:
    async with open_core(Home.find()) as core, asyncio.TaskGroup() as tasks:
        await core.recorder.recall_conversations()
        tasks.create_task(_call_for_ever(core, diary))
        async for batch in core.bus.subscribe(Recorded).batches():
            for event in batch.events:
                for record in event.records:
                    _note(diary, "committed", record.id)


def _note(diary: int, what: str, record_id: str) -> None:
    os.write(diary, f"{what} {record_id} {time.monotonic()}\n".encode())


def _start(folder: Path) -> int:
    """Forked, so that a writer's short life is not spent on imports."""
    if pid := os.fork():
        return pid
    try:
        asyncio.run(_write(os.open(folder / f"{os.getpid()}.diary", os.O_WRONLY | os.O_CREAT)))
    finally:
        sys.excepthook(*sys.exc_info())  # type: ignore[arg-type]
        os._exit(1)


def _kill_all(folder: Path, kills: int, longest_life: float, random: Random) -> Iterator[Note]:
    deaths: dict[int, float] = {}
    while kills or deaths:
        while kills and len(deaths) < _WRITERS:
            deaths[_start(folder)] = time.monotonic() + random.uniform(0, longest_life)
            kills -= 1
        pid = min(deaths, key=deaths.__getitem__)
        time.sleep(max(0, deaths.pop(pid) - time.monotonic()))
        os.kill(pid, signal.SIGKILL)
        killed_at = time.monotonic()
        if not os.WIFSIGNALED(os.waitpid(pid, 0)[1]):
            yield Note("crashed", "", 0)
        if (diary := folder / f"{pid}.diary").exists():
            for what, record_id, moment in map(str.split, diary.read_text().split("\n")[:-1]):
                yield Note(what, record_id, killed_at - float(moment))
            diary.unlink()


async def _outcome(notes: list[Note]) -> dict[str, object]:
    async with open_for_reading(Home.find()) as log:
        outcomes = dict(await log.query("SELECT id, outcome FROM records"))
        [(integrity,)] = await log.query("PRAGMA integrity_check")
        verdict = await verify_log(log)
    missing = [note for note in notes if note.id not in outcomes]
    ages = [note.age for note in missing if note.what == "finished"]
    long_calls = [note.id for note in notes if note.what == "long" and note.age > _LONG_SECONDS]
    return {
        "is_whole": verdict.ok and integrity == "ok",
        "records": verdict.records,
        "crashed": sum(note.what == "crashed" for note in notes),
        "committed_but_missing": sum(note.what == "committed" for note in missing),
        "oldest_missing_ms": round(1000 * max(ages, default=0)),
        "long_calls": len(long_calls),
        "interrupted": sum(outcomes.get(call) == "interrupted" for call in long_calls),
    }


if __name__ == "__main__":
    kills, longest_life, seed = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MELLOW_HOME"] = folder
        notes = list(_kill_all(Path(folder), int(kills), float(longest_life), Random(seed)))
        print(orjson.dumps(asyncio.run(_outcome(notes))).decode())
