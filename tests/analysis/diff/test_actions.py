import json

import pytest

from mellow.analysis.diff import compare_traces
from mellow.analysis.traces import find_trace
from mellow.base.text import plain_text
from mellow.views.trace_diff import trace_diff_lines
from tests.support.command import mellow


def transcript(greeting, rounds, answer):
    messages = [{"role": "user", "content": "Refund 7"}]
    for number, names in enumerate(rounds):
        calls = []
        for call in names.split():
            name, order = call.split(":")
            function = {"name": name, "arguments": json.dumps({"order": order})}
            calls.append({"id": f"{number}{call}", "type": "function", "function": function})
        messages.append({"role": "assistant", "content": greeting, "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": c["id"], "content": "ok"} for c in calls]
    return {"messages": [*messages, {"role": "assistant", "content": answer}]}


@pytest.fixture
def compared(core, tmp_path):
    async def compare(rounds, answer="Done."):
        traces = []
        for one in [("Hi!", ["get:7 user:1", "refund:7"], "Done."), ("Hello.", rounds, answer)]:
            (tmp_path / "run.json").write_text(json.dumps(transcript(*one)))
            await mellow("import", str(tmp_path / "run.json"))
            traces.append(await find_trace(core.log, "last"))
        return await compare_traces(core.log, *traces)

    return compare


@pytest.mark.parametrize(
    ("rounds", "answer", "expected"),
    [
        (
            ["user:1 get:7", "refund:8"],
            "No.",
            ("arguments", 'refund(order="7")', 'refund(order="8")'),
        ),
        (["get:7 user:1", "cancel:7"], "Done.", ("tool", 'refund(order="7")', 'cancel(order="7")')),
        (["get:7", "refund:7"], "Done.", ("removed", 'user(order="1")', None)),
        (["get:7 user:1", "ask:7", "refund:7"], "Done.", ("added", None, 'ask(order="7")')),
        (["get:7 user:1", "refund:7"], "No.", ("answer", "Done.", "No.")),
        (["user:1 get:7", "refund:7"], "Done.", None),
    ],
)
async def test_talk_and_the_order_of_parallel_calls_are_passed_over(
    compared, rounds, answer, expected
):
    action = (await compared(rounds, answer)).first_action
    assert (action and (action.kind, action.before_text, action.after_text)) == expected


async def test_the_diff_leads_with_the_action_and_marks_the_call_that_asked_for_it(compared):
    comparison = await compared(["get:7 user:1", "refund:8"])
    lines = [plain_text(line) for line in trace_diff_lines(comparison, 80)]

    assert lines[0] == "First action that differs: a tool gets other arguments"
    assert [line.split()[:2] for line in lines[1:3]] == [
        ["-", 'refund(order="7")'],
        ["+", 'refund(order="8")'],
    ]
    marker = next(number for number, line in enumerate(lines) if "first difference" in line)
    assert "refund" in lines[marker + 1]
    assert comparison.as_json()["first_action"]["after"]["text"] == 'refund(order="8")'


async def test_changed_arguments_are_listed_once(compared):
    lines = trace_diff_lines(await compared(["get:7 user:1", "refund:8"]), 80, unfolded=True)
    assert sum('"7" → "8"' in plain_text(line) for line in lines) == 1
