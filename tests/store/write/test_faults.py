"""A log that is held, full, damaged or moved never stalls traffic, and nothing goes untold."""

import asyncio
import fcntl
import json
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from random import Random

import pytest

from mellow.capture.context import Context
from mellow.capture.events.types import BacklogChanged, Notice
from mellow.core import open_core
from mellow.formats.verify import verify_log
from mellow.store import disk_space
from mellow.store.errors import LogDamaged, LogError
from mellow.store.locks import head_file
from mellow.store.opening import open_for_reading
from mellow.store.retention import pruning, schedule
from mellow.store.write import recovery, writer
from mellow.store.write.recovery import Backlog
from mellow.store.write.spool import spool_folder
from tests.support.logfiles import days_ago, files_holding, seqs, sql, written
from tests.support.settings import write_settings
from tests.support.traffic import record_chat, record_http
from tests.support.waiting import eventually, logged

KEY = "sk-" + "zqx7" * 8


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(recovery, "MAX_WAIT_SECONDS", 0)
    monkeypatch.setattr(recovery, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr(writer, "_TRY_SECONDS", 0.005)
    monkeypatch.setattr(writer, "_FILE_CHECK_SECONDS", 0)
    monkeypatch.setattr(schedule, "LOOK_SECONDS", 3600)


@contextmanager
def held(home):
    with head_file(home.log_file).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def held_by_sqlite(home):
    with closing(sqlite3.connect(home.log_file, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def full_disk():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(disk_space, "free_bytes", lambda log: 0)
        yield


async def summaries(home):
    async with open_for_reading(home) as log:
        assert (await verify_log(log)).ok
    return [summary for (summary,) in sql(home, "SELECT summary FROM records ORDER BY seq")]


@pytest.mark.parametrize("holding", [held, held_by_sqlite])
async def test_what_a_held_log_could_not_take_arrives_later_unchanged(core, home, holding):
    with holding(home), core.bus.subscribe(Notice) as notices:
        sent = [await record_chat(core, "opening", "yes", f"turn{n}") for n in range(2)]
        with pytest.raises(LogError, match="kept in the spool"):
            await core.recorder.settled(sent[-1].record)
        await eventually(lambda: core.recorder.fallback.backlog == (2, 0))
        assert [notice.level for notice in notices.take().events] == ["warning"]

    assert [entry.content for entry in await logged(core, 2)] == [entry.content for entry in sent]
    assert (await seqs(core, "opening"), await seqs(core, "turn1")) == ([1], [2])
    assert (await verify_log(core.log)).ok
    await eventually(lambda: core.recorder.fallback.backlog == (0, 0))


async def test_a_held_log_holds_back_neither_calls_nor_the_exit(home):
    await summaries(home)
    with held(home):
        async with open_core(home) as core:
            for _ in range(600):  # More than the recorder's queue takes.
                await record_http(core)
            await core.capture.step(Context("run"), "tool", "unfinished")
    assert (core.recorder.lost, Backlog.of(home.log_file)) == (0, (601, 0))

    assert len(await summaries(home)) == 601


async def test_spooled_records_are_added_once_by_many_even_if_one_died_before_tidying(home):
    await summaries(home)
    with held(home):
        async with open_core(home) as core:
            await record_http(core)
    folder, copy = spool_folder(home.log_file), home.data_folder / "copy"
    shutil.copytree(folder, copy)

    await asyncio.gather(*(summaries(home) for _ in range(3)))
    shutil.copytree(copy, folder, dirs_exist_ok=True)

    assert await summaries(home) == ["GET /stock"]
    assert not list(folder.iterdir())


async def test_a_long_call_that_was_spooled_does_not_show_as_interrupted(home, monkeypatch):
    monkeypatch.setattr("mellow.store.write.recorder._LONG_RUNNING_SECONDS", 0.01)
    with head_file(home.log_file).open("a") as lock:
        async with open_core(home) as core:
            step = await core.capture.step(Context("run"), "tool", "slow")
            await eventually(lambda: sql(home, "SELECT id FROM markers"))
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            step.finish("ok", "done")

    await summaries(home)
    assert sql(home, "SELECT outcome FROM records") == [("ok",)]


@pytest.mark.parametrize("content", ["full", "metadata"])
async def test_the_spool_is_private_and_masked_and_obeys_a_policy_not_yet_recorded(
    core, home, content
):
    with held(home):
        write_settings(home, f'[log]\ncontent = "{content}"')
        await record_chat(core, f"confidential {KEY}")
        await written(core)

        [file] = spool_folder(home.log_file).iterdir()
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        assert not files_holding(home, "zqx7")
        assert bool(files_holding(home, "confidential")) == (content == "full")


async def test_a_spooled_file_that_was_damaged_is_counted_as_lost(home):
    await summaries(home)
    with held(home):
        async with open_core(home) as core:
            await record_http(core)
    [file] = spool_folder(home.log_file).iterdir()
    file.write_bytes(file.read_bytes()[:20])

    assert await summaries(home) == ["1 record could not be logged: writing failed"]


async def test_a_full_disk_is_counted_and_the_chain_tells_of_it_once_there_is_room(core, home):
    await record_chat(core, "first")
    await written(core)
    changes = core.bus.subscribe(BacklogChanged)
    with full_disk(), core.bus.subscribe(Notice) as notices:
        for _ in range(3):
            entry = await record_chat(core, "first", "then", "lost")
            with pytest.raises(LogError, match=r"could not be logged.* is full"):
                await core.recorder.settled(entry.record)
        assert [notice.level for notice in notices.take().events] == ["error"]
        await eventually(lambda: core.recorder.fallback.backlog == (0, 3))
        assert changes.take().events
        assert len(await summaries(home)) == 1

    await record_chat(core, "first", "then", "again")

    _, gap, again = await logged(core, 3)
    assert gap.record.summary == "3 records could not be logged: the disk was full"
    assert json.loads(gap.content.response.body)["records"] == 3
    assert len(json.loads(again.content.request.body)["messages"]) == 3
    assert len(await summaries(home)) == 3
    assert "3 records" in core.recorder.problem


async def test_the_count_outlives_its_process(home):
    with full_disk():
        async with open_core(home) as core:
            await record_http(core)
    assert Backlog.of(home.log_file).lines()[0].startswith("1 record could not be logged")

    for _ in range(2):
        assert await summaries(home) == ["1 record could not be logged: the disk was full"]


async def test_writes_that_the_system_refuses_leave_the_chain_whole(core, home):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    await record_http(core)
    await written(core)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        await record_http(core)
        await written(core)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    await logged(core, 2)
    assert await summaries(home) == ["GET /stock", "1 record could not be logged: writing failed"]


async def test_pruning_on_a_full_disk_gives_space_back_and_search_stays_true(
    core, home, monkeypatch
):
    monkeypatch.setattr(pruning, "_STEP_SECONDS", 0)
    async with days_ago(core, 10):
        await record_chat(core, "opening")
        for number in range(3):
            await record_http(core, response=b"zqxold " + noise(number))
    await record_chat(core, "opening", "reply", "second")
    await written(core)
    write_settings(home, '[log]\nretention = "5d"')
    [(pages,)] = sql(home, "PRAGMA page_count")

    with full_disk():
        cancelled = asyncio.create_task(core.prune(progress=lambda *_: cancelled.cancel()))
        await asyncio.wait([cancelled])
        await core.prune()

    assert "no room" in core.recorder.retention.warning
    assert sql(home, "PRAGMA page_count")[0][0] < pages / 2
    assert await seqs(core, "opening") == await seqs(core, "kind:model") == [5]
    assert not files_holding(home, "zqxold")
    assert not sql(home, "SELECT term FROM search_terms WHERE doc NOT IN (SELECT seq FROM records)")
    assert (await verify_log(core.log)).ok


def noise(seed):
    return Random(seed).randbytes(60_000).hex(" ", 30).encode()


async def test_a_damaged_log_is_kept_and_the_advised_command_starts_a_new_one(home):
    async with open_core(home) as core:
        await record_http(core)
    [(page,)] = sql(home, "SELECT rootpage FROM sqlite_master WHERE name = 'contents'")
    damaged = bytearray(home.log_file.read_bytes())
    damaged[(page - 1) * 4096 : page * 4096] = b"\xff" * 4096
    home.log_file.write_bytes(damaged)

    async with open_core(home) as core:
        await record_chat(core, answer="meanwhile")
    subprocess.run(core.recorder.problem.partition("run: ")[2], shell=True, check=True)

    [kept] = home.data_folder.glob("damaged-*/activity.db")
    assert kept.read_bytes() == damaged
    assert await summaries(home) == ["smol: meanwhile"]


async def test_a_log_that_was_cut_to_nothing_is_not_taken_for_a_new_one(home):
    async with open_core(home) as core:
        await record_http(core)
    home.log_file.write_bytes(b"")

    with pytest.raises(LogDamaged, match="once held records"):
        await summaries(home)


async def test_a_log_that_is_moved_while_in_use_keeps_its_journal_and_gets_no_more(core, home):
    await record_chat(core, answer="zqxbefore")
    await written(core)
    home.log_file.rename(home.data_folder / "aside.db")

    await record_chat(core, answer="after")
    await written(core)

    assert "moved or removed" in core.recorder.problem
    assert await summaries(home) == ["smol: after"]
    assert [name[:8] for name in files_holding(home, "zqxbefore")] == ["earlier-"]
