"""Scores of a log of agent runs, and of one ten times its size."""

import asyncio
from collections.abc import Iterator
from random import Random

import orjson

from benchmarks.bench import Bench, elapsed, longest_pause, milliseconds
from benchmarks.logs import PERIOD
from benchmarks.processes import mellow
from benchmarks.table import FLAT, Results, growth, leaves_keys_free
from benchmarks.terminal import dashboard
from mellow.analysis.scores.board import Scorer
from mellow.base.home import Home
from mellow.base.records import Content, Entry, Payload, Piece, Record, new_id, new_trace_id
from mellow.base.units import now
from mellow.store.filters.tree import EVERYTHING
from mellow.store.read.reader import LogReader

_TOOLS = ("get_stock", "search_orders", "get_price", "send_email", "refund", "read_file")
_MODELS = (("ollama", "llama3.2"), ("ollama", "qwen3:8b"), ("openai", "gpt-4o-mini"))
_SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
_OFFER = [{"function": {"name": name, "parameters": _SCHEMA}} for name in _TOOLS]
_OPENING = Piece(b'{"tools":%s,"messages":[' % orjson.dumps(_OFFER))
_TURNS = 4


def measure(bench: Bench) -> Results:
    sizes = bench.large_log, bench.large_log // 10
    yield "Scores of {:,} records, beside {:,}".format(*sizes)
    homes = [bench.home_with(records, runs) for records in sizes]
    yield from growth(*map(_first_counts, homes))
    (pause, large), (_, small) = (asyncio.run(_in_python(home)) for home in homes)
    yield from growth({"Python: refresh": large}, {"Python: refresh": small}, FLAT)
    yield leaves_keys_free("Python: longest pause while counting", pause)


def _first_counts(home: Home) -> dict[str, float]:
    with dashboard(home) as terminal:
        terminal.wait_for(["p95"])
        shown = terminal.milliseconds("5", "success")
    return {"`mellow score`": milliseconds(mellow, home, "score"), "Dashboard": shown}


async def _in_python(home: Home) -> tuple[float, float]:
    async with LogReader.open(home.log_file) as log:
        scorer = Scorer(log, EVERYTHING)
        pause = await longest_pause(scorer.refresh())
        again = min([(await elapsed(scorer.refresh()))[0] for _ in range(5)])
    return pause, again


def runs(records: int, random: Random) -> Iterator[Entry]:
    """Every record counts towards a score: each is a model call, or the tool that it asks for."""
    first, gap = now() - PERIOD, 2 * PERIOD // records
    for turn in range(records):
        if turn % _TURNS == 0:
            trace, source = new_trace_id(), random.choice(("run", "sandbox"))
        [tool] = random.choices(_TOOLS, range(len(_TOOLS), 0, -1))
        base = Record("", first + turn * gap, "model", source, "", tool=tool, trace_id=trace)
        yield (asker := _model_call(base, random))
        yield _tool_call(base, asker.record, random)


def _model_call(base: Record, random: Random) -> Entry:
    provider, model = random.choice(_MODELS)
    wait, read = int(random.lognormvariate(12.5, 0.7)), random.randrange(200, 4000)
    written = random.randrange(20, 200)
    record = base._replace(
        id=new_id(),
        summary=f"{model} → {base.tool}",
        outcome="failed" if random.random() < 0.02 else "ok",
        method="POST",
        url="http://127.0.0.1:11434/v1/chat/completions",
        provider=provider,
        model=model,
        first_token_us=wait,
        duration_us=wait + written * random.randrange(15_000, 30_000),
        input_tokens=read,
        output_tokens=written,
        cached_tokens=random.randrange(read),
        cost=read * 2e-7 if provider == "openai" else None,
    )
    asked = Piece(b'{"role":"user","content":"Order %d?"}' % read, is_message=True)
    pieces = [_OPENING, asked, Piece(b"]}")]
    request = Payload(body=b"".join(piece.data for piece in pieces))
    return Entry(record, Content(request, pieces=pieces, newest=asked))


def _tool_call(base: Record, asker: Record, random: Random) -> Entry:
    failed, number = random.random() < 0.06, random.randrange(1000)
    given = orjson.dumps({"sku": number if random.random() < 0.08 else f"ab-{number}"})
    record = base._replace(
        id=new_id(),
        kind="tool",
        started_us=asker.started_us + 1,
        summary=f"{base.tool}({given.decode()})",
        outcome="failed" if failed else "ok",
        error=random.choice(("Timed out", f"No order {number}")) if failed else None,
        duration_us=int(random.lognormvariate(11, 1.2)),
    )
    if record.source == "run":
        record = record._replace(inferred="record", parent_id=asker.id)
    return Entry(record, Content(Payload(body=given), Payload(body=b'{"units":42}')))
