"""How an agent's run ended, what it got over, and where it went in circles."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.analysis.findings import wording
from mellow.analysis.findings.effects import effect_of
from mellow.analysis.findings.results import substance_of
from mellow.dialects.conversation import ToolCall
from tests.analysis.findings.program import findings_in
from tests.support import spans
from tests.support.chats import Chat, use
from tests.support.transcripts import FIND, REFUND, User, transcript

NOT_FOUND = ("find_order", {"id": 70}, "Error: there is no order 70")
REFUSED = ("refund", REFUND[1], "Error: the card has expired")
EMPTY = ("find_order", {"id": 70}, "[]")


def shell(command, result="a.py"):
    return "Bash", {"command": command}, result


def rules(diagnosis):
    return [finding.rule for finding in diagnosis.findings]


async def test_an_ending_that_leaves_the_task_open(explained):
    for steps, rule in [
        (["I'm sorry, I don't have access to orders."], "no-tool-used"),
        (["Could you please provide the amount?"], "no-tool-used"),
        ([FIND, "I cannot refund lost orders."], "gave-up"),
        ([FIND, "It was lost. Which card should get the money?"], "asked-back"),
        ([FIND, "It was lost. Let me send the refund now."], "stopped-short"),
        ([FIND, REFUND[:2]], "out-of-steps"),
        ([FIND, REFUND], "out-of-steps"),
        ([EMPTY, REFUND, "Done."], "nothing-found"),
        ([FIND, REFUSED, FIND, "Done."], "failed"),
    ]:
        assert rules(await explained(transcript(*steps))) == [rule], steps


async def test_giving_up_leads_to_the_lookup_that_came_back_empty(explained):
    [finding] = (await explained(transcript(EMPTY, "I couldn't find that order."))).findings
    assert (finding.rule, finding.records[0].tool) == ("gave-up", "find_order")
    assert finding.records[0].kind == "tool"


async def test_endings_that_are_fine(explained):
    for steps in [
        ["Hello! What would you like to work on?"],
        [FIND, REFUND, "Done. Is there anything else? Let me know if you need more."],
        [FIND, REFUND, "Done. If you would like a receipt, please provide your address."],
        [FIND, "I couldn't find any problems with it."],
        [FIND, 'The customer wrote: "I cannot find my parcel. Please send me another."'],
        ["Please provide the order.", User("It is 7."), FIND, REFUND, "Done."],
        [FIND, "Shall I proceed?", User("No."), "Please tell me what to do instead."],
        [REFUND[:2]],  # One call and no result, as a test of function calling has.
    ]:
        assert rules(await explained(transcript(*steps))) == [], steps
    assert rules(await explained(transcript("I cannot do that.", tools=()))) == []


async def test_a_tool_that_keeps_failing_is_a_finding_though_the_user_goes_on(explained):
    def tries(count):
        for order in range(count):
            yield ("get_order", {"id": order}, "Error: extra inputs are not permitted")
            yield from (f"Order {order} is on its way.", User(f"And order {order + 1}?"))

    assert rules(await explained(transcript(*tries(2), "Bye."))) == []
    assert "failed" in rules(await explained(transcript(*tries(3), "Bye.")))


async def test_what_did_no_harm_is_a_note(explained):
    failing = shell("pytest -q", "Exit code 1\n1 failed in 0.2s")
    for steps, note in [
        ([NOT_FOUND, FIND, "Done."], "A later try worked"),
        ([NOT_FOUND, REFUND, "Done."], "went on in another way"),
        ([REFUSED, "The card has expired.", User("Never mind."), "Bye."], "conversation went on"),
        ([failing, shell("pytest", "1 passed in 0.2s"), "Done."], "A later check passed"),
        ([failing, shell("sed -i s/-/+/ a.py"), "Fixed. I couldn't test it."], "did not check"),
        ([failing, "One test fails, which is unrelated."], "not the cause"),
        ([FIND, FIND, FIND, REFUND, "Done."], "got out of it"),
        ([FIND, ("transfer_to_billing", {}, "Transferred")], "hands over"),
        ([FIND, ("submit", {"answer": "25"})], "hands over"),
        ([shell("ls"), shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")[:2]], "hands over"),
    ]:
        diagnosis = await explained(transcript(*steps))
        assert (rules(diagnosis), note in " ".join(diagnosis.notes)) == ([], True), steps
    assert rules(await explained(transcript(failing, shell("ls"), "All pass."))) == ["failed"]


async def test_no_rule_sees_the_verdict(explained):
    for passed in (True, False, None):
        run = transcript(FIND, "I cannot do that.", passed=passed, case=str(passed))
        assert rules(await explained(run)) == ["gave-up"]


async def test_a_loop_is_found_though_each_result_is_stamped(explained):
    for stamped in [
        lambda n: f"Chunk ID: {n}a\nWall time: 0.{n} seconds\nOutput:\nx",
        lambda n: f"x\n<system-reminder>{900 - n} tokens left</system-reminder>",
        lambda n: json.dumps({"hits": 0, "request_id": f"r-{n}", "at": f"2026-01-01T10:00:0{n}Z"}),
        lambda n: f"Exit code 1\n1 failed in 0.{n}1s",
    ]:
        calls = [
            ("Bash", {"command": "cat a.py", "description": f"Look {n}"}, stamped(n))
            for n in range(6)
        ]
        # It ends on a call, as at a step limit, and the loop accounts for that.
        [loop] = (await explained(transcript(*calls))).findings
        assert (loop.rule, "6 times" in loop.title) == ("loop", True)
        assert "used up the run's steps" in loop.explanation
    clock = [("now", {}, f"2026-01-01T10:00:0{n}Z") for n in range(6)]
    assert rules(await explained(transcript(*clock, "Done."))) == []


async def test_a_loop_with_other_lookups_between_its_rounds(explained):
    for between, expected in [("search_notes", ["loop"]), ("update_order", [])]:
        calls = [call for n in range(5) for call in (FIND, (between, {"n": n}, f"Item {n}"))]
        assert rules(await explained(transcript(*calls, "Done."))) == expected


async def test_a_loop_in_plain_messages(explained):
    rounds = ["open the drawer", User("Nothing happens.")] * 5
    assert rules(await explained(transcript(*rounds, "open the drawer", tools=()))) == ["loop"]


async def test_agents_side_by_side_neither_make_a_loop_nor_hide_one(program):
    for repeats, expected in [(1, []), (4, ["loop"])]:
        program.begin()
        chats = [Chat(f"Task {number}") for number in range(3)]
        for turn in range(repeats):
            for number, program.chat in enumerate(chats):
                is_stuck = number == 0 or repeats == 1
                program.uses("4 units", sku="ab-100" if is_stuck else f"{number}-{turn}")
        for program.chat in chats:
            program.says("Four")
        assert await program.rules() == expected


async def test_the_results_of_agents_side_by_side_are_not_mixed_up(program):
    def chat(sent, said):
        messages = {"gen_ai.input.messages": sent, "gen_ai.output.messages": [said]}
        return {"gen_ai.operation.name": "chat"} | {k: json.dumps(v) for k, v in messages.items()}

    def steps(sku, arguments):
        asked = {"role": "user", "parts": [{"type": "text", "content": f"How many {sku}?"}]}
        call = {"type": "tool_call", "id": sku, "name": "get_stock", "arguments": {"sku": sku}}
        answer = {"role": "assistant", "parts": [call]}
        result = {"type": "tool_call_response", "id": sku, "response": f"{sku} is in stock"}
        ran = {"gen_ai.tool.name": "get_stock", "gen_ai.tool.call.result": result["response"]}
        if arguments:
            ran["gen_ai.tool.call.arguments"] = arguments.format(sku)
        done = {"role": "assistant", "parts": [{"type": "text", "content": "Some"}]}
        told = {"role": "tool", "parts": [result]}
        return chat([asked], answer), ran, chat([asked, answer, told], done)

    for number, arguments in enumerate(["{{'sku': '{}'}}", ""], 1):
        pairs = zip(steps("AB-100", arguments), steps("ZZ-700", arguments), strict=True)
        for at, attributes in enumerate(one for pair in pairs for one in pair):
            fields = {"traceId": f"{number:032}", "startTimeUnixNano": str(spans.START + at * 1000)}
            await program.writer.append([spans.entry_of(spans.span(attributes, **fields))])
        assert await findings_in(program.log, f"{number:032}") == []


async def test_a_request_of_one_of_two_open_calls_is_not_held_against_the_other(program):
    program.says("", first := use(sku="ab-100"), second := use(sku="zz-700"))
    program.http("http://127.0.0.1:8/items/2", {"sku": "zz-700", "units": 7})
    program.chat.result(first, '{"sku": "ab-100", "units": 42}')
    program.chat.result(second, '{"sku": "zz-700", "units": 7}')
    program.says("42 and 7")
    assert await program.rules() == []


async def test_a_list_of_models_that_the_program_did_without_is_no_finding(program):
    program.http("http://127.0.0.1:7/v1/models?client_version=1", status=404)
    program.says("Hello")
    program.ends("ok")

    assert await program.rules() == []


async def test_telemetry_that_fails_is_a_note(program):
    program.says("Hello")
    program.http("http://127.0.0.1:7/api/public/ingestion", method="POST", status=503)
    program.ends()
    assert await program.rules() == []
    assert "does not depend on it" in await program.notes()


@pytest.mark.parametrize(
    ("command", "effect"),
    [
        ("cd app && grep -n 'a > b' x.py | head -3 2>/dev/null", "read"),
        ("bash -lc 'sed -n 1,9p x.py'", "read"),
        ("git diff", "read"),
        ("sed -i s/a/b/ x.py", "write"),
        ("cat > test_x.py <<EOF\npytest\nEOF", "write"),
        ("git commit -m 'Run pytest'", "write"),
        ("cd app; python -m pytest -q > out.txt", "check"),
        ("npm run test", "check"),
        ("python migrate.py", "unknown"),
    ],
)
def test_a_command_is_judged_by_its_programs(command, effect):
    assert effect_of(ToolCall(None, "Bash", json.dumps({"command": command})), [], {}) == effect


def test_a_tool_is_judged_by_its_hint_before_its_name():
    def effect(name, **hints):
        return effect_of(ToolCall(None, name, "{}"), [], hints)

    assert effect("getPost") == effect("mcp__blog__update_view", update_view=True) == "read"
    assert effect("Edit") == effect("get_ticket", get_ticket=False) == "write"
    assert (effect("transfer_to_billing"), effect("transfer_to_account")) == ("ending", "write")
    assert effect("TodoWrite") == "bookkeeping"


@given(st.text("Iabc <>/\"'`.?!:\n-0123456789think", max_size=200))
def test_any_text_can_be_read(text):
    assert len(substance_of(text)) <= len(text)
    for read in (wording.admission_in, wording.request_in, wording.promise_in):
        assert read(f"<thinking>I cannot. Let me try. Please provide it</thinking>{text}") == read(
            text
        )
