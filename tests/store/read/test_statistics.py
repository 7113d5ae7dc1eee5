import asyncio
import math
from random import Random

import pytest

from mellow.base.units import DAY, HOUR
from mellow.store.filters.parser import parse_filter
from mellow.store.filters.tree import EVERYTHING
from mellow.store.read import statistics
from mellow.store.read.statistics import Statistics, TotalsCounter
from tests.support.command import mellow
from tests.support.logs import NOON, append, log_of, made_up


async def test_what_is_unknown_is_none_and_the_calls_without_it_are_counted(home):
    async with log_of(home, [made_up(kind="model"), made_up()]) as log:
        found = await TotalsCounter(log, EVERYTHING).refresh()
        nothing = await TotalsCounter(log, parse_filter("absent")).refresh()
    assert found == Statistics(2, 0, 0, None, None, None, None, 1, None, 1, [0] * 23 + [2])
    assert nothing == Statistics(0, 0, 0, None, None, None, None, 0, None, 0, [0] * 24)


async def test_the_totals_are_those_of_the_matching_records(home):
    records = [
        made_up(kind="model", input_tokens=10, output_tokens=0, cost=0.5, duration_us=100),
        made_up(kind="model", input_tokens=5, locality="cloud", duration_us=300),
        made_up("other", outcome="failed", duration_us=9),
        *(made_up(outcome=outcome, started_us=NOON + DAY) for outcome in ("failed", "truncated")),
        *(made_up(outcome=o, started_us=NOON + 5 * HOUR) for o in ("interrupted", "cancelled")),
    ]
    async with log_of(home, records) as log:
        found = await TotalsCounter(log, parse_filter("-other")).refresh()
    timeline = [2, 0, 0, 0, 0, 2, *[0] * 17, 2]
    assert found == Statistics(6, 3, 1, 100, 300, 15, 0, 0, 0.5, 1, timeline, True)


async def test_a_whole_run_is_no_part_of_the_latency_of_calls(home):
    records = [made_up(kind="model", duration_us=100), made_up(kind="tool", duration_us=200)]
    records += [made_up(kind=kind, duration_us=9000) for kind in ("run", "approval")]
    async with log_of(home, records) as log:
        together = await TotalsCounter(log, EVERYTHING).refresh()
        runs = await TotalsCounter(log, parse_filter("kind:run")).refresh()
    assert (together.p50_us, together.p95_us, runs.p50_us) == (100, 200, 9000)


async def test_percentiles_and_timeline_hold_over_many_records_and_cancellations(home, monkeypatch):
    monkeypatch.setattr(statistics, "_RECORDS_PER_QUERY", 700)
    random = Random(1)
    durations = [int(random.lognormvariate(12, 2)) for _ in range(7200)]
    records = [made_up(started_us=NOON + n * HOUR, duration_us=d) for n, d in enumerate(durations)]
    async with log_of(home, records) as log:
        tally = TotalsCounter(log, EVERYTHING)
        for patience in (0, 0.001, 0.004):
            counting = asyncio.create_task(tally.refresh())
            await asyncio.sleep(patience)
            counting.cancel()
        found, again = await asyncio.gather(tally.refresh(), tally.refresh())
    assert found == again
    assert found.count == sum(found.timeline) == 7200
    assert found.timeline == pytest.approx([300] * 24, rel=0.02)
    for share, value in ((0.5, found.p50_us), (0.95, found.p95_us)):
        assert value == pytest.approx(sorted(durations)[math.ceil(7200 * share) - 1], rel=0.01)


async def test_a_later_refresh_reads_only_what_was_appended(home):
    async with log_of(home, [made_up()]) as log:
        tally = TotalsCounter(log, EVERYTHING)
        await tally.refresh()
        await log.query("UPDATE records SET outcome = 'failed'")
        await append(home, [made_up(locality="cloud")])
        found = await tally.refresh()
    assert (found.count, found.cloud, found.failed) == (2, 1, 0)


@pytest.mark.slow
async def test_counting_starts_again_once_the_log_is_cleared(home):
    async with log_of(home, [made_up(), made_up()]) as log:
        tally = TotalsCounter(log, parse_filter("kind:tool"))
        assert (await tally.refresh()).count == 2
        assert (await mellow("clear", "--yes")).status == 0
        await append(home, [made_up()])
        assert (await tally.refresh()).count == 1


async def test_an_import_with_no_host_is_not_counted_or_found_as_local(home):
    records = [made_up("unknown", source="import", host=None), made_up("known", host="localhost")]
    async with log_of(home, records) as log:
        totals = await TotalsCounter(log, EVERYTHING).refresh()
        local = await log.page(parse_filter("locality:local"), limit=9)
        for text in ("-locality:local", "locality:unknown"):
            assert await log.count(parse_filter(text)) == 1
    assert [record.has_unknown_locality for record in records] == [True, False]
    assert (totals.unknown_localities, [record.summary for record in local]) == (1, ["known"])
