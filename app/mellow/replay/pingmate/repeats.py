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
    """One distinct answer, the first record that had it, and how often it came."""

    text: str
    first: Record
    count: int = 0


class Samples:
    """The results of many sends: their count, latency and distinct answers."""

    def __init__(self) -> None:
        self.count = 0
        self.succeeded = 0
        self.recent: deque[Record] = deque(maxlen=_KEPT_SENDS)
        self._answers: dict[bytes, SampledAnswer] = {}

    def add(self, entry: Entry) -> None:
        record = entry.record
        text = _answer_of(entry)
        self.count += 1
        if record.outcome == "ok":
            self.succeeded += 1
        self.recent.append(record)
        key = hashlib.sha256(f"{record.status} {record.outcome} {text}".encode()).digest()
        if key in self._answers:
            self._answers[key].count += 1
        elif len(self._answers) < _KEPT_ANSWERS:
            self._answers[key] = SampledAnswer(text[:_KEPT_CHARACTERS], record, count=1)

    @property
    def answers(self) -> list[SampledAnswer]:
        """The distinct answers, most frequent first."""
        return sorted(self._answers.values(), key=lambda answer: -answer.count)

    @property
    def latency(self) -> dict[str, int]:
        """Percentiles of the successful sends' durations, in microseconds.

        Failures are left out, since a refused connection would look fast.
        """
        times = sorted(r.duration_us or 0 for r in self.recent if r.outcome == "ok")
        if not times:
            return {}
        percentiles = {}
        for name, share in {"min": 0, "p50": 0.5, "p95": 0.95, "max": 1}.items():
            rank = max(1, math.ceil(share * len(times)))
            percentiles[name] = times[rank - 1]
        return percentiles

    def as_json(self) -> Json:
        return {
            "count": self.count,
            "succeeded": self.succeeded,
            "latency_ms": {name: time / MILLISECOND for name, time in self.latency.items()} or None,
            "answers": [
                {
                    "count": answer.count,
                    "status": answer.first.status,
                    "text": answer.text,
                    "first": answer.first.id,
                }
                for answer in self.answers
            ],
            "records": [record.id for record in self.recent],
        }


async def repeat(
    replayer: Replayer, ready: Ready, times: int, on_start: Callable[[Record], None] | None = None
) -> AsyncIterator[Entry]:
    """Send a request `times` times, one after another so that they do not slow each other."""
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
    """The text by which sends are grouped. A model's is its message, without ids and times."""
    reply = reply_of(entry)
    response = entry.content.response
    if reply and reply.message.parts and not entry.record.error:
        calls = (f"→ {call}" for call in reply.message.tool_calls)
        return well_formed("\n".join([reply.message.text, *calls]).strip())
    if entry.record.error or not response:
        return entry.record.error or ""
    if is_binary(response.body):
        digest = hashlib.sha256(response.body).hexdigest()[:12]
        return f"{format_size(len(response.body))} of binary data, SHA-256 {digest}…"
    return as_text(response.body)
