"""Large logs are read in a second process, and sessions that have not changed are not read."""

import asyncio
import os
import pickle
import signal
from pathlib import Path

import pytest

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import Home
from mellow.formats.conversations import reader
from mellow.formats.importing import import_file, load_for_viewing
from mellow.formats.verify import verify_log
from mellow.store.errors import LogDamaged
from tests.formats.conversations.test_claude_code import SESSION, Log, use
from tests.formats.conversations.test_codex import Rollout
from tests.support.outlines import model_calls, outline

KEY = "sk-ant-api03-" + "Zq8xW3vB7nK2mP9r" * 5


def long_session(turns):
    log = Log().user(f"Use {KEY}")
    for turn in range(turns):
        log.block(f"m{turn}", use(f"t{turn}", command="ls")).result(f"t{turn}", f"file{turn}")
    return log


def damage_unnoticed(path):
    """Spoils a file's last line, but keeps its size and time. Reading it would give a note."""
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-3] + b"!!\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def children():
    listings = Path("/proc/self/task").glob("*/children")
    ids = [one for listing in listings for one in listing.read_text().split()]
    return [int(one) for one in ids if b"serve_one" in Path(f"/proc/{one}/cmdline").read_bytes()]


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(reader, "_LARGE_INPUT", 0)


async def test_a_second_process_gives_the_same_records_and_notes(
    core, imported, write_lines, tmp_path, monkeypatch
):
    path = write_lines(f"{SESSION}.jsonl", [*long_session(120), "no line of a log"])
    viewed = await load_for_viewing(path, Home.at(tmp_path / "viewed"))
    monkeypatch.setattr(reader, "_LARGE_INPUT", 0)
    [trace], notes = await imported(path)
    assert outline(trace) == " ".join(["model >Bash"] * 120)
    assert notes == viewed.notes == [f"Skipped line 242 of {path.name}: it holds no message."]
    last = await core.log.entry(model_calls(trace)[-1])
    assert last.record.cost > 0 and b"file118" in last.content.request.body
    assert KEY.encode() not in last.content.request.body
    assert (await verify_log(core.log)).ok


async def test_an_error_in_the_second_process_reaches_the_user(core, write_lines, all_is_large):
    with pytest.raises(UsageError, match="holds no answer of a model"):
        await import_file(core, write_lines(f"{SESSION}.jsonl", Log().user("Hello")))


def test_an_error_that_builds_its_own_message_survives_the_way_between_processes(tmp_path):
    error = LogDamaged(tmp_path / "activity.db", "a bad page")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (LogDamaged, str(error))


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it finds processes in /proc")
@pytest.mark.parametrize("ending", ["cancelled", "killed"])
async def test_an_import_that_ends_early_leaves_no_process_and_is_finished_by_the_next(
    core, imported, write_lines, all_is_large, ending
):
    path = write_lines(f"{SESSION}.jsonl", long_session(700))

    def end(done, total):
        if ending == "cancelled":
            task.cancel()
        else:
            for child in children():
                os.kill(child, signal.SIGKILL)

    task = asyncio.create_task(import_file(core, path, progress=end))
    with pytest.raises(asyncio.CancelledError if ending == "cancelled" else MellowError):
        await task
    assert children() == [] and 0 < await core.log.count() < 1400
    [trace], _ = await imported(path)
    assert len(model_calls(trace)) == 700


async def test_only_sessions_that_changed_are_read_again(imported, write_lines):
    same = write_lines(f"{SESSION}.jsonl", long_session(2))
    codex = write_lines("rollout-1.jsonl", Rollout("first").says("user", "Hi").answer("Hello"))
    other = SESSION.replace("1", "9")
    growing = Log(other).user("Again").block("n1", "Yes")
    folder = write_lines(f"{other}.jsonl", growing).parent
    await imported(folder)
    damage_unnoticed(same)
    damage_unnoticed(codex)
    assert (await imported(folder))[1] == []
    write_lines(f"{other}.jsonl", growing.user("More").block("n2", "No"))
    traces, notes = await imported(folder)
    assert (sorted(len(model_calls(trace)) for trace in traces), notes) == ([1, 2, 2], [])


async def test_a_session_is_read_again_once_the_log_lacks_some_of_it(core, imported, write_lines):
    path = write_lines(f"{SESSION}.jsonl", long_session(3))
    await imported(path)
    await core.recorder.writer.write(lambda db: db.execute("DELETE FROM records WHERE seq = 2"))
    assert await import_file(core, path) == 1


async def test_a_damaged_line_is_named_by_each_import(imported, write_lines):
    path = write_lines(f"{SESSION}.jsonl", long_session(2))
    damage_unnoticed(path)
    [_, first], [_, second] = await imported(path), await imported(path)
    assert first == second == [f"Skipped line 5 of {path.name}: it is not valid JSON."]
