"""Files that version 2 of the formats wrote. If one of these fails, a format has changed."""

import shutil
import tarfile
from pathlib import Path

import pytest

from mellow.base.records import Record
from mellow.core import open_core
from mellow.formats.export import Selection, export
from mellow.formats.importing import import_file
from mellow.formats.verify import verify_export, verify_log
from mellow.ingest.server.keys import KeyRing
from mellow.replay.pingmate.drafts import Drafts
from mellow.replay.pingmate.versions import VersionFiles
from mellow.store.content import STORED_IN_PARTS
from mellow.store.database import prepare
from mellow.store.opening import open_for_reading
from mellow.store.retention import pruning
from mellow.store.write.writer import LogWriter
from tests.formats.remake import POLICY
from tests.support.exports import export_lines
from tests.support.logfiles import found, sql
from tests.support.settings import write_settings
from tests.support.strangers_verifier import first_bad_seq
from tests.support.traffic import record_chat

SAMPLES = Path(__file__).with_name("v2")
EXPORTS = {"export.jsonl": ("", True), "export-no-content.jsonl": ("-kind:system", False)}


@pytest.fixture
def stored(home):
    with tarfile.open(SAMPLES / "log.tar.xz") as archive:
        archive.extractall(home.data_folder, filter="data")
    write_settings(home, POLICY)
    return home


def test_the_sample_has_something_in_every_table_and_column(stored):
    tables = [name for (name,) in sql(stored, "SELECT name FROM sqlite_master WHERE type='table'")]
    [counts] = sql(
        stored, f"SELECT {', '.join(f'count({f})' for f in Record._fields)} FROM records"
    )

    # Only an upgrade from version 1 fills that one.
    assert [table for table in tables if not sql(stored, f"SELECT 1 FROM {table}")] == ["repricing"]
    assert all(counts)
    assert sql(stored, f"SELECT 1 FROM pieces WHERE is_message = {STORED_IN_PARTS}")


async def test_the_log_verifies_catches_up_and_goes_on(stored):
    async with open_core(stored) as core:
        assert len(await found(core, "spooled")) == len(await found(core, "postscript")) == 1
        await record_chat(core)
        await core.prune()
    async with open_for_reading(stored) as log:
        assert (await verify_log(log, against=SAMPLES / "export.jsonl")).ok


async def test_the_same_words_are_indexed(stored):
    terms = "SELECT term, doc, offset FROM search_terms ORDER BY 1, 2, 3"
    before = sql(stored, terms)
    await prepare(stored.log_file)

    async with LogWriter.open(stored.log_file) as writer:
        await writer.write(pruning.empty_index)
        while await writer.write(lambda db: pruning.index_some(stored.log_file, db)):
            pass

    assert sql(stored, terms) == before


@pytest.mark.parametrize("name", [*EXPORTS, "recording.jsonl"])
async def test_an_export_or_a_recording_verifies_and_imports(core, name):
    verdict = await verify_export(SAMPLES / name)

    assert (verdict.ok, first_bad_seq(SAMPLES / name)) == (True, None)
    assert await import_file(core, SAMPLES / name) == verdict.records


@pytest.mark.parametrize("name", EXPORTS)
async def test_the_same_records_are_exported_in_the_same_way(stored, tmp_path, name):
    condition, content = EXPORTS[name]
    async with open_core(stored) as core:
        await export(core, Selection(condition), tmp_path / name, content=content)

    _, *sample = export_lines((SAMPLES / name).read_text("utf-8"))
    _, *new = export_lines((tmp_path / name).read_text("utf-8"))
    assert new[: len(sample)] == sample


async def test_a_thread_opens_whole(core, home):
    shutil.copytree(
        SAMPLES / "threads", home.data_folder / "memory/threads", copy_function=shutil.copy
    )

    [thread] = core.runtime.memory.threads("shop")
    *events, result = core.runtime.memory.history(thread.id)

    assert (thread.title, result.text) == ("Any ab-100 left?", "42 are left.")
    assert "tool-result" in [event.type for event in events]


async def test_a_note_a_draft_its_versions_and_a_key_open_whole(home):
    with tarfile.open(SAMPLES / "small-files.tar.xz") as archive:
        archive.extractall(home.data_folder, filter="data")
    for note in (home.data_folder / "memory/notes").iterdir():
        note.touch()  # A note expires by its file's time.
    write_settings(home, POLICY)

    async with open_core(home) as core:
        masker = core.capture.caught_up_masker()
        [note] = core.runtime.memory.notes.all()
        [kept] = Drafts(home, masker).all()
        versions = await VersionFiles(home, core.log, masker).load("sample", kept.draft, None)
    [version] = versions.all
    [key] = KeyRing(home).all()

    assert note.agent == "shop" and note.text.startswith("The supplier's key is __masked_")
    assert (kept.unfinished, kept.draft.original.model) == (("body", '[{"half'), "smol")
    assert [mask.place for mask in kept.draft.masks] == ["header authorization"]
    assert b"{{word}}" in version.draft.body and version.answers[0].record.outcome == "ok"
    assert (key.name, list(key.scopes)) == ("ci", ["models"])
