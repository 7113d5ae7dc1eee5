"""A message that grows, or whose cache mark moves, is stored and indexed once."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.formats.verify import verify_log
from mellow.store.parts import cut_message
from mellow.store.read.steps import searched_texts
from mellow.store.retention import pruning
from tests.support.logfiles import days_ago, files_holding, found, seqs, sql
from tests.support.traffic import record_chat, record_http
from tests.support.waiting import logged

WORDS = [f"w{number:x}" for number in range(3000)]


def step(number):
    pick = random.Random(number).choices
    lines = [" ".join(pick(WORDS, k=12)) for _ in range(40)]
    return f"step{number}mark " + "\n".join(lines) + "\n"


def scratchpad(steps):
    return "".join(map(step, steps)) + "Thought:"


def stored_bytes(home):
    [(pieces,)] = sql(home, "SELECT sum(length(data)) FROM pieces")
    [(index,)] = sql(home, "SELECT sum(length(block)) FROM search_data")
    return pieces + index


@given(st.lists(st.text(min_size=1, max_size=8), min_size=1, max_size=6), st.booleans())
def test_the_texts_of_a_cut_message_are_whole_json(units, is_ascii):
    message = {"role": "user", "content": [unit * 6000 for unit in units]}
    data = json.dumps(message, ensure_ascii=is_ascii).encode()
    cut = cut_message(data)

    assert b"".join(cut) == data
    assert len(cut) > 1
    for text in cut[1::2]:
        json.loads(b'"%b"' % text)
    assert json.loads(b"".join(cut[::2]))["content"] == [""] * len(units)


def test_an_edit_early_in_a_text_changes_few_of_its_parts():
    before, after = (json.dumps(scratchpad(range(first, 100))).encode() for first in (0, 1))
    assert len(set(cut_message(after)) - set(cut_message(before))) <= 4


async def test_a_growing_message_takes_room_in_proportion_to_its_turns(core, home):
    sent, sizes = [], {}
    for turns in range(1, 101):
        sent.append((await record_chat(core, scratchpad(range(turns)))).content.request.body)
        if turns in (20, 100):
            await found(core)
            sizes[turns] = stored_bytes(home)

    assert sizes[100] < 6 * sizes[20]
    assert [entry.content.request.body for entry in await logged(core, 100)] == sent
    assert (await verify_log(core.log)).ok
    first, *others = await seqs(core, "step50mark")
    assert first == 51 and len(others) < 8
    assert await seqs(core, r"body~step50mark[\s\S]*step51mark") == list(range(52, 101))
    [text] = (await searched_texts(core.log, await found(core, "step99mark"))).values()
    assert "step99mark" in text and "step50mark" not in text


async def test_a_moving_cache_mark_stores_and_indexes_each_text_once(core, home):
    for turns in range(1, 21):
        messages = [{"role": "user", "content": step(number)} for number in range(turns)]
        block = {"cache_control": {"type": "ephemeral"}, "type": "text", "text": step(turns - 1)}
        messages[-1]["content"] = [block]
        body = json.dumps({"model": "m", "messages": messages}).encode()
        await record_http(core, "http://m/v1/messages", method="POST", body=body)

    assert (await logged(core, 20))[-1].content.request.body == body
    assert sql(home, "SELECT count(*) FROM pieces WHERE length(data) > 500") == [(20,)]
    assert await seqs(core, "step7mark") == [8]


async def test_pruning_keeps_the_parts_that_later_messages_hold(core, home):
    async with days_ago(core, 31):
        await record_chat(core, scratchpad(range(20)) + " zqxalone")
    kept = await record_chat(core, scratchpad(range(21)))
    assert await seqs(core, "step3mark") == [1]

    await core.prune()

    [heir] = await found(core, "step3mark")
    assert (await core.log.entry(heir)).content.request == kept.content.request
    assert not files_holding(home, "zqxalone")
    await core.clear()
    assert not files_holding(home, "step3mark")
    assert sql(home, "SELECT count(*) FROM pieces") == [(0,)]


@pytest.mark.parametrize("steps_before", [1, 2, 4])
async def test_a_message_that_is_resent_during_a_pruning_stays_whole(
    core, monkeypatch, steps_before
):
    async with days_ago(core, 31):
        sent = await record_chat(core, scratchpad(range(20)))
    monkeypatch.setattr(pruning, "_ROWS_PER_STEP", 1)
    delete, steps = pruning.Pruning._delete_pieces, []

    def resending(self, below, db):
        last = delete(self, below, db)
        steps.append(last)
        if len(steps) == steps_before:
            self._writer.add(db, [sent._replace(record=sent.record._replace(id="again"))])
        return last

    monkeypatch.setattr(pruning.Pruning, "_delete_pieces", resending)
    await core.prune()

    [record] = await found(core, "kind:model")
    assert (await core.log.entry(record)).content.request == sent.content.request
