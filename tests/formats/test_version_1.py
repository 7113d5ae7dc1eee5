"""Files that version 1 of the formats wrote. If one of these fails, a format has changed."""

import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from mellow.base import clock
from mellow.base.errors import UsageError
from mellow.base.home import Home
from mellow.base.records import FIELDS_SINCE_VERSION_2, Record
from mellow.base.units import DAY, now
from mellow.core import open_core
from mellow.formats.export import Selection, export
from mellow.formats.importing import import_file
from mellow.formats.jsonl import as_version_1
from mellow.formats.verify import verify_export, verify_log
from mellow.store import migrations
from mellow.store.database import prepare
from mellow.store.errors import LogError
from mellow.store.opening import open_for_reading
from mellow.store.retention import pruning
from mellow.store.write.writer import LogWriter
from tests.support.exports import export_lines
from tests.support.logfiles import found, sql
from tests.support.settings import write_settings
from tests.support.strangers_verifier import first_bad_seq
from tests.support.traffic import record_chat

SAMPLES = Path(__file__).with_name("v1")
EXPORTS = {"export.jsonl": ("", True), "export-no-content.jsonl": ("-kind:system", False)}


@pytest.fixture
def old(home):
    with tarfile.open(SAMPLES / "log.tar.xz") as archive:
        archive.extractall(home.data_folder, filter="data")
    write_settings(home, '[log]\nretention = "forever"')
    return home


def lines(path):
    return export_lines(path.read_text("utf-8"))


def schema(home):
    definitions = sql(home, "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY name")
    return [re.sub(r"--.*", "", definition).split() for (definition,) in definitions]


def test_the_sample_has_something_in_every_table_and_column(old):
    tables = [name for (name,) in sql(old, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    fields = [field for field in Record._fields if field not in FIELDS_SINCE_VERSION_2]
    [counts] = sql(old, f"SELECT {', '.join(f'count({f})' for f in fields)} FROM records")

    assert [table for table in tables if not sql(old, f"SELECT 1 FROM {table}")] == []
    assert all(counts)


async def test_an_upgraded_log_has_the_tables_of_a_new_one(old, tmp_path):
    new = Home.at(tmp_path / "new")
    await prepare(new.log_file)
    await prepare(old.log_file)

    assert sql(new, "PRAGMA user_version") == sql(old, "PRAGMA user_version") == [(2,)]
    assert schema(new) == schema(old)


async def test_a_jump_of_the_clock_is_remembered_through_the_upgrade(old):
    jumped = f"clock_us = {now()}, doubted_us = {400 * DAY}"
    sql(old, f"UPDATE sightings SET {jumped}, doubted_until_us = lived_us + {20 * DAY}")
    await prepare(old.log_file)

    assert clock.expiry_cutoff(30 * DAY, clock.recent_jumps(old.data_folder)) <= now() - 430 * DAY


def test_several_processes_may_upgrade_the_log_at_once(old):
    before = sql(old, "SELECT * FROM records")
    program = (
        "import asyncio, pathlib, sys; from mellow.store.database import prepare;"
        "print(flush=True); input(); asyncio.run(prepare(pathlib.Path(sys.argv[1])))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", program, old.log_file]
    processes = [subprocess.Popen(command, **pipes, bufsize=0) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    for process in processes:
        process.communicate()

    assert [process.returncode for process in processes] == [0, 0, 0]
    assert [row[: len(before[0])] for row in sql(old, "SELECT * FROM records")] == before


async def test_an_upgrade_that_fails_halfway_changes_nothing(old, monkeypatch):
    before = schema(old)
    monkeypatch.setitem(migrations.MIGRATIONS, 2, [*migrations.MIGRATIONS[2], "DROP TABLE absent"])

    with pytest.raises(LogError):
        await prepare(old.log_file)
    assert (schema(old), sql(old, "PRAGMA user_version")) == (before, [(1,)])


async def test_a_read_only_log_is_refused_and_untouched(old, monkeypatch):
    before = old.log_file.read_bytes()
    monkeypatch.setattr("os.access", lambda *_: False)  # Permissions do not stop root.

    with pytest.raises(UsageError, match="must be upgraded to 2, but it is read-only"):
        await prepare(old.log_file)
    assert old.log_file.read_bytes() == before


async def test_the_log_verifies_catches_up_and_goes_on(old):
    async with open_core(old) as core:
        late = await core.log.query("SELECT summary FROM records ORDER BY seq DESC LIMIT 3")
        assert [summary for (summary,) in late] == [
            "a long call",
            "3 records could not be logged: the disk was full",
            "a spooled call",
        ]
        assert len(await found(core, "outlives")) == 1
        await record_chat(core)
        await core.prune()
    async with open_for_reading(old) as log:
        assert (await verify_log(log, against=SAMPLES / "export.jsonl")).ok


async def test_the_same_words_are_indexed_since_pruning_must_name_them_again(old):
    terms = "SELECT term, doc, offset FROM search_terms ORDER BY 1, 2, 3"
    before = sql(old, terms)
    await prepare(old.log_file)

    async with LogWriter.open(old.log_file) as writer:
        await writer.write(pruning.empty_index)
        assert not sql(old, terms)
        await writer.write(lambda db: pruning.index_some(old.log_file, db))

    assert sql(old, terms) == before


@pytest.mark.parametrize("name", EXPORTS)
async def test_an_export_verifies_and_imports(core, name):
    verdict = await verify_export(SAMPLES / name)

    assert (verdict.ok, verdict.left_out > 0) == (True, name != "export.jsonl")
    assert await import_file(core, SAMPLES / name) == verdict.records
    assert first_bad_seq(SAMPLES / name) is None


async def test_an_export_may_not_hold_the_fields_of_a_later_format(tmp_path):
    manifest, first, *rest = lines(SAMPLES / "export.jsonl")
    changed = [manifest, first | {"cost_is_lower_bound": False}, *rest]
    (tmp_path / "changed").write_text("".join(f"{json.dumps(line)}\n" for line in changed))

    assert "cost_is_lower_bound" in str((await verify_export(tmp_path / "changed")).fault)


@pytest.mark.parametrize("name", EXPORTS)
async def test_the_same_records_are_exported_in_the_same_way(old, tmp_path, name):
    (condition, content), (manifest, *sample) = EXPORTS[name], lines(SAMPLES / name)
    async with open_core(old) as core:
        await export(core, Selection(condition), tmp_path / name, content=content)

    new_manifest, *new = lines(tmp_path / name)
    assert list(map(as_version_1, new[: len(sample)])) == sample
    assert first_bad_seq(tmp_path / name) is None
    assert (new_manifest.keys(), new_manifest["format_version"]) == (manifest.keys(), 2)


async def test_old_costs_are_corrected_and_the_log_still_verifies(old):
    azure = "https://shop.openai.azure.com/openai/deployments/gpt-4/chat/completions"
    answer = {"model": "gpt-4o-mini", "usage": {"prompt_tokens": 100_000, "completion_tokens": 0}}
    async with open_core(old) as core:
        await record_chat(core, model="gpt-4", url=azure, response=json.dumps(answer).encode())
    # As version 1 priced it, and as the upgrade leaves it.
    sql(old, "UPDATE records SET cost = 3 WHERE model = 'gpt-4'")
    sql(old, "INSERT INTO repricing SELECT head_seq FROM chain")

    async with open_for_reading(old) as log:
        assert (await verify_log(log)).ok

    costs = dict(sql(old, "SELECT model, cost FROM records WHERE cost NOT NULL"))
    assert costs == {"gpt-4": pytest.approx(0.015), "big": 0.0125}
    assert not sql(old, "SELECT * FROM repricing")
