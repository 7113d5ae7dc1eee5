"""Builds large logs through the real writer."""

import asyncio
import shutil
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from random import Random
from unittest.mock import patch

import orjson

from benchmarks.prose import passage
from mellow.base.home import Home
from mellow.base.records import Content, Entry, Payload, Piece, Record, new_id, new_trace_id
from mellow.base.units import DAY, now
from mellow.store.database import prepare
from mellow.store.write.recorder import merge_index_step
from mellow.store.write.writer import LogWriter

RARE_WORD, RARE_MODEL = "zeppelin", "mistral-large"
"""Each is in `RARE_RECORDS` records, whatever the size of the log."""
RARE_RECORDS = 20

_BATCH = 500
PERIOD = 20 * DAY
JSON = [("content-type", "application/json")]
_MODELS = [
    ("llama3.2", "ollama", "127.0.0.1:11434", "local"),
    ("qwen3:8b", "ollama", "127.0.0.1:11434", "local"),
    ("gpt-4o-mini", "openai", "api.openai.com", "cloud"),
]


def new_home(folder: Path, upstream_port: int | None = None) -> Home:
    """It finds no provider by itself, and takes any free port."""
    folder.mkdir(parents=True, exist_ok=True)
    home = Home.at(folder)
    settings = "discover = false\n[server]\nport = 0\n"
    if upstream_port:
        settings += f'[providers.local]\nbase_url = "http://127.0.0.1:{upstream_port}/v1"\n'
    home.settings_file.write_text(settings)
    return home


def build_home(folder: Path, entries: Iterator[Entry]) -> None:
    """The folder appears only once its log is whole, so a later run can trust it."""
    draft = folder.with_suffix(".unfinished")
    shutil.rmtree(draft, ignore_errors=True)
    home = new_home(draft)
    with home.settings_file.open("a") as settings:
        settings.write('[log]\nretention = "forever"\n')
    asyncio.run(_fill(home, entries))
    draft.rename(folder)


async def _fill(home: Home, entries: Iterator[Entry]) -> None:
    await prepare(home.log_file)
    async with LogWriter.open(home.log_file) as writer:
        while batch := list(islice(entries, _BATCH)):
            # Retention goes by the time of recording, so that is put in the past too.
            with patch("mellow.store.write.writer.now", return_value=batch[0].record.started_us):
                await writer.append(batch)
        while await merge_index_step(writer):  # As a recorder does after a second's rest.
            pass


def traffic(records: int, random: Random) -> Iterator[Entry]:
    """Traces of five steps. As in life, a step may start before the one that is logged ahead."""
    gap = PERIOD // max(records, 1)
    first = now() - PERIOD
    for index in count():
        if index % 5 == 0:
            trace = new_trace_id()
        failed = random.random() < 0.02
        record = Record(
            id=new_id(),
            started_us=first + index * gap - random.randrange(3 * gap),
            kind="http",
            source=random.choices(("gateway", "run", "sandbox", "pingmate"), (60, 25, 14, 1))[0],
            summary="",
            outcome="failed" if failed else "ok",
            status=random.choice((429, 500, 503)) if failed else 200,
            duration_us=int(random.lognormvariate(12.5, 1.2)),
            trace_id=trace,
        )
        is_rare = index % max(records // RARE_RECORDS, 1) == 0
        if index % 5 in (1, 3) and not is_rare:
            yield _tool_request(record, random)
        else:
            yield _model_call(record, random, is_rare)


def _tool_request(record: Record, random: Random) -> Entry:
    target = f"/stock?sku=ab-{random.randrange(1000)}"
    record = record._replace(
        summary=f"GET {target}",
        method="GET",
        url=f"http://127.0.0.1:8001{target}",
        host="127.0.0.1:8001",
        tool="get_stock",
    )
    body = orjson.dumps({"units": random.randrange(100), "note": passage(random, 60)})
    return Entry(record, Content(Payload([("accept", "*/*")]), Payload(JSON, body)))


def _model_call(record: Record, random: Random, is_rare: bool) -> Entry:
    model, provider, host, locality = random.choice(_MODELS)
    question, answer = passage(random, 160), passage(random, 120)
    if is_rare:
        model, answer = RARE_MODEL, f"{answer} {RARE_WORD}"
    asked = Piece(orjson.dumps({"role": "user", "content": question}), is_message=True)
    pieces = [Piece(b'{"model":"%s","messages":[' % model.encode()), asked, Piece(b"]}")]
    usage = {"prompt_tokens": random.randrange(20, 4000), "completion_tokens": len(answer) // 4}
    choice = {"message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
    record = record._replace(
        kind="model",
        summary=f"{model}: {answer}",
        locality=locality,
        method="POST",
        url=f"{'https' if locality == 'cloud' else 'http'}://{host}/v1/chat/completions",
        host=host,
        provider=provider,
        model=model,
        finish_reason="stop",
        input_tokens=usage["prompt_tokens"],
        output_tokens=usage["completion_tokens"],
        cost=usage["prompt_tokens"] * 2e-7 if locality == "cloud" else None,
    )
    request = Payload(JSON, b"".join(piece.data for piece in pieces))
    response = Payload(JSON, orjson.dumps({"choices": [choice], "usage": usage}))
    return Entry(record, Content(request, response, output=answer, pieces=pieces, newest=asked))
