import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from mellow.base.errors import UsageError
from mellow.base.home import network_file_system
from mellow.core import open_core
from mellow.formats.verify import verify_log
from mellow.store.database import prepare
from mellow.store.errors import LogError
from tests.support.logfiles import days_ago, files_holding, seqs, sql
from tests.support.traffic import record_chat


def files(home):
    return {path.name: path.read_bytes() for path in home.data_folder.glob("activity*")}


@pytest.fixture
def mount(home, tmp_path, monkeypatch):
    def mount(kind):
        table = tmp_path / "mounts"
        table.write_text(f"/dev/sda / ext4 rw 0 0\nserver:/x {home.data_folder} {kind} rw 0 0\n")
        monkeypatch.setattr("mellow.base.home.MOUNT_TABLE", table)

    return mount


async def test_a_newer_log_is_refused_and_untouched(home):
    await prepare(home.log_file)
    sql(home, "PRAGMA user_version = 999")
    before = files(home)

    with pytest.raises(UsageError, match="newer Mellow"):
        await prepare(home.log_file)
    assert files(home) == before


async def test_a_newer_format_is_seen_while_it_is_still_in_the_write_ahead_log(home):
    await prepare(home.log_file)
    with closing(sqlite3.connect(home.log_file)) as newer:
        newer.execute("PRAGMA user_version = 999")
        with pytest.raises(UsageError, match="newer Mellow"):
            await prepare(home.log_file)


async def test_other_files_are_refused_and_untouched(home):
    sql(home, "CREATE TABLE mine (x)")
    before = files(home)
    with pytest.raises(UsageError, match="not a Mellow log"):
        await prepare(home.log_file)
    assert files(home) == before

    home.log_file.write_bytes(b"not a database" * 100)
    with pytest.raises(LogError, match="To keep it and start a new log"):
        await prepare(home.log_file)
    assert home.log_file.read_bytes() == b"not a database" * 100


async def test_many_may_create_the_log_at_once(tmp_path):
    for attempt in range(5):
        path = tmp_path / f"{attempt}.db"
        await asyncio.gather(*(prepare(path) for _ in range(6)))
        with closing(sqlite3.connect(path)) as db:
            assert db.execute("SELECT head_seq FROM chain").fetchall() == [(0,)]


async def test_the_logs_files_are_private(core, home):
    await record_chat(core)
    await core.clear()

    assert {path.stat().st_mode & 0o777 for path in home.data_folder.glob("activity*")} == {0o600}


async def test_a_log_that_was_moved_aside_leaves_no_head_behind(home):
    for _ in range(2):
        async with open_core(home) as core:
            await record_chat(core)
            assert await seqs(core) == [1]
            assert (await verify_log(core.log)).ok
        home.log_file.rename(home.data_folder / "aside.db")


@pytest.mark.parametrize("exists", [False, True])
async def test_a_network_home_gets_a_rollback_journal_and_a_warning(home, mount, exists):
    if exists:
        await prepare(home.log_file)
    mount("nfs4")

    async with open_core(home) as core:
        async with days_ago(core, 40):
            await record_chat(core, "zqxprivate")
        assert await core.prune() == 1
        assert (await verify_log(core.log)).ok

    assert "nfs4" in core.warning and "MELLOW_HOME" in core.warning
    assert sql(home, "PRAGMA journal_mode") == [("delete",)]
    assert home.data_folder not in home.run_path.parents
    home.run_path.rmdir()
    assert not files_holding(home, "zqxprivate")


async def test_a_local_home_gets_a_write_ahead_log(home, mount):
    mount("xfs")

    assert await prepare(home.log_file) is None
    assert sql(home, "PRAGMA journal_mode") == [("wal",)]


async def test_an_sqlite_that_is_too_old_is_refused_before_a_log_is_made(home, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr("sqlite3.sqlite_version", "3.31.1")

    with pytest.raises(UsageError, match=r"needs SQLite 3\.34 or newer.* has 3\.31\.1"):
        await prepare(home.log_file)
    assert not home.log_file.exists()


def test_a_network_file_system_is_recognised_in_the_mounts_of_macos(tmp_path, monkeypatch):
    mounts = (
        "/dev/disk3s1s1 on / (apfs, sealed, local, read-only, journaled)\n"
        "map auto_home on /System/Volumes/Data/home (autofs, automounted, nobrowse)\n"
        "//me@nas/team on /Volumes/Team (old) (smbfs, nodev, nosuid, mounted by me)\n"
        "nas:/export on /Volumes/export (nfs)\n"
    )
    monkeypatch.setattr("mellow.base.home.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr("mellow.base.home.MOUNT_TABLE", tmp_path / "absent")
    monkeypatch.setattr("mellow.base.home._output_of_mount", lambda: mounts)

    places = ("/Volumes/Team (old)/a.db", "/Volumes/export/mellow/a.db", "/Users/me/a.db")
    assert [network_file_system(Path(place)) for place in places] == ["smbfs", "nfs", None]
