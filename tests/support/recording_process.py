"""A process that records: `python -m tests.support.recording_process NAME COUNT [ENDING]`."""

import asyncio
import os
import signal
import sys
from functools import partial

from mellow.base.home import Home
from mellow.capture.context import Context
from mellow.cli.running import run
from mellow.core import open_core
from mellow.store import locks
from mellow.store.write.writer import system_entry
from tests.support.traffic import record_chat
from tests.support.waiting import PATIENCE


async def start_recording(*arguments):
    """Returns once the process is loaded. It opens the log when its input is closed."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.support.recording_process", *map(str, arguments)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        process_group=0,  # An orphaned group, as under some CI runners, ignores Ctrl-Z.
    )
    assert await process.stdout.readline() == b"loaded\n"
    return process


def write_during_ctrl_z(writer, db):
    os.kill(os.getpid(), signal.SIGTSTP)
    locks.suspend_pending.wait(PATIENCE)
    writer.add(db, [system_entry("export", "written during Ctrl-Z")])


async def main(name, count, ending="exit"):
    async with open_core(Home.find()) as core:
        for number in range(int(count)):
            entry = await record_chat(core, "shared opening", "yes", f"{name} {number}")
            if ending == "exit" and number % 10 == 0:
                await core.recorder.settled(entry.record)
        if ending == "ctrl-z":
            await core.recorder.writer.write(partial(write_during_ctrl_z, core.recorder.writer))
        elif ending != "exit":
            await core.capture.step(Context("run"), "tool", "a slow private step")
            print("announced", flush=True)
            if ending == "crash":
                raise RuntimeError("a crash")
            await asyncio.Event().wait()


if __name__ == "__main__":
    print("loaded", flush=True)
    sys.stdin.read()
    run(main(*sys.argv[1:]))
