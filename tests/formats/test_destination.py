import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mellow.base.errors import UsageError
from mellow.formats.destination import writing_whole
from tests.support.command import mellow

FORMATS = ["jsonl", "csv", "md", "har"]
KILLED_WHILE_WRITING = """
import os, pathlib, sys
from mellow.formats.destination import writing_whole
if sys.argv[2] == "named":
    vars(os).pop("O_TMPFILE", None)
with writing_whole(pathlib.Path(sys.argv[1])) as file:
    print("half", file=file, flush=True)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def kill_an_export(path, draft):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, path, draft])
    assert killed.returncode == -signal.SIGKILL


@pytest.mark.parametrize("content", [True, False])
@pytest.mark.parametrize("format", FORMATS)
async def test_an_earlier_export_is_replaced(exported, format, content):
    earlier = (await exported(format=format, content=content)).read_bytes()

    assert (await exported("kind:model")).read_bytes() != earlier


@pytest.mark.parametrize("format", FORMATS)
async def test_an_export_that_an_editor_saved_again_is_still_one(exported, format):
    path = await exported(format=format)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")

    assert (await exported()).read_bytes().startswith(b"{")


@pytest.mark.parametrize(
    "work",
    [
        b"# My notes\n",
        b"# Mellow export\n\nMy notes on it\n",
        b"# Mellow report: `shop`\n\nFilled in by me\n",
        b'{"log":{"version":"1.2","creator":{"name":"Firefox"}}}',
        b"id,name\n1,plums\n",
        b"\0\xff\xfe",
    ],
)
async def test_other_work_is_replaced_only_on_request(exported, tmp_path, work):
    (tmp_path / "notes").write_bytes(work)
    (tmp_path / "link").symlink_to("notes")
    for name in ("notes", "link"):
        with pytest.raises(UsageError, match=r"not an earlier export.*--force"):
            await exported(name=name)
    assert (tmp_path / "notes").read_bytes() == work

    assert b"mellow-export" in (await exported(name="notes", replace=True)).read_bytes()


async def test_an_empty_file_is_replaced(exported, tmp_path):
    (tmp_path / "out.jsonl").touch()

    assert (await exported()).read_bytes()


def test_a_file_that_appears_during_an_export_is_kept(folder):
    with pytest.raises(UsageError), writing_whole(folder / "notes.md"):
        (folder / "notes.md").write_text("Mine")

    assert [path.read_text() for path in folder.iterdir()] == ["Mine"]


@pytest.mark.slow
async def test_the_command_needs_force(filled, folder):
    notes = folder / "notes.md"
    notes.write_text("Mine")

    assert (await mellow("export", "-o", notes)).status == 2
    assert notes.read_text() == "Mine"
    assert (await mellow("export", "-o", notes, "--force")).status == 0
    assert notes.read_text().startswith("# Mellow export")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
def test_a_killed_export_leaves_nothing(folder):
    kill_an_export(folder / "out.jsonl", "unnamed")

    assert list(folder.iterdir()) == []


def test_where_a_draft_needs_a_name_the_next_export_removes_a_dead_one(folder, monkeypatch):
    monkeypatch.setattr("mellow.formats.destination._OPEN_FILES", Path("/absent"))
    kill_an_export(folder / "killed", "named")
    assert len(list(folder.iterdir())) == 1

    with writing_whole(folder / "slow"), writing_whole(folder / "quick"):
        pass

    assert sorted(path.name for path in folder.iterdir()) == ["quick", "slow"]
