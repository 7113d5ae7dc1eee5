"""Tool calls of a program that Mellow sees only from outside."""

import json

import pytest
from hypothesis import example, given

from mellow.analysis.findings.equivalence import change_by_tool, change_in_passing
from tests.analysis.findings.program import TOOLS, findings_in
from tests.support import spans
from tests.support.chats import CHATS, Anthropic, use
from tests.support.json_values import json_values

STOCK = {"sku": "ab-100", "units": 42, "bins": [{"row": "Süd", "full": True, "note": None}]}


async def test_each_dialect_is_followed_through_a_lost_result_and_a_loop(program):
    for dialect in CHATS:
        for is_lost in (False, True):
            chat = program.begin(dialect())
            program.says("", first := use(sku="ab-100"), second := use("get_price", sku="zz-700"))
            program.http("http://127.0.0.1:8/price?sku=zz-700", {"price": 7})
            chat.result(first, "42")
            if not is_lost:
                chat.result(second, '{"price": 7}')
            program.says("42")
            program.ends()
            assert await program.rules() == ["result-missing"] * is_lost, dialect
        program.begin(dialect())
        for _ in range(3):
            program.uses("Nothing found")
        program.says("I give up")
        assert await program.rules() == ["loop"], dialect


async def test_a_response_that_a_tool_spoils(program):
    for result, how in [
        (STOCK | {"units": 0}, "units was 42 and became 0"),
        (json.dumps(STOCK)[:25] + "... [truncated]", "cut off after 25"),
        ("<Response [200]>", "None of its data"),
        ("", "None of its data"),
    ]:
        program.begin()
        program.uses(result, fetched=STOCK)
        receiver = program.says("None")
        [finding] = await program.findings()
        assert (finding.rule, finding.records[0].id) == ("result-changed", receiver)
        assert how in finding.explanation


@pytest.mark.parametrize(
    "result",
    [str(STOCK), "42", "42 in stock", '{"units": "42"}', '{"units": 42.0}', '{"sku": "AB-100"}',
     '{"status": "ok", "units": 21}', '{"bins": []}'],
)  # fmt: skip
def test_a_tool_may_pick_from_a_response_and_reword_it(result):
    assert change_by_tool(json.dumps(STOCK), result) is None


@given(json_values)
@example(["\n", "👍"])
def test_another_notation_is_no_change(value):
    returned = json.dumps(value)
    for told in (json.dumps(value, indent=2, sort_keys=True), json.dumps({"result": returned})):
        assert change_in_passing(returned, told) is None
        assert change_by_tool(returned, told) is None


async def test_a_tool_span_is_compared_with_what_the_next_span_was_sent(program):
    call = {"type": "tool_call", "id": "c1", "name": "get_stock", "arguments": {"sku": "ab-100"}}
    asked = [{"role": "user", "parts": [{"type": "text", "content": "How many?"}]}]
    answer, returned = {"role": "assistant", "parts": [call]}, json.dumps(STOCK)

    def chat(sent, *said):
        messages = {"gen_ai.input.messages": sent, "gen_ai.output.messages": said}
        return {"gen_ai.operation.name": "chat"} | {k: json.dumps(v) for k, v in messages.items()}

    for n, (output, told, rules) in enumerate(
        [
            (returned, str(STOCK), []),
            (json.dumps({"type": "tool", "content": "42 units"}), "42 units", []),
            ("-42 units", "42 units", ["result-changed"]),
            (returned, None, ["result-missing"]),
        ],
        1,
    ):
        result = {"type": "tool_call_response", "id": "c1", "response": told}
        ran = {"gen_ai.tool.name": "get_stock", "gen_ai.tool.call.result": output}
        going_on = {"role": "tool", "parts": [result]} if told else asked[0]
        steps = chat(asked, answer), ran, chat([*asked, answer, going_on])
        for at, attributes in enumerate(steps):
            fields = {"traceId": f"{n:032}", "startTimeUnixNano": str(spans.START + at * 1000)}
            await program.writer.append([spans.entry_of(spans.span(attributes, **fields))])
        assert [one.rule for one in await findings_in(program.log, f"{n:032}")] == rules


async def test_a_call_is_owed_a_result_only_once_the_program_has_ended(program):
    asker = program.says("", use(sku="ab-100"))
    assert await program.rules() == []
    assert "asked for get_stock, and no result has come back" in await program.notes()
    program.ends()
    [finding] = await program.findings()
    assert (finding.rule, finding.records[0].id) == ("tool-never-ran", asker)


async def test_a_lost_result_ranks_above_the_refusal_that_it_causes(program):
    program.says("", use(sku="ab-100"))
    program.chat.ask("Well?")
    program.says(status=400, response={"error": "Each tool call needs a tool message"})
    assert await program.rules() == ["tool-never-ran", "failed"]


async def test_calls_that_need_no_result_in_words(program):
    program.chat.options["tool_choice"] = "required"
    program.says("", use("Stock", units=42))
    program.ends()
    assert await program.rules() == []
    chat = program.begin(Anthropic())
    program.says("", call := use("screenshot"))
    chat.result(call, [{"type": "image", "source": {"data": "AAAA"}}])
    program.says("A cat")
    assert await program.rules() == []
    chat = program.begin()
    program.says("", use(sku="ab-100"))
    program.http(response={"units": 42})
    chat.ask('Observation: {"units": 42}')
    program.says("42")
    assert await program.rules() == []


async def test_calls_that_could_not_work(program):
    for name, arguments, rule, evidence in [
        ("get_stocks", {"sku": "a"}, "unknown-tool", "The nearest is get_stock."),
        ("get_stock", {"id_": "a"}, "bad-arguments", "They lack sku."),
        ("get_stock", {"sku": "a"}, "failed", "KeyError"),
    ]:
        program.begin().options["tools"] = TOOLS
        program.uses("KeyError: 'x'", name, **arguments)
        program.says("Sorry")
        [finding] = await program.findings()
        assert (finding.rule, evidence in finding.explanation) == (rule, True)


async def test_a_failed_request_ranks_above_the_loop_that_it_causes(program):
    for _ in range(4):
        program.says("", call := use(sku="ab-100"))
        program.http(status=500, response=b"database is down")
        program.chat.result(call, "No data")
    program.says("No idea")
    failure, loop = await program.findings()
    assert (failure.rule, loop.rule, len(failure.records)) == ("failed", "loop", 4)
    assert "passed this on as a success" in failure.explanation


async def test_a_tools_warning_ranks_above_a_failure_that_the_program_outlived(program):
    program.http("http://127.0.0.1:7/telemetry", status=503)
    program.says("", call := use(sku="ab-100"))
    program.http(response_headers=[("X-Warning", "unknown sku")])
    program.chat.result(call, "0")
    program.says("None")
    program.ends()
    assert await program.rules() == ["hidden-warning", "failed"]


async def test_a_cycle_of_several_calls_is_one_loop(program):
    for _ in range(7):
        program.uses("See the index", "read")
        program.uses("See the page", "search")
    program.says("No idea")
    [loop] = await program.findings()
    assert "read, search 7 times" in loop.title


async def test_repeating_a_call_for_a_reason_is_no_loop(program):
    for moves in [
        [("job", {}, '{"state": "pending"}')] * 5,
        [("job", {}, "12")] * 4 + [("job", {}, "13")],
        [("list", {"page": page}, "a, b") for page in range(5)],
        [("press", {"key": "down"}, "ok")] * 5,
        [move for n in range(4) for move in (("edit", {"n": n}, "saved"), ("test", {}, "passed"))],
    ]:
        program.begin()
        for name, arguments, result in moves:
            program.uses(result, name, **arguments)
        program.says("Done")
        assert await program.rules() == [], moves
    chat = program.begin()
    for _ in range(4):
        program.uses("42 units")
        program.says("42")
        chat.ask("And now?")
    assert await program.rules() == []
