import asyncio
import random
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.records import Content, Entry, Payload
from mellow.capture.context import Context
from mellow.capture.events.types import Finished
from mellow.core import open_core
from mellow.formats.verify import verify_log
from mellow.store.content import pack, pack_numbers, unpack, unpack_numbers
from tests.support.logfiles import found, seqs, sql, written
from tests.support.traffic import CHAT_URL, record_chat, record_http
from tests.support.waiting import eventually, logged


def finish(core, content=None, **fields):
    record = Context("run").new_record("tool", "step")._replace(outcome="ok", **fields)
    core.bus.publish(Finished(Entry(record, content or Content())))


@given(st.binary(), st.lists(st.integers(0, 2**53)))
def test_packing_loses_nothing(data, numbers):
    assert unpack(pack(data * 20)) == data * 20
    assert unpack_numbers(pack_numbers(numbers)) == numbers


@pytest.mark.parametrize("value", ["18446744073709551617", '"\\ud83d"', "NaN"])
async def test_json_that_orjson_would_change_is_kept_byte_for_byte(core, value):
    body = f'{{"model":"m","messages":[{{"role":"user","content":"hi","input":{{"n":{value}}}}}]}}'
    response = f'{{"n":{value}}}'.encode()
    await record_http(core, CHAT_URL, method="POST", body=body.encode(), response=response)

    [(_, content)] = await logged(core)
    assert (content.request.body, content.response.body) == (body.encode(), response)
    assert (await verify_log(core.log)).ok


async def test_values_that_sqlite_refuses_cost_no_record(core):
    finish(core)
    finish(core, summary="half \ud83d", input_tokens=2**63, output_tokens=2**70)
    finish(core, Content(Payload([("x", "\udcff")])))

    _, odd, headed = await logged(core, 3)
    assert odd.record.summary == "half \ufffd"
    assert odd.record.input_tokens is odd.record.output_tokens is None
    assert headed.content.request.headers == [("x", "\ufffd")]
    assert core.recorder.lost == 0
    assert (await verify_log(core.log)).ok


async def test_an_entry_that_cannot_be_stored_does_not_take_its_batch_along(core):
    for record_id in ("a1", "a1", "a2"):
        finish(core, id=record_id)

    assert [entry.record.id for entry in await logged(core, 2)] == ["a1", "a2"]
    assert core.recorder.lost == 1


async def test_a_long_conversation_is_stored_once_and_comes_back_whole(home):
    words = [f"{n:x}word" for n in range(3000)]
    pick = random.Random(1).choices
    said, sent = [], []
    async with open_core(home) as core:
        for _ in range(200):
            said.append(" ".join(pick(words, k=200)))
            answer = " ".join(pick(words, k=200))
            sent.append((await record_chat(core, *said, answer=answer)).content.request.body)
            said.append(answer)
        assert [entry.content.request.body for entry in await logged(core, 200)] == sent

    assert sql(home, "SELECT count(*) FROM pieces WHERE is_message") == [(399,)]
    # About 40 times smaller, by how the records happened to be batched.
    assert home.log_file.stat().st_size * 30 < sum(map(len, sent))


async def test_a_write_waits_for_another_connections_transaction(core, home):
    with closing(sqlite3.connect(home.log_file, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        other.execute("UPDATE chain SET recorded_us = 1")
        await record_http(core)
        await asyncio.sleep(0.1)
        other.execute("COMMIT")

    assert await seqs(core) == [1]


async def test_the_time_of_recording_never_goes_back(core, monkeypatch):
    await record_http(core)
    await written(core)
    monkeypatch.setattr("mellow.store.write.writer.now", lambda: 5)
    await record_http(core)

    first, second = await found(core)
    assert second.recorded_us == first.recorded_us


async def test_a_marker_goes_when_its_activity_is_recorded(core, home):
    step = await core.capture.step(Context("run"), "tool", "slow")
    await eventually(lambda: sql(home, "SELECT id FROM markers"))
    async with open_core(home):
        assert await core.log.count() == 0

    step.finish("ok", "done")

    assert [record.outcome for record in await found(core)] == ["ok"]
    assert not sql(home, "SELECT id FROM markers")
