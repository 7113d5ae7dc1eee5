"""The lines here have the shapes that Codex writes. Their words are scripted."""

import json
from datetime import UTC, datetime
from itertools import count

import pytest

from mellow.dialects.reading import conversation_of
from tests.support.outlines import model_calls, outline

SECONDS = count(1_780_000_000)


class Rollout(list):
    def __init__(self, session, counts_first=False, **meta):
        self.total = 0
        self.counts_first = counts_first
        self.line("session_meta", id=session, base_instructions={"text": "Rules"}, **meta)
        self.line("turn_context", model="gpt-5")

    def line(self, kind, **payload):
        moment = datetime.fromtimestamp(next(SECONDS), UTC).isoformat()
        self.append({"timestamp": moment, "type": kind, "payload": payload})
        return self

    def says(self, role, text):
        content = [{"type": "input_text" if role == "user" else "output_text", "text": text}]
        return self.line("response_item", type="message", role=role, content=content)

    def counts(self):
        usage = {"input_tokens": 100, "cached_input_tokens": 40, "output_tokens": 5}
        info = {"last_token_usage": usage, "total_token_usage": {"total_tokens": self.total}}
        return self.line("event_msg", type="token_count", info=info)

    def answer(self, text="", **results):
        """`results` has the name and the output of each call, by the call's id."""
        self.total += 105
        if self.counts_first:
            self.counts()
        if text:
            self.says("assistant", text)
        for call_id, (name, output) in results.items():
            call = {"call_id": call_id, "name": name, "arguments": "{}"}
            self.line("response_item", type="function_call", **call)
            self.line("response_item", type="function_call_output", call_id=call_id, output=output)
        return self.counts()


def child_of(parent, session, **fields):
    spawn = {"parent_thread_id": parent, "agent_role": "explorer"}
    return Rollout(session, source={"subagent": {"thread_spawn": spawn}}, **fields)


@pytest.mark.parametrize("counts_first", [False, True])
async def test_each_answer_has_its_tokens_once_and_a_sub_agent_nests(
    imported, write_lines, counts_first
):
    main = Rollout("main", counts_first).says(
        "user", "<environment_context>x</environment_context>"
    )
    main.says("user", "Fix it").answer("Looking", c1=("shell", "a.py"), c2=("shell", "b.py"))
    main.answer(c3=("spawn_agent", json.dumps({"agent_id": "child"})))
    child = child_of("main", "child").says("user", "Read a.py").answer("It is fine")
    path = write_lines("2026/05/28/rollout-1-main.jsonl", main.answer("Done"))
    write_lines("2026/05/29/rollout-2-child.jsonl", child)
    write_lines("2026/05/29/rollout-3-other.jsonl", Rollout("other").answer("Hello"))
    [trace], notes = await imported(path)
    assert outline(trace) == "model >shell >shell model >spawn_agent >>model@explorer model"
    assert (trace.summary.tokens, trace.summary.title, notes) == (420, "Codex: Fix it", [])
    assert trace.summary.cost > 0


async def test_a_fork_and_a_second_import_repeat_nothing(imported, write_lines):
    first = Rollout("first").says("user", "Hi").answer(c1=("shell", "ok"))
    await imported(write_lines("rollout-1.jsonl", first))
    write_lines("rollout-1.jsonl", first.answer("Hello"))
    fork = Rollout("fork", forked_from_id="first").says("user", "Hi").answer(c1=("shell", "ok"))
    fork.answer("Hello").says("user", "Again").answer("Hello")
    traces, _ = await imported(write_lines("rollout-2.jsonl", fork).parent)
    assert list(map(outline, traces)) == ["model >shell model", "model"]


async def test_a_rollback_and_a_compaction_change_the_history(core, imported, write_lines):
    log = Rollout("main").says("user", "One").answer("A").says("user", "Two").answer("B")
    log.line("event_msg", type="thread_rolled_back", num_turns=1).says("user", "Three").answer("C")
    log.line("compacted", message="Summary").says("user", "Four").answer("D")
    [trace], _ = await imported(write_lines("rollout.jsonl", log))
    entries = [await core.log.entry(call) for call in model_calls(trace)]
    histories = [[message.text for message in conversation_of(one).messages] for one in entries]
    assert histories[2:] == [["Rules", "One", "A", "Three"], ["Rules", "Summary", "Four"]]
    assert entries[0].content.request.gap == "Codex's log does not hold the tools"
