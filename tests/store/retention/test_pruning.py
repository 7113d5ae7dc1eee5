import asyncio
import json
import random
import sqlite3
from contextlib import closing

import pytest

from mellow.capture.events.types import Recorded
from mellow.core import open_core
from mellow.formats.verify import verify_log
from mellow.store.errors import LogError
from mellow.store.locks import watch_for_waiters, write_lock
from mellow.store.retention import erasing, pruning, schedule
from tests.support.logfiles import days_ago, files_holding, found, seqs, sql, written
from tests.support.settings import write_settings
from tests.support.traffic import record_chat, record_http
from tests.support.waiting import eventually

PADDING = " and so on" * 30


@pytest.fixture(autouse=True)
def no_pruning_in_the_background(monkeypatch):
    monkeypatch.setattr(schedule, "LOOK_SECONDS", 3600)


async def record_secrets(core):
    await record_chat(core, "a1zqx" + PADDING, answer="b2zqx" + PADDING)
    url = "http://127.0.0.1:9/stock?q=c3zqx"
    await record_http(core, url, headers=[("X-Note", "d4zqx")], status=500, response=b"e5zqx")


async def test_nothing_is_recorded_when_nothing_is_due(core):
    async with days_ago(core, 29.9):
        await record_chat(core, started_us=1)

    assert await core.prune() == 0
    assert await seqs(core) == [1]


async def test_pruning_cuts_the_start_and_says_so_in_the_chain(core):
    async with days_ago(core, 31):
        await record_secrets(core)
    await record_chat(core)
    await written(core)
    steps = []

    with core.bus.subscribe(Recorded) as news:
        assert await core.prune(progress=lambda *step: steps.append(step)) == 2
        [[record]] = [event.records for event in news.take().events]

    assert (record.kind, record.summary) == ("system", "Pruned 2 records older than 30d")
    assert await seqs(core) == [3, 4]
    assert steps == sorted(steps) and steps[-1][0] == steps[-1][1]
    assert (await verify_log(core.log)).ok


@pytest.mark.parametrize("action", ["prune", "clear"])
async def test_content_is_gone_from_every_file_while_others_have_the_log_open(core, home, action):
    async with open_core(home) as other:
        async with days_ago(other, 31):
            await record_secrets(other)
        assert await seqs(other, "a1zqx") == [1]
        assert files_holding(home, "zqx")

        assert await getattr(core, action)() == 2

        assert not files_holding(home, "zqx")
        assert await seqs(other, "a1zqx") == []


@pytest.mark.slow
async def test_content_is_gone_after_each_of_many_prunings(core, home):
    chance = random.Random(3)
    for day in range(12):
        async with days_ago(core, 100 - day):
            for _ in range(chance.choice([1, 3, 60])):
                noise = " ".join(chance.randbytes(4).hex() for _ in range(chance.choice([1, 400])))
                await record_chat(core, f"{noise[:5]}z{day}qx {noise}", answer=f"yz{day}qx")
    for day in range(12):
        write_settings(home, f"[log]\nretention = {99.5 - day}")
        assert files_holding(home, f"z{day}qx")
        assert await core.prune()
        assert not files_holding(home, f"z{day}qx")

    sql(home, "INSERT INTO search (search) VALUES ('integrity-check')")
    assert not sql(home, "SELECT term FROM search_terms WHERE doc NOT IN (SELECT seq FROM records)")
    assert (await verify_log(core.log)).ok


async def test_repeated_pruning_does_not_deepen_the_search_index(core, home):
    async with days_ago(core, 31):
        for _ in range(12):
            await record_chat(core)
            await written(core)
            assert await core.prune()

    [(structure,)] = sql(home, "SELECT block FROM search_data WHERE id = 10")
    assert structure[4] < 6


async def test_shared_history_passes_to_the_earliest_record_that_remains(core, home):
    async with days_ago(core, 31):
        await record_chat(core, "opening")
        await record_chat(core, "zqxalone")
    async with days_ago(core, 20):
        await record_chat(core, "unrelated")
        second = await record_chat(core, "opening", "reply", "second")
    await record_chat(core, "opening", "reply", "second", "reply", "third")
    assert await seqs(core, "opening") == [1]

    await core.prune()

    [heir] = await found(core, "opening")
    assert (await core.log.entry(heir)).content.request == second.content.request
    assert await seqs(core, "second") == [heir.seq] == [4]
    assert not files_holding(home, "zqxalone")

    write_settings(home, '[log]\nretention = "10d"')
    await core.prune()
    assert await seqs(core, "opening") == await seqs(core, "second") == [5]
    await core.clear()
    assert not files_holding(home, "opening")


@pytest.mark.parametrize("action", ["prune", "clear"])
async def test_another_writer_stores_a_deleted_piece_again_under_a_new_id(core, home, action):
    async with open_core(home) as other:
        async with days_ago(other, 31):
            sent = await record_chat(other, "again")
        assert await seqs(other, "body:again") == [1]
        [(highest,)] = sql(home, "SELECT max(id) FROM pieces")
        await getattr(core, action)()

        await record_chat(other, "different")
        await record_chat(other, "again")

        [record] = await found(other, "body:again")
        assert (await other.log.entry(record)).content.request == sent.content.request
    assert sql(home, "SELECT min(id) FROM pieces") == [(highest + 1,)]


async def test_history_that_is_resent_during_a_pruning_stays_whole(core, home, monkeypatch):
    monkeypatch.setattr(pruning, "_ROWS_PER_STEP", 3)
    monkeypatch.setattr(pruning, "_STEP_SECONDS", 0)
    async with open_core(home) as other:
        async with days_ago(other, 31):
            for number in range(40):
                await record_chat(other, f"old{number}")
        running, resent = asyncio.create_task(core.prune()), 0
        while not running.done() and resent < 40:
            await record_chat(other, f"old{resent * 7 % 40}", "reply", "more")
            await written(other)
            resent += 1
        await running

    assert (await verify_log(core.log)).records == resent + 1
    for number in range(resent):
        assert len(await found(core, f"old{number * 7 % 40}")) == 1


async def test_a_cancelled_pruning_verifies_and_is_finished_by_the_next(core, home, monkeypatch):
    monkeypatch.setattr(pruning, "_STEP_SECONDS", 0)
    async with days_ago(core, 31):
        await record_secrets(core)
    running = asyncio.create_task(core.prune(progress=lambda *_: running.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await running
    assert files_holding(home, "zqx")
    assert (await verify_log(core.log)).ok

    await core.prune()

    assert await seqs(core) == [3]
    assert not files_holding(home, "zqx")


async def test_unattended_pruning_puts_off_its_vacuum_for_a_waiting_writer(core, home, monkeypatch):
    monkeypatch.setattr(erasing, "_SMALL_LOG_BYTES", 0)
    monkeypatch.setattr(erasing, "watch_for_waiters", lambda lock: lambda: True)
    async with days_ago(core, 31):
        await record_secrets(core)
    for _ in range(1500):
        await record_http(core)
    await written(core)

    assert await core.recorder.retention.prune(unattended=True) == 2
    assert sql(home, "SELECT through_seq FROM pruning") == [(2,)]

    assert await core.prune() == 0
    assert not sql(home, "SELECT * FROM pruning")


async def test_the_holder_of_the_lock_sees_a_writer_waiting(core, home):
    with write_lock(home.log_file, 1) as lock:
        is_wanted = watch_for_waiters(lock)
        assert not is_wanted()
        await record_http(core)
        await eventually(is_wanted)


async def test_a_reader_that_keeps_bytes_alive_is_reported(core, home, monkeypatch):
    monkeypatch.setattr(erasing, "_READER_WAIT_SECONDS", 0.1)
    async with days_ago(core, 31):
        await record_secrets(core)
    with closing(sqlite3.connect(home.log_file, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM records").fetchall()
        with pytest.raises(LogError, match="still in"):
            await core.prune()

    await core.prune()
    assert not files_holding(home, "zqx")


async def test_a_damaged_record_still_expires(core, home):
    async with days_ago(core, 31):
        await record_secrets(core)
    sql(home, "UPDATE contents SET envelope = x'01ff' WHERE seq = 1")

    assert await core.prune() == 2
    assert (await verify_log(core.log)).ok


async def test_clearing_leaves_only_its_own_record_and_the_chain_goes_on(core):
    await record_secrets(core)
    await written(core)

    assert await core.clear() == 2

    [record] = await found(core)
    facts = json.loads((await core.log.entry(record)).content.response.body)
    assert (record.seq, facts) == (3, {"records": 2, "through_seq": 2})
    assert (await verify_log(core.log)).ok
