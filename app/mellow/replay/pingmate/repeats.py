"""Many sends of one request, since one sample of a model proves little."""

import asyncio
import hashlib
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from mellow.base.jsontext import Json
from mellow.base.records import Entry, Record
from mellow.base.text import as_text, is_binary, well_formed
from mellow.base.units import MILLISECOND, format_size
from mellow.dialects.reading import reply_of
from mellow.replay.pingmate.replay import Ready, Replayer

MOST_REPEATS = 1000
_KEPT_SENDS = 10_000
_KEPT_ANSWERS = MOST_REPEATS
_KEPT_CHARACTERS = 2000


@dataclass(slots=True)
class SampledAnswer:
    text: str
    first: Record
    count: int = 0


class Samples:
    def __init__(self) -> None:
        self.count = 0
        self.succeeded = 0
        self.recent: deque[Record] = deque(maxlen=_KEPT_SENDS)
        self._answers: dict[bytes, SampledAnswer] = {}

    def add(self, entry: Entry) -> None:
        record, text = entry.record, _answer_of(entry)
        self.count += 1
        self.succeeded += record.outcome == "ok"
        self.recent.append(record)
        key = hashlib.sha256(f"{record.status} {record.outcome} {text}".encode()).digest()
        if key in self._answers or len(self._answers) < _KEPT_ANSWERS:
            self._answers.setdefault(key, SampledAnswer(text[:_KEPT_CHARACTERS], record)).count += 1

    @property
    def answers(self) -> list[SampledAnswer]:
        """The distinct ones, most frequent first."""
        return sorted(self._answers.values(), key=lambda answer: -answer.count)

    @property
    def latency(self) -> dict[str, int]:
        """The spread over the sends that succeeded. A refused connection is fast, but no answer."""
        times = sorted(r.duration_us or 0 for r in self.recent if r.outcome == "ok")
        shares = {"min": 0, "p50": 0.5, "p95": 0.95, "max": 1} if times else {}
        return {name: times[max(0, math.ceil(s * len(times)) - 1)] for name, s in shares.items()}

    def as_json(self) -> Json:
        return {
            "count": self.count,
            "succeeded": self.succeeded,
            "latency_ms": {name: time / MILLISECOND for name, time in self.latency.items()} or None,
            "answers": [
                {"count": a.count, "status": a.first.status, "text": a.text, "first": a.first.id}
                for a in self.answers
            ],
            "records": [record.id for record in self.recent],
        }


async def repeat(
    replayer: Replayer, ready: Ready, times: int, on_start: Callable[[Record], None] | None = None
) -> AsyncIterator[Entry]:
    """One after another, so that no send is slowed by its neighbours."""
    for _ in range(times):
        yield await replayer.send(ready, on_start)


async def watch(replayer: Replayer, ready: Ready, interval: float) -> AsyncIterator[Entry]:
    """Sends every `interval` seconds, for ever. A slow send delays the next and never overlaps."""
    clock = asyncio.get_running_loop().time
    while True:
        due = clock() + interval
        yield await replayer.send(ready)
        await asyncio.sleep(due - clock())


def _answer_of(entry: Entry) -> str:
    """For a model, what it said: its ids and timestamps differ every time."""
    reply, response = reply_of(entry), entry.content.response
    if reply and reply.message.parts and not entry.record.error:
        calls = (f"→ {call}" for call in reply.message.tool_calls)
        return well_formed("\n".join([reply.message.text, *calls]).strip())
    if entry.record.error or not response:
        return entry.record.error or ""
    if is_binary(response.body):
        digest = hashlib.sha256(response.body).hexdigest()[:12]
        return f"{format_size(len(response.body))} of binary data, SHA-256 {digest}…"
    return as_text(response.body)
