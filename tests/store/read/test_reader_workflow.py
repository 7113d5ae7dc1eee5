import json

from tests.support.logs import NOON, log_of, made_up
from tests.support.traffic import record_chat, record_http
from tests.support.waiting import logged


async def walk(log, seq, backwards=False):
    record, visited = await log.find(str(seq)), []
    while record := await log.next_in_workflow(record, backwards=backwards):
        visited.append(record.seq)
    return visited


async def test_a_trace_is_walked_in_order_of_start(home):
    steps = [(1, "a"), (1, "b"), (1, "a"), (2, None), (0, "a")]
    records = [made_up(started_us=NOON + start, trace_id=trace) for start, trace in steps]
    async with log_of(home, records) as log:
        assert await walk(log, 5) == [1, 3]
        assert await walk(log, 3, backwards=True) == [1, 5]
        assert await walk(log, 4) == []


async def test_a_conversation_is_followed_past_repeats_and_other_traffic(core):
    await record_chat(core, "Hi", answer="Hello")
    await record_chat(core, "Other", answer="Hello")
    await record_chat(core, "Hi", "Hello", "Stock?", status=429, response=b"{}")
    await record_http(core)
    await record_chat(core, "Hi", "Hello", "Stock?", answer="None")
    await record_chat(core, "Other", "Hello", "Stock?", answer="None")
    await record_chat(core, "Hi", "Hello", "Stock?", "None", "Sure?")
    await logged(core, 7)
    assert await walk(core.log, 1) == [3, 5, 7]
    assert await walk(core.log, 2) == [6]
    assert await walk(core.log, 7, backwards=True) == [5, 3, 1]


async def test_conversations_that_open_alike_are_told_apart_by_their_answers(core):
    await record_chat(core, "Hi", answer="Hello")
    await record_chat(core, "Hi", answer="Hello there")
    await record_chat(core, "Hi", "Hello there", "More")
    await record_chat(core, "Hi", "Hello", "More")
    await logged(core, 4)
    assert [await walk(core.log, seq) for seq in (1, 2)] == [[4], [3]]
    assert await walk(core.log, 4, backwards=True) == [1]


async def test_a_tool_loop_is_followed_with_its_instructions_after_the_messages(core):
    use = {"type": "tool_use", "id": "t1", "name": "get_stock", "input": {"sku": "ab"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "0"}
    turns = [("user", "Stock?"), ("assistant", [use]), ("user", [result])]
    for count, system in [(1, "Be brief"), (3, "Be brief")]:
        messages = [{"role": role, "content": content} for role, content in turns[:count]]
        await record_chat(
            core,
            url="http://127.0.0.1:9/v1/messages",
            body=json.dumps({"messages": messages, "model": "m", "system": system}).encode(),
            response=json.dumps({"type": "message", "content": [use]}).encode(),
        )
    await logged(core, 3)
    assert await walk(core.log, 1) == [2, 3]
