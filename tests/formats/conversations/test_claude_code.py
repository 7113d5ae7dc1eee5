"""The lines here have the shapes that Claude Code writes. Their words are scripted."""

import json
from datetime import UTC, datetime
from itertools import count

from mellow.base.records import Content, Entry, Record
from mellow.dialects.reading import conversation_of
from tests.support.outlines import model_calls, outline

SESSION = "11111111-2222-4333-8444-555555555555"
NUMBERS = count()


class Log(list):
    def __init__(self, session=SESSION, **fields):
        self.fields = {"sessionId": session, "isSidechain": False} | fields
        self.last = None

    def line(self, kind, **fields):
        number = next(NUMBERS)
        moment = datetime.fromtimestamp(1_780_000_000 + number, UTC).isoformat()
        own = {"parentUuid": self.last, "type": kind, "uuid": f"u{number}", "timestamp": moment}
        self.append(own | self.fields | fields)
        self.last = f"u{number}"
        return self

    def user(self, content, **fields):
        return self.line("user", message={"role": "user", "content": content}, **fields)

    def result(self, call_id, text, is_error=False, **fields):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        return self.user([block | {"is_error": is_error}], **fields)

    def block(self, message_id, block, output=5, stop="end_turn", **fields):
        if isinstance(block, str):
            block = {"type": "text", "text": block}
        usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": output}
        message = {"id": message_id, "role": "assistant", "model": "claude-sonnet-4-5"}
        message |= {"content": [block], "usage": usage, "stop_reason": stop}
        return self.line("assistant", message=message, requestId=f"req_{message_id}", **fields)


def use(call_id, name="Bash", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def session_with_two_sub_agents():
    main = Log().user("Fix the test")
    main.block("m1", "Looking.", output=1, stop=None)
    main.block("m1", use("t1", "Task", prompt="Read a", subagent_type="Explore"), stop=None)
    main.result("t1", "a is fine", toolUseResult={"agentId": "aa"})
    main.block("m1", use("t2", "Task", prompt="Read b", subagent_type="Plan"), output=30)
    main.result("t2", "No such file", is_error=True)
    main.block("m2", "Done.")
    first = Log(isSidechain=True, agentId="aa").user("Read a").block("m3", use("t3"))
    first.result("t3", "text").block("m4", "a is fine")
    second = Log(isSidechain=True, agentId="bb").user("Read b").block("m5", "None there")
    return main, first, second


TREE = "model >Task >>model@Explore >>>Bash >>model@Explore >Task! >>model@Plan model"


async def test_an_answer_on_several_lines_counts_once_and_sub_agents_nest(imported, write_lines):
    main, first, second = session_with_two_sub_agents()
    path = write_lines(f"{SESSION}.jsonl", [{"type": "summary", "summary": "Fix"}, *main])
    write_lines(f"{SESSION}/subagents/agent-aa.jsonl", first)
    write_lines("agent-bb.jsonl", second)
    [trace], notes = await imported(path)
    assert (outline(trace), notes) == (TREE, [])
    assert (trace.summary.tokens, trace.summary.title) == (
        130 + 4 * 105,
        "Claude Code: Fix the test",
    )
    assert trace.summary.cost > 0 and model_calls(trace)[0].cached_tokens == 90


async def test_a_count_with_a_point_or_in_quotes_is_the_same_count(imported, write_lines):
    log = Log().user("Hi")
    for number, output in enumerate([5.0, "5", 5.5, "many"]):
        log.block(f"m{number}", "Hello", output=output).user("Again")
    [trace], _ = await imported(write_lines(f"{SESSION}.jsonl", log))
    assert [call.output_tokens for call in model_calls(trace)] == [5, 5, None, None]


async def test_old_versions_keep_sub_agents_in_the_same_file(imported, write_lines):
    main, first, second = session_with_two_sub_agents()
    lines = [*main[:3], first[0], second[0], *first[1:], *second[1:], *main[3:]]
    for line in lines:
        line.pop("agentId", None)
        line.pop("toolUseResult", None)
    [trace], _ = await imported(write_lines("session.jsonl", lines).parent)
    assert outline(trace) == TREE


async def test_a_file_that_grew_or_was_resumed_adds_only_the_new(imported, write_lines):
    log = Log().user("List").block("m1", use("t1"))
    await imported(write_lines(f"{SESSION}.jsonl", log))
    log.result("t1", "a.py").block("m2", "One file.")
    just_now = datetime.now(UTC).isoformat()
    log.user("More").block("m3", "Let", output=1, stop=None, timestamp=just_now)
    [half], _ = await imported(write_lines(f"{SESSION}.jsonl", log))
    log.block("m3", " me see", output=7, timestamp=just_now)
    write_lines(f"{SESSION}.jsonl", log)
    other = SESSION.replace("1", "9")
    copy = [line | {"sessionId": other} for line in log]
    path = write_lines(f"{other}.jsonl", [*copy, *Log(other).user("Again").block("m4", "Yes")])
    traces, _ = await imported(path.parent)
    assert outline(half) == "model >Bash model"
    outputs = [[call.output_tokens for call in model_calls(trace)] for trace in traces]
    assert sorted(outputs) == [[5], [5, 5, 7]]


async def test_a_rewind_and_a_compaction_change_the_history(core, imported, write_lines):
    log = Log().user("One").block("m1", "A")
    first_answer = log.last
    log.user("Two").block("m2", "B").user("Three", parentUuid=first_answer).block("m3", "C")
    log.line("system", subtype="compact_boundary", parentUuid=None)
    log.user("Summary", isCompactSummary=True).block("m4", "D")
    [trace], _ = await imported(write_lines("session.jsonl", log))
    entries = [await core.log.entry(call) for call in model_calls(trace)]
    histories = [[message.text for message in conversation_of(one).messages] for one in entries]
    assert histories[2:] == [["One", "A", "Three"], ["Summary"]]
    assert "does not hold the system prompt" in entries[0].content.request.gap


async def test_a_logged_system_prompt_tools_and_notes_are_in_the_request(
    core, imported, write_lines
):
    log = Log().user("Hi")
    log.line("attachment", rendered=[{"content": "<system-reminder>Today</system-reminder>"}])
    shape = {"system": [{"type": "text", "text": "Rules"}], "tools": [{"name": "Bash"}]}
    log.append({"type": "api-request-shape", "shapeHash": "h", "shape": shape})
    log.append({"type": "api-request", "shapeHash": "h", "params": {"max_tokens": 9}})
    [trace], _ = await imported(write_lines("session.jsonl", log.block("m1", "Hello")))
    entry = await core.log.entry(model_calls(trace)[0])
    sent = conversation_of(entry)
    assert (sent.messages[0].text, sent.tools[0].name) == ("Rules", "Bash")
    assert sent.parameters == {"max_tokens": 9} and "Today" in sent.messages[1].text
    assert (entry.record.question, entry.content.request.gap) == ("Hi", None)


async def test_an_api_error_is_a_failed_call_and_a_damaged_line_is_named(imported, write_lines):
    log = Log().user("Hi").block("m1", "API Error: 529 Overloaded", isApiErrorMessage=True)
    log[-1]["message"]["model"] = "<synthetic>"
    lines = [json.dumps(line) for line in log.user("Hi?").block("m2", "Hello")]
    path = write_lines("session.jsonl", [])
    path.write_text("\r\n".join([*lines[:2], lines[2][:40], '{"type": "user"}', *lines[2:]]))
    [trace], notes = await imported(path)
    assert (outline(trace), trace.summary.tokens) == ("model! model", 105)
    assert model_calls(trace)[0].error == "API Error: 529 Overloaded"
    assert [note[:14] for note in notes] == ["Skipped line 3", "Skipped line 4"]


async def test_calls_that_were_recorded_as_they_happened_are_left_out(core, imported, write_lines):
    main = Log().user("Fix the test").block("m1", use("t1"), stop="tool_use")
    main.result("t1", "text").block("m2", "Done.", output=7)
    for line, output in ((main[0], 5), (main[2], 7)):
        started_us = int(datetime.fromisoformat(line["timestamp"]).timestamp() * 10**6)
        call = Record(f"a{output:015}", started_us, "model", "run", "call", trace_id="b" * 32)
        call = call._replace(outcome="ok", method="POST", input_tokens=100, output_tokens=output)
        await core.recorder.record(Entry(call, Content()))
    traces, notes = await imported(write_lines(f"{SESSION}.jsonl", main))
    assert [trace.summary.trace_id for trace in traces] == ["b" * 32]
    assert notes == ["Left out 2 model calls already recorded in trace bbbbbbbb."]

    main.user("And the next").block("m3", "Done too.", output=9)
    traces, _ = await imported(write_lines(f"{SESSION}.jsonl", main))
    assert sorted(trace.summary.tokens for trace in traces) == [109, 212]
