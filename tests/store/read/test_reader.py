import asyncio
from functools import partial

import pytest

from mellow.base.errors import MellowError, UsageError
from mellow.store.filters.keys import KEYS_BY_NAME
from mellow.store.filters.parser import parse_filter, quote
from mellow.store.filters.tree import EVERYTHING
from mellow.store.read import filter_sql
from mellow.store.read.statistics import TotalsCounter
from mellow.store.schema import SORT_EXPRESSIONS, Order
from tests.support.logs import NOON, log_of, made_up, summaries

ENDLESS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


async def test_values_are_text_never_sql_or_wildcards(home):
    names = ["100%", "100x", "a_b", "axb", "'; DROP TABLE records; --", 'a"b\\', "a*", "NULL", "{}"]
    async with log_of(home, [made_up(name, model=name) for name in names]) as log:
        for name in names:
            assert await summaries(log, f"model:{quote(name)}") == [name]
            assert await summaries(log, f"summary:{quote(name)}") == [name]


async def test_tokens_count_whichever_side_is_known(home):
    records = [made_up("embedding", input_tokens=900), made_up("unknown")]
    async with log_of(home, records) as log:
        assert await summaries(log, "tokens>500") == ["embedding"]
        assert await summaries(log, "tokens:null") == ["unknown"]
        assert await summaries(log, "tokens<500") == []


async def test_the_largest_filters_run(home):
    widest = "model:" + ",".join("ab"[n % 2] for n in range(200))
    shapes = ["(a OR b " * 8 + f"{last}" + ")" * 8 for last in ("c", "body:c", "host:c,d")]
    shapes += [widest, widest.replace("model:", "-host:"), "a " * 200, "a " + "-body:x " * 199]
    shapes += ["a " + "-(x y OR z " * 4 + "a" + ")" * 4, f"-id:0 since:2020-01-01 {shapes[1]}"]
    async with log_of(home, [made_up("a", model="a")]) as log:
        for text in shapes:
            assert await summaries(log, text) == ["a"]
            assert (await TotalsCounter(log, parse_filter(text)).refresh()).count == 1
            assert await log.page(parse_filter(text), limit=1, beyond=made_up(started_us=2 * NOON))


async def test_a_regular_expression_that_runs_away_is_stopped(home, monkeypatch):
    monkeypatch.setattr(filter_sql, "REGEX_SECONDS", 0.05)
    async with log_of(home, [made_up("a" * 100 + "!")]) as log:
        with pytest.raises(UsageError, match="Make it simpler"):
            await summaries(log, "summary~/^(a|aa)+$/")
        assert len(await summaries(log, "summary~/a!/")) == 1


async def test_a_search_that_meets_damaged_content_says_so(home):
    async with log_of(home, [made_up()]) as log:
        await log.query("UPDATE contents SET envelope = x'01ff'")
        with pytest.raises(MellowError, match="mellow verify"):
            await summaries(log, "body:a")


async def test_words_are_found_in_a_trace_whose_steps_lie_far_apart(home):
    first, last = made_up("a walrus", trace_id="ab"), made_up("a seal", trace_id="ab")
    async with log_of(home, [first, *(made_up("walrus") for _ in range(1100)), last]) as log:
        assert await summaries(log, "trace:ab walrus") == ["a walrus"]
        assert await summaries(log, "trace:ab -walrus se*") == ["a seal"]


@pytest.mark.parametrize("turns", [1, 2, 50])
async def test_a_scan_holds_up_no_other_query_and_stops_when_cancelled(home, turns):
    async with log_of(home, [made_up()]) as log:
        for _ in range(20):
            scan = asyncio.create_task(log.query(ENDLESS))
            for _ in range(turns):
                await asyncio.sleep(0)
            if turns > 2:
                assert await log.count() == 1
            scan.cancel()
            await asyncio.wait([scan])
            assert await asyncio.wait_for(log.count(), 30) == 1


async def test_a_jump_to_a_time_lands_between_records(home):
    records = [made_up(str(n), started_us=NOON + 10 * n) for n in range(5)]
    async with log_of(home, records) as log:
        page = await log.page(limit=2, backwards=False, beyond=made_up(started_us=NOON + 20))
    assert [record.summary for record in page] == ["2", "3"]


@pytest.mark.parametrize("limit", [3, 1500, 5000, None])
async def test_the_newest_come_in_order_of_start_and_leave_out_later_appends(home, limit):
    records = [made_up(started_us=NOON - n // 2) for n in range(2200)]
    async with log_of(home, records) as log:
        found = [r async for page in log.newest(EVERYTHING, limit, up_to_seq=2100) for r in page]
    expected = sorted(range(1, 2101), key=lambda seq: (records[seq - 1].started_us, seq))
    assert [record.seq for record in found] == expected[-(limit or 2100) :]


async def test_every_record_in_flight_is_matched_however_many(home):
    in_flight = [made_up(outcome=None) for _ in range(1200)]
    async with log_of(home, [made_up()]) as log:
        assert await log.matching(parse_filter("outcome:running"), in_flight) == in_flight


@pytest.mark.parametrize("text", ["", "step"])
@pytest.mark.parametrize("by", SORT_EXPRESSIONS)
async def test_paging_in_any_order_meets_each_record_once(home, by, text):
    amounts = [{"duration_us": 5000 + n % 3, "cost": n % 2 or None} for n in range(10)]
    async with log_of(home, [made_up(**fields) for fields in amounts]) as log:
        next_page = partial(log.page, parse_filter(text), order=Order(by), backwards=False)
        seen = await next_page(limit=3)
        while page := await next_page(limit=3, beyond=seen[-1]):
            seen += page
        assert seen == await next_page(limit=99)
    assert sorted(record.seq for record in seen) == list(range(1, 11))


async def test_a_record_is_found_by_id_its_start_seq_or_last(home):
    records = [made_up("one", id="abc1", started_us=NOON + 1), made_up("two", id="abc2")]
    async with log_of(home, records) as log:
        found = [(await log.find(name)).summary for name in ("ABC2", "#2", " 1 ", "last")]
        assert found == ["two", "two", "one", "one"]
        with pytest.raises(UsageError, match="Give more of the id"):
            await log.find("abc")
        for name in ("3", "9" * 30, "%", "", "\udcff"):
            with pytest.raises(UsageError, match="There is no record"):
                await log.find(name)


async def test_values_for_completion_are_those_in_the_log(home):
    records = [
        made_up(model="GPT-4", tool="get,put", host="a.example:81", trace_id="aa"),
        made_up(model="GPT-4o", tool="get", trace_id="bb"),
        made_up(model="GPT-4"),
    ]
    expected = {
        "model": ["GPT-4", "GPT-4o"],
        "tool": ["get", "put"],
        "host": ["a.example", "a.example:81"],
        "trace": ["bb", "aa"],
        "agent": [],
        "body": [],
    }
    async with log_of(home, records) as log:
        assert {name: await log.values(KEYS_BY_NAME[name]) for name in expected} == expected
