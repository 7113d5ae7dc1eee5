"""A step's role, label and gist: as content, in the chain, and from the files of version 1."""

import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.home import Home
from mellow.base.records import FIELDS_SINCE_VERSION_2, ROLE_PREFIXES
from mellow.capture.context import Context
from mellow.core import open_core
from mellow.formats.export import Selection, export
from mellow.formats.importing import import_file
from mellow.formats.jsonl import as_version_1
from mellow.formats.verify import verify_export, verify_log
from mellow.store.migrations import record_from_values
from mellow.store.opening import open_for_reading
from mellow.store.schema import SCHEMA
from tests.support.leaks import assert_nowhere
from tests.support.logfiles import sql, written
from tests.support.logs import append, made_up
from tests.support.settings import write_settings
from tests.support.strangers_verifier import first_bad_seq
from tests.support.traffic import record_http
from tests.support.waiting import logged

SECRET = "Zk8qW3vXp7Lm2Rt9"
STEPS = [
    made_up(kind="span", replay_of="a1").with_label("f()", "reused").with_gist("1"),
    made_up(kind="span", replay_of="a1").with_label("smol: Hi", "resent"),
    made_up(kind="span", replay_of="a1", tool="f").with_label("f()", "given").with_gist("2"),
    made_up(kind="span", source="otlp").with_label("reused: by the program").with_gist("3"),
    made_up(tool="f").with_label(f"f({'x' * 200})", "repeat").with_gist("y" * 200),
    made_up(kind="run").with_label("python a.py", "replay").with_gist("a → b"),
    made_up(kind="run", agent="replay").with_label("Replay: Hi").with_gist("Hello"),
    made_up(kind="sampling").with_label("Attempt 1 of 2 (rejection)", "rejection"),
    made_up(kind="channel").with_label("Slack", "delivery").with_gist("sent"),
    made_up(kind="channel").with_label("Slack", "acknowledgment").with_gist("acknowledged"),
    made_up(kind="workspace").with_label("team", "agent-list").with_gist("shop"),
    made_up(kind="mcp").with_label("tools/list shop", "tool-list").with_gist("stock"),
    made_up(kind="mcp", tool="stock").with_label("stock(n=1)", "tool-call").with_gist("4"),
    made_up("smol → f()", kind="model"),
    made_up("Policy changed: 30d → 7d", kind="system", tool="policy"),
]


def parts(records):
    return [(record.role, record.label, record.gist, record.summary) for record in records]


async def record_step(core, label, result):
    step = await core.capture.step(Context("cli"), "channel", label, role="delivery")
    step.finish("ok", result)
    await written(core)


@given(st.text(max_size=300), st.text(max_size=300), st.sampled_from([None, *ROLE_PREFIXES]))
def test_the_label_and_the_gist_are_always_parts_of_the_summary(label, result, role):
    record = made_up().with_label(label, role)
    assert record.summary_holds_its_parts and record.with_gist(result).summary_holds_its_parts


def test_an_arrow_in_a_label_is_not_taken_for_the_start_of_the_result():
    record = made_up().with_label('route(way="A → B")').with_gist("5 km")
    assert (record.title, record.gist) == ('route(way="A → B")', "5 km")


async def test_they_are_masked(core):
    key = "sk-proj-Zq81LmXw02PdRt55KcAa17Bb"
    await record_step(core, f"to {key}", f"from {key}")
    [(record, _)] = await assert_nowhere(core, key)
    assert record.label.startswith("to __masked_") and record.gist.startswith("from __masked_")


async def test_the_metadata_policy_keeps_only_the_role(core, home):
    write_settings(home, '[log]\ncontent = "metadata"')
    await core.recorder.apply_policy()
    await record_step(core, "walrus", "walrus")
    *_, (record, _) = await assert_nowhere(core, "walrus", 2)
    assert record.role == "delivery"


@pytest.mark.parametrize("format", ["jsonl", "csv", "md"])
async def test_an_export_without_content_leaves_them_out(core, tmp_path, format):
    await record_step(core, "walrus", "walrus")
    await export(core, Selection(), tmp_path / "out", format=format, content=False)
    text = (tmp_path / "out").read_text()
    assert "walrus" not in text and "delivery" in text


async def test_an_export_masks_a_secret_in_them_that_became_known_later(home, tmp_path):
    async with open_core(home) as core:
        await record_step(core, f"to {SECRET}", f"from {SECRET}")
        await record_http(core, headers=[("X-Api-Key", SECRET)])
        await written(core)
        assert sql(home, "SELECT label FROM records WHERE seq = 1") == [(f"to {SECRET}",)]
        await export(core, Selection(), tmp_path / "out")
    assert SECRET not in (tmp_path / "out").read_text()
    assert (await verify_export(tmp_path / "out")).ok


@pytest.mark.parametrize("field", ["label", "gist"])
async def test_an_edit_to_one_does_not_verify(core, home, tmp_path, field):
    await record_step(core, "Slack", "sent")
    await export(core, Selection(), tmp_path / "out")
    manifest, line = map(json.loads, (tmp_path / "out").read_text().splitlines())
    (tmp_path / "out").write_text(f"{json.dumps(manifest)}\n{json.dumps(line | {field: 'x'})}\n")
    sql(home, f"UPDATE records SET {field} = 'x' WHERE seq = 1")

    assert "not a part of its summary" in str((await verify_export(tmp_path / "out")).fault)
    assert "not a part of its summary" in str((await verify_log(core.log)).fault)
    assert first_bad_seq(tmp_path / "out") == 1


async def test_a_log_of_version_1_gains_them_and_still_verifies(home, tmp_path):
    new = Home.at(tmp_path / "new")
    await append(new, STEPS)
    home.data_folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(home.log_file, isolation_level=None)) as db:
        db.executescript(SCHEMA)
        db.execute("ATTACH ? AS new", [str(new.log_file)])
        for table in ("records", "contents", "chain"):
            columns = ", ".join(row[1] for row in db.execute(f"PRAGMA main.table_info({table})"))
            db.execute(f"DELETE FROM main.{table}")
            db.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")

    async with open_for_reading(home) as log:
        assert parts(await log.page(limit=100)) == parts(STEPS)
        assert (await verify_log(log)).ok


async def test_an_export_of_version_1_gains_them(core, tmp_path):
    source = Home.at(tmp_path / "source")
    await append(source, STEPS)
    async with open_core(source) as other:
        await export(other, Selection(), tmp_path / "out")
    manifest, *lines = map(json.loads, (tmp_path / "out").read_text().splitlines())
    old = [manifest | {"format_version": 1}, *map(as_version_1, lines)]
    (tmp_path / "out").write_text("".join(f"{json.dumps(line)}\n" for line in old))

    await import_file(core, tmp_path / "out")

    imported = [record for record, _ in await logged(core) if record.source == "import"]
    assert parts(imported) == parts(STEPS)


def test_a_spooled_record_of_version_1_gains_them():
    values = [tuple(record)[: -len(FIELDS_SINCE_VERSION_2)] for record in STEPS]
    assert list(map(record_from_values, values)) == STEPS
