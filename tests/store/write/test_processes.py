import asyncio
import json
import os
import signal
import sys

import pytest

from mellow.formats.verify import verify_log
from mellow.store.locks import write_lock
from mellow.store.opening import open_for_reading
from tests.support.logfiles import files_holding, sql
from tests.support.recording_process import start_recording
from tests.support.settings import write_settings
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.slow


async def announced(*arguments):
    process = await start_recording(*arguments)
    process.stdin.close()
    assert await process.stdout.readline() == b"announced\n"
    return process


async def test_processes_that_start_together_make_one_chain_and_one_policy_record(home):
    write_settings(home, '[log]\nretention = "7d"')
    processes = await asyncio.gather(*(start_recording(name, 200) for name in "abc"))
    for process in processes:
        process.stdin.close()

    assert [await process.wait() for process in processes] == [0, 0, 0]
    async with open_for_reading(home) as log:
        verdict = await verify_log(log)
    assert (verdict.ok, verdict.records) == (True, 601)
    assert sql(home, "SELECT seq FROM records WHERE tool = 'policy'") == [(1,)]
    assert sql(home, "SELECT count(*) FROM pieces WHERE is_message") == [(602,)]


@pytest.mark.parametrize("ending", ["wait", "crash"])
async def test_sigterm_or_a_crash_flushes_and_exits(home, ending):
    process = await announced("a", 300, ending)
    if ending == "wait":
        process.send_signal(signal.SIGTERM)

    await asyncio.wait_for(process.communicate(), PATIENCE)
    outcomes = dict(sql(home, "SELECT outcome, count(*) FROM records GROUP BY outcome"))
    assert outcomes == {"ok": 300, "interrupted": 1}


@pytest.mark.parametrize("content", ["full", "metadata"])
async def test_a_killed_process_leaves_interrupted_once(home, content):
    write_settings(home, f'[log]\ncontent = "{content}"')
    process = await announced("a", 0, "wait")
    await eventually(lambda: sql(home, "SELECT id FROM markers"))
    process.kill()
    await process.wait()

    for _ in range(2):
        async with open_for_reading(home) as log:
            assert (await verify_log(log)).ok
    assert sql(home, "SELECT outcome FROM records WHERE kind = 'tool'") == [("interrupted",)]
    assert bool(files_holding(home, "slow private step")) == (content == "full")


async def test_kills_at_random_moments_lose_nothing_that_was_committed():
    killing = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "benchmarks.killing", "12", "0.3", "1"),
        stdout=asyncio.subprocess.PIPE,
    )
    outcome = json.loads((await killing.communicate())[0])

    assert (outcome["is_whole"], outcome["crashed"], outcome["committed_but_missing"]) == (
        True,
        0,
        0,
    )


async def test_ctrl_z_waits_until_the_writers_lock_is_free(home):
    process = await start_recording("a", 0, "ctrl-z")
    process.stdin.close()
    try:
        await asyncio.to_thread(os.waitid, os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)
        with write_lock(home.log_file, 0):
            assert sql(home, "SELECT summary FROM records") == [("written during Ctrl-Z",)]
    finally:
        process.send_signal(signal.SIGCONT)
    assert await process.wait() == 0
