import random

import pytest

from mellow.analysis.scores.board import Scorer
from mellow.capture.linking import tool_steps
from mellow.dialects.conversation import ToolCall, ToolResult
from mellow.store.filters.tree import EVERYTHING
from mellow.store.read.scoring import REACH
from tests.support.logs import append, made_up

MS, TRACE = 1000, "ab" * 16


def calls(count=1, tool="stock", **fields):
    return [made_up(tool=tool, **fields) for _ in range(count)]


def failing(*errors):
    return [made_up(tool="stock", outcome="failed", error=error) for error in errors]


async def test_denied_and_cancelled_calls_neither_succeed_nor_fail(home, scores):
    endings = ("ok", "ok", "ok", "failed", "interrupted", "denied", "cancelled")
    records = [made_up(tool="stock", outcome=ending) for ending in endings]
    await append(home, records + calls(tool="mail", outcome="denied"))
    stock, mail = (await scores()).values()
    assert (stock["calls"], stock["failures"], stock["success_rate"]) == (7, 2, 0.6)
    assert (mail["success_rate"], mail["parameter_quality"], mail["histogram"]) == (None, None, [])
    assert (mail["selection_accuracy"], set(mail["latency_ms"].values())) == (None, {None})


async def test_latency_leaves_out_the_wait_for_approval_and_calls_that_never_ran(home, scores):
    timed = [made_up(tool="stock", duration_us=ms * MS) for ms in (4, 5, 12, 9030)]
    approval = made_up(kind="approval", parent_id=timed[-1].id, duration_us=9000 * MS)
    refused = calls(outcome="failed", error="The argument sku is missing.", duration_us=1)
    await append(home, [approval, *timed, *refused])
    stock = (await scores())["stock"]
    assert stock["latency_ms"] == {"mean": 12.75, "min": 4, "p50": 5, "p95": 30, "max": 30}
    buckets = [tuple(bucket.values()) for bucket in stock["histogram"]]
    assert buckets == [(2, 5, 1), (5, 10, 1), (10, 20, 1), (20, 50, 1)]


async def test_an_inferred_call_fails_if_its_result_reads_as_an_error(home, scores):
    failures = [
        "Error: no",
        '{"error": "gone"}',
        '{"error":{"code":1,"message":"x"}}',
        "KeyError: 'a'",
    ]
    successes = ['{"error": null}', '{"error":""}', '{"error":{}}', "Errors found: 0", "No error"]
    texts = failures + successes
    asked = [ToolCall(f"c{n}", f"t{n}", "{}") for n in range(len(texts))]
    results = [ToolResult(call.id, text) for call, text in zip(asked, texts, strict=True)]
    await append(home, [step.record for step in tool_steps(made_up(), asked, results, 0)])
    assert [one["success_rate"] for one in (await scores()).values()] == [0] * 4 + [1] * 5


async def test_a_call_seen_twice_counts_once_whichever_record_comes_first(core, home, scores):
    scorer, seen = Scorer(core.log, EVERYTHING), {"trace_id": TRACE}
    await append(home, calls(inferred="record", duration_us=9 * MS, **seen))
    assert (await scores(scorer=scorer))["stock"]["inferred"] == 1
    for better, ms in ({"kind": "mcp", "source": "mcp-proxy"}, 5), ({"source": "otlp"}, 7):
        await append(home, calls(duration_us=ms * MS, **seen, **better))
        stock = (await scores(scorer=scorer))["stock"]
        assert (stock["calls"], stock["inferred"], stock["latency_ms"]["max"]) == (1, 0, ms)
    assert (await scores("source:run"))["stock"]["inferred"] == 1


async def test_what_a_recording_answered_or_a_retry_reused_is_no_new_call(home, scores):
    played = made_up(kind="model", model="smol", method="POST", replay_of="a1")
    inferred = calls(inferred="record", parent_id=played.id)
    await append(home, [played, *inferred, made_up(tool="mail").with_label("mail()", "repeat")])
    assert await scores() == {}


async def test_counting_as_the_log_grows_gives_what_one_count_gives(core, home, scores):
    draw, scorer = random.Random(1), Scorer(core.log, EVERYTHING)

    def record(n):
        kind = draw.choice(("tool", "model"))
        known = {"kind": kind, kind: draw.choice("ab") + kind, "started_us": n**3}
        outcome = draw.choice(("ok", "ok", "failed"))
        return made_up(**known, outcome=outcome, duration_us=draw.randrange(10**6))

    for start in (0, REACH * 3 // 2):
        await append(home, [record(start + n) for n in range(REACH * 3 // 2)])
        grown = await scores(scorer=scorer)
    assert grown == await scores()
    assert sum(one["calls"] for one in grown.values()) == 3 * REACH
    await core.clear()
    assert await scores(scorer=scorer) == {}


@pytest.mark.parametrize(
    ("records", "advice"),
    [
        (failing("HTTP 429", "HTTP 429"), "2 like “HTTP 429”. Call it less often"),
        (failing("Odd"), "such as “Odd”. See `mellow why 1`."),
        (failing("No order 7", "HTTP 500", "HTTP 502", "No order 12"), "2 like “No order 12”"),
        (calls(3) + calls(outcome="denied"), "1 of 4 calls were denied"),
        (calls(duration_us=6000 * MS), "Half its calls take 6.0 s or more"),
        (calls(18, duration_us=MS) + calls(2, duration_us=2000 * MS), "`duration>=2000ms`"),
    ],
)
async def test_a_recommendation_gives_its_figures(home, scores, records, advice):
    await append(home, records)
    [given] = (await scores())["stock"]["recommendations"]
    assert advice in given


async def test_a_healthy_tool_gets_no_recommendation(home, scores):
    await append(home, calls(50, duration_us=20 * MS) + failing("Odd"))
    assert (await scores())["stock"]["recommendations"] == []


@pytest.mark.parametrize(("requests", "rate"), [(["failed"], 0), (["failed", "ok"], 1)])
async def test_an_inferred_call_fails_with_its_last_request(home, scores, requests, rate):
    tool = made_up("stock → nothing", tool="stock", inferred="record")
    beneath = {"kind": "http", "method": "GET", "parent_id": tool.id, "inferred": "parent"}
    tries = [
        made_up(outcome=one, error="HTTP 500" if one == "failed" else None, started_us=n, **beneath)
        for n, one in enumerate(requests)
    ]
    await append(home, [*tries, tool])
    assert (await scores())["stock"]["success_rate"] == rate
