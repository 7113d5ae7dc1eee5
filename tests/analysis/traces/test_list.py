import pytest

from mellow.analysis.traces.recent import find_trace, loose_last_record, recent_traces
from mellow.analysis.traces.tree import load_trace
from mellow.base.text import plain_text
from mellow.base.units import DAY, HOUR, MINUTE, SECOND
from mellow.views.waterfall import summary_line
from tests.support.logs import NOON, append, log_of, made_up
from tests.support.traffic import record_http
from tests.support.waiting import logged

TRACE = "ab" * 16


def step(summary="step", start=1, **fields):
    return made_up(summary, trace_id=TRACE, started_us=NOON + start, **fields)


def call(cost, **fields):
    return step(kind="model", input_tokens=10, output_tokens=2, cost=cost, **fields)


@pytest.mark.parametrize(
    ("records", "shown", "absent"),
    [
        ([call(0.0), call(None)], "24 tok", "$"),
        ([call(0.5), call(None)], "≥$0.50", "running"),
        ([call(0.5), step(kind="model")], "≥12 tok", "running"),
        ([step("shop", 0, kind="run", outcome="cancelled"), step()], "cancelled", " ok"),
        ([call(0.5), call(0.5, start=2, outcome="truncated")], "cut off", " ok"),
        ([step("shop", 0, kind="run", source="cli", replay_of="a1")], "↻ Fork: shop", "Replay"),
        ([step(start=0, kind="run").with_label("a.py", "replay")], "↻ Replay: a.py", "Fork"),
        ([step(outcome="failed"), step(outcome="failed", source="breakpoint")], "✗ 1 ", "2 steps"),
    ],
)
async def test_a_row_tells_how_a_trace_ended_and_what_its_sums_lack(home, records, shown, absent):
    async with log_of(home, records) as log:
        [summary] = await recent_traces(log)
        assert summary == (await load_trace(log, TRACE)).summary
    row = plain_text(summary_line(summary, 120))
    assert shown in row
    assert absent not in row


async def test_warnings_are_counted_as_a_trace_grows(core):
    for count in (1, 2):
        await record_http(core, response_headers=[("X-Warning", "no sku")], trace_id=TRACE)
        await logged(core, count)
        assert [one.warnings for one in await recent_traces(core.log)] == [count]


async def test_last_knows_a_trace_in_flight_and_a_record_in_none(home):
    begun = step(start=9, outcome=None)._replace(trace_id="cd" * 16)
    async with log_of(home, [step(), made_up("replay", started_us=NOON + 5)]) as log:
        assert (await loose_last_record(log)).summary == "replay"
        assert await find_trace(log, "last") == TRACE
        assert await loose_last_record(log, [begun]) is None
        assert await find_trace(log, "last", [begun]) == begun.trace_id


async def test_a_proxied_mcp_call_goes_under_the_tool_call_with_its_arguments(home):
    tools = [
        step(tool="shop__stock", inferred="record", duration_us=9).with_label(
            f"shop__stock(sku={n})"
        )
        for n in (1, 2)
    ]
    calls = [
        step(start=start, kind="mcp", tool="stock").with_label(f"stock(sku={n})", "tool-call")
        for n, start in ((2, 3), (1, 4), (1, 99))
    ]
    async with log_of(home, tools + calls) as log:
        parents = {s.record.id: s.record.parent_id for s in (await load_trace(log, TRACE)).steps}
    assert [parents[one.id] for one in calls] == [tools[1].id, tools[0].id, None]


def at(monkeypatch, moment):
    for module in ("write.writer", "read.recency"):
        monkeypatch.setattr(f"mellow.store.{module}.now", lambda: moment)


async def record_at(home, monkeypatch, moment, *names, ahead=0):
    """A trace of one step for each name, from a sender whose clock is so far ahead."""
    at(monkeypatch, moment)
    start = moment - SECOND + ahead
    await append(home, [made_up(name, trace_id=name, started_us=start) for name in names])


async def assert_latest(home, names):
    async with log_of(home, []) as log:
        assert (await log.find("last")).summary == names[0]
        assert await find_trace(log, "last") == names[0]
        assert [one.trace_id for one in await recent_traces(log, limit=len(names))] == names


@pytest.mark.parametrize("asked_after", [MINUTE, DAY])
async def test_spans_from_a_fast_clock_hide_no_later_run(home, monkeypatch, asked_after):
    await record_at(home, monkeypatch, NOON, "before")
    await record_at(home, monkeypatch, NOON + MINUTE, "fast", ahead=HOUR)
    await assert_latest(home, ["fast", "before"])
    many = [f"fast{number}" for number in range(100)]
    await record_at(home, monkeypatch, NOON + 2 * MINUTE, *many, ahead=HOUR)
    await record_at(home, monkeypatch, NOON + 3 * MINUTE, "later")
    await record_at(home, monkeypatch, NOON + 4 * MINUTE, "latest")

    at(monkeypatch, NOON + 4 * MINUTE + asked_after)
    await assert_latest(home, ["latest", "later"])


async def test_runs_from_before_the_clock_was_set_back_hide_no_later_run(home, monkeypatch):
    await record_at(home, monkeypatch, NOON, "before")
    await record_at(home, monkeypatch, NOON + DAY, "fast")
    at(monkeypatch, NOON + MINUTE)
    await assert_latest(home, ["fast", "before"])

    await record_at(home, monkeypatch, NOON + 2 * MINUTE, "later")
    await assert_latest(home, ["later", "fast", "before"])


async def test_an_import_of_old_records_is_not_the_last(home, monkeypatch):
    await record_at(home, monkeypatch, NOON, "run")
    await record_at(home, monkeypatch, NOON + MINUTE, "old", ahead=-DAY)

    await assert_latest(home, ["run", "old"])


async def test_a_fast_clock_hides_neither_a_replay_nor_a_run_in_flight(home, monkeypatch):
    await record_at(home, monkeypatch, NOON, "fast", ahead=HOUR)
    at(monkeypatch, NOON + MINUTE)
    begun = step(start=2 * SECOND, outcome=None)
    async with log_of(home, [made_up("replay", started_us=NOON + SECOND)]) as log:
        assert (await loose_last_record(log)).summary == "replay"
        assert await find_trace(log, "last", [begun]) == TRACE
