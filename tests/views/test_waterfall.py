import pytest
from rich.cells import cell_len

from mellow.analysis.traces.tree import load_trace
from mellow.base.text import plain_text
from mellow.views.waterfall import step_lines, summary_line, trace_heading
from tests.support.logs import NOON, log_of, made_up

TRACE = "ab" * 16


def step(name, summary, parent, start, end, **fields):
    times = {"started_us": NOON + start * 10**6, "duration_us": (end - start) * 10**6}
    return made_up(summary, id=name, parent_id=parent, trace_id=TRACE, **times | fields)


@pytest.fixture
async def trace(home):
    records = [
        step("r", "agent.py", None, 0, 10, kind="run"),
        step("m", "smol → f()", "r", 0, 4, kind="model", input_tokens=100, output_tokens=5),
        step("t", "f()", "m", 4, 6, inferred="record", outcome="failed", error="no such sku"),
        step("n", "語\x1b[2J" * 40, "r", 6, 10, kind="model", input_tokens=900, cost=0.02),
    ]
    async with log_of(home, records) as log:
        return await load_trace(log, TRACE)


def drawn(trace, width, **options):
    steps = [line for one in trace.steps for line in step_lines(trace, one, width, **options)]
    return list(map(plain_text, [*trace_heading(trace, width), *steps]))


def test_it_shows_time_tokens_failures_inference_and_the_contexts_growth(trace):
    *heading, run, model, tool, _ = drawn(trace, 80)
    assert all(s in " ".join(heading) for s in ("✗ 1 failed", "100 → 900", "$0.02", "≈ inferred"))
    assert (run.split()[3], model.split()[-1]) == ("━" * 11, "100→5")
    assert tool.split()[1:8] == ["└──", "≈", "f():", "no", "such", "sku", "✗"]
    assert "····━━" in tool


async def test_a_total_says_how_many_calls_it_leaves_out(home):
    calls = [{"input_tokens": 7}, {}, {"outcome": "failed"}]
    records = [step(f"m{n}", "m", None, n, n, kind="model", **c) for n, c in enumerate(calls)]
    async with log_of(home, records) as log:
        trace = await load_trace(log, TRACE)
    assert "7 tok · 1 call uncounted" in drawn(trace, 80)[1]
    assert trace.as_json()["uncounted_calls"] == 1


def test_a_fold_counts_what_it_hides(trace):
    assert "▸ agent.py +3 ✗1" in drawn(trace, 80, is_folded=True)[-4]


@pytest.mark.parametrize("width", [1, 20, 40, 60, 80, 100, 120, 200])
def test_no_line_is_too_wide_or_holds_a_control_character(trace, width):
    lines = [*drawn(trace, width), plain_text(summary_line(trace.summary, width))]
    assert max(map(cell_len, lines)) <= width
    assert "\x1b" not in "".join(lines)
