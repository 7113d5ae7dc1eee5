"""The first page of a filter or an order in a large log, beside the same in a small one."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median

from benchmarks.bench import SMALL_LOG, Bench, elapsed, longest_pause
from benchmarks.logs import RARE_MODEL, RARE_WORD
from benchmarks.table import FLAT, Figure, Results, Row, leaves_keys_free
from mellow.base.home import Home
from mellow.store.filters.parser import parse_filter
from mellow.store.filters.tree import EVERYTHING
from mellow.store.read.reader import LogReader
from mellow.store.read.statistics import TotalsCounter
from mellow.store.schema import SORT_EXPRESSIONS, Order

_PAGE = 100
_INDEXED = (
    "the", RARE_WORD, "absentword", '"the object"', "outcome:failed", f"model:{RARE_MODEL}",
    "tool:get_stock", "host:api.openai.com", "status:5xx the", "kind:model absentword",
    "-kind:http", f"{RARE_WORD} OR status:429", "the until:{middle}", "trace:{trace}",
)  # fmt: skip
# These grow with the log or with their matches, so they have no target but to leave the keys free.
_UNBOUNDED = (
    "obj*", "duration>1m", "kind:http locality:cloud", "tokens>9000", "url:absent",
    "header:accept", "body:units",
)  # fmt: skip
_LONGEST_TIMING = 0.3

Query = Callable[[], Awaitable[object]]


def measure(bench: Bench) -> Results:
    yield f"A page of {bench.large_log:,} records in Python, beside {SMALL_LOG:,}"
    yield from asyncio.run(_rows(bench.home_with(bench.large_log), bench.home_with(SMALL_LOG)))


async def _rows(large_home: Home, small_home: Home) -> list[Row]:
    rows = []
    async with (
        LogReader.open(small_home.log_file) as small,
        LogReader.open(large_home.log_file) as large,
    ):
        pairs = zip(await _queries(large), await _queries(small), strict=True)
        for (work, target, in_large), (_, _, in_small) in pairs:
            figures = [Figure(taken, "ms") for taken in await _in_turns(in_large, in_small)]
            rows.append(Row(work, *figures, at_most=target))
        pause = await longest_pause(large.page(parse_filter("summary~/absent$/"), limit=_PAGE))
    return [*rows, leaves_keys_free("Longest pause in a regex scan", pause)]


async def _queries(log: LogReader) -> list[tuple[str, float | None, Query]]:
    middle = await log.find(str(await log.head_seq() // 2))
    blanks = {"trace": middle.trace_id, "middle": middle.as_json()["started_at"]}
    rare = parse_filter(RARE_WORD)

    def page(text: str = "", **options: object) -> Query:
        return partial(log.page, parse_filter(text.format(**blanks)), limit=_PAGE, **options)

    return [
        ("No filter", FLAT, page()),
        *((f"`{text}`", FLAT, page(text)) for text in _INDEXED),
        *((f"`{text}`", None, page(text)) for text in _UNBOUNDED),
        ("From the middle", FLAT, page(beyond=middle)),
        ("From the middle, `the`", FLAT, page("the", beyond=middle)),
        *((f"By {by}", None, page(order=Order(by))) for by in SORT_EXPRESSIONS if by != "time"),
        ("By status, from the middle", None, page(order=Order("status"), beyond=middle)),
        ("Header totals, first count", None, lambda: TotalsCounter(log, EVERYTHING).refresh()),
        (f"Header totals, `{RARE_WORD}`", None, lambda: TotalsCounter(log, rare).refresh()),
    ]


async def _in_turns(*queries: Query) -> list[float]:
    """Medians. The queries take turns, so that a busy moment costs them all alike."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + _LONGEST_TIMING
    while len(rounds) < 3 or time.perf_counter() < deadline:
        rounds.append([(await elapsed(query()))[0] for query in queries])
    return [median(times) for times in zip(*rounds, strict=True)]
