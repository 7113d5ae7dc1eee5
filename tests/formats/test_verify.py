import asyncio
import json
import shutil

import pytest

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import Home
from mellow.core import open_core
from mellow.formats import jsonl_reader
from mellow.formats.verify import verify_export, verify_log
from mellow.store.chain import CHAINED_FIELDS
from mellow.store.locks import head_file
from tests.support.logfiles import sql, written
from tests.support.settings import write_settings
from tests.support.strangers_verifier import first_bad_seq
from tests.support.traffic import record_chat

CUT_THE_END = (
    "DELETE FROM records WHERE seq > 3; DELETE FROM contents WHERE seq > 3;"
    "UPDATE chain SET head_seq = 3, head_hash = (SELECT hash FROM contents WHERE seq = 3)"
)
CUT_THE_START = (
    "UPDATE chain SET anchor_seq = 2, anchor_hash = (SELECT hash FROM contents WHERE seq = 2);"
    "DELETE FROM records WHERE seq <= 2; DELETE FROM contents WHERE seq <= 2"
)
SWAP = ";".join(
    f"UPDATE {table} SET seq = {new} WHERE seq = {old}"
    for table in ("records", "contents")
    for old, new in ((2, 99), (4, 2), (99, 4))
)


def tamper(home, script):
    for statement in script.split(";"):
        sql(home, statement)


def fault(verdict):
    assert not verdict.ok
    assert verdict.fault.seq is None or f"#{verdict.fault.seq}" in verdict.lines()[1]
    return verdict.fault.problem, verdict.fault.seq


async def test_an_honest_log_verifies_and_the_wording_says_what_that_means(filled):
    steps = []
    verdict = await verify_log(filled.log, progress=lambda *step: steps.append(step))

    assert verdict.lines()[0] == "The log is intact: 5 records, #1 to #5."
    assert "not say whether an answer was right" in verdict.lines()[-1]
    assert steps[-1] == (5, 5)


async def test_an_empty_log_verifies(core):
    assert (await verify_log(core.log)).lines()[0] == "The log is intact, and empty."


async def test_an_edit_to_any_column_is_found(filled, home):
    links = ("trace_id", "parent_id", "replay_of", "inferred", "observed_parent_id")
    for column in [*CHAINED_FIELDS[1:], *links, "url", "summary", "error", "withheld"]:
        [(was,)] = sql(home, f"SELECT {column} FROM records WHERE seq = 3")
        for edit in (7, b"blob"):
            sql(home, f"UPDATE records SET {column} = ? WHERE seq = 3", edit)
            assert fault(await verify_log(filled.log)) == ("edited", 3), column
        sql(home, f"UPDATE records SET {column} = ? WHERE seq = 3", was)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("UPDATE contents SET response = x'0041' WHERE seq = 4", ("edited", 4)),
        ("UPDATE contents SET envelope = x'01ff' WHERE seq = 2", ("edited", 2)),
        ("UPDATE contents SET hash = 'text' WHERE seq = 2", ("edited", 2)),
        ("UPDATE pieces SET data = x'0041' WHERE data LIKE '%sure?%' OR id = 5", ("edited", 3)),
        ("DELETE FROM pieces WHERE id = 2", ("edited", 1)),
        ("DELETE FROM contents WHERE seq = 2", ("edited", 2)),
        ("DELETE FROM records WHERE seq = 2", ("missing", 2)),
        ("DELETE FROM records WHERE seq > 3", ("cut off", 4)),
        ("UPDATE chain SET head_seq = 4", ("edited", 5)),
        (CUT_THE_END, ("cut off", 4)),
        (CUT_THE_START, ("missing", 1)),
        (SWAP, ("reordered", 2)),
    ],
)
async def test_the_first_bad_record_of_the_log_is_named(filled, home, script, expected):
    tamper(home, script)

    assert fault(await verify_log(filled.log)) == expected


async def test_a_cut_end_is_still_found_after_more_is_recorded_until_a_clear(filled, home):
    tamper(home, CUT_THE_END)
    for _ in range(4):
        await record_chat(filled)
    await written(filled)

    assert fault(await verify_log(filled.log)) == ("cut off", 4)
    await filled.clear()
    assert (await verify_log(filled.log)).ok


async def test_an_earlier_export_catches_a_cut_end_when_the_head_file_is_gone(exported, filled):
    earlier = await exported()
    tamper(filled.home, CUT_THE_END)
    head_file(filled.log.path).unlink()

    assert "head file is missing" in " ".join((await verify_log(filled.log)).lines())
    assert fault(await verify_log(filled.log, against=earlier)) == ("cut off", 4)


async def test_an_earlier_export_names_where_a_chain_was_rebuilt(exported, filled):
    earlier = await exported("kind:model", content=False)
    assert (await verify_log(filled.log, against=earlier)).ok
    tamper(filled.home, CUT_THE_END)
    head_file(filled.log.path).unlink()
    for _ in range(3):
        await record_chat(filled)
    await written(filled)
    later = await exported(name="later.jsonl")

    assert (await verify_log(filled.log)).ok
    assert fault(await verify_log(filled.log, against=earlier)) == ("rebuilt", 4)
    assert fault(await verify_export(later, against=earlier)) == ("rebuilt", 4)


async def test_a_log_swapped_for_another_does_not_match_the_head_file(filled, tmp_path):
    other = Home.at(tmp_path / "other")
    write_settings(other)
    async with open_core(other) as core:
        for _ in range(6):
            await record_chat(core)
        await written(core)
        shutil.copy(head_file(filled.log.path), head_file(other.log_file))

        assert fault(await verify_log(core.log)) == ("rebuilt", 5)


async def test_a_comparison_that_cannot_be_made_does_not_pass(exported, filled, rewrite):
    earlier, broken = await exported("seq<3"), await exported(name="broken.jsonl")
    rewrite(broken, lambda lines: lines[2].update(status=201))

    assert fault(await verify_log(filled.log, against=broken)) == ("not comparable", None)
    await filled.clear()
    assert fault(await verify_log(filled.log, against=earlier)) == ("not comparable", None)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda lines: lines[3].update(status=500), ("edited", 3)),
        (lambda lines: lines[3].update(summary="fine"), ("edited", 3)),
        (lambda lines: lines[3].update(duration_ms=0.001), ("edited", 3)),
        (lambda lines: lines[2].update(url="http://shop.test/stock?sku=x"), ("edited", 2)),
        (lambda lines: lines[4]["response"].update(body="fine"), ("edited", 4)),
        (lambda lines: lines[1]["request"]["headers"].pop(), ("edited", 1)),
        (lambda lines: lines[1]["masks"][0].update(variable="HOME"), ("edited", 1)),
        (lambda lines: lines.pop(2), ("missing", 2)),
        (lambda lines: lines.pop(1), ("missing", 1)),
        (lambda lines: lines.pop(), ("cut off", 5)),
        (lambda lines: lines.insert(2, lines.pop(4)), ("reordered", 2)),
    ],
)
async def test_we_and_a_stranger_name_the_same_bad_record(exported, rewrite, change, expected):
    path = await exported()
    rewrite(path, change)

    assert fault(await verify_export(path)) == expected
    assert first_bad_seq(path) == expected[1]


@pytest.mark.parametrize(
    ("content", "change", "expected"),
    [
        (True, lambda lines: lines[3]["output"].update(text="42"), ("edited", 3)),
        (True, lambda lines: lines[3].update(approved=True), ("edited", 3)),
        (True, lambda lines: lines[3].update(kind="unheard-of"), ("edited", 3)),
        (True, lambda lines: lines.insert(3, ["text"]), ("edited", 3)),
        (True, lambda lines: lines.insert(3, lines[2]), ("reordered", 2)),
        (True, lambda lines: lines[0].update(models=["other"]), ("edited", None)),
        (True, lambda lines: lines[0].update(records=4), ("missing", None)),
        (True, lambda lines: lines[0].update(content=False), ("edited", 1)),
        (False, lambda lines: lines[3].update(summary="all fine"), ("edited", 3)),
        (False, lambda lines: lines[2].update(url="http://shop.test/stock?x"), ("edited", 2)),
    ],
)
async def test_nothing_that_a_reader_sees_escapes_the_check(
    exported, rewrite, content, change, expected
):
    path = await exported(content=content)
    rewrite(path, change)

    assert fault(await verify_export(path)) == expected


async def test_any_value_of_any_field_gives_a_verdict(exported):
    path = await exported("seq:3")
    *start, last = path.read_text().splitlines(keepends=True)
    line = json.loads(last)
    for name in line.keys() - {
        "cost",
        "cost_is_lower_bound",
        "role",
        "conversation_id",
        "duplicate_of",
    }:
        for value in (None, "", "\ud83d", [], [[1]], {"body": 1}, 10**400, 1e999, -1, True):
            path.write_text("".join([*start, json.dumps(line | {name: value}), "\n"]))
            assert (await verify_export(path)).ok == (repr(value) == repr(line[name])), (
                name,
                value,
            )


async def test_a_file_that_ends_mid_line_is_cut_off(exported):
    path = await exported()
    path.write_bytes(path.read_bytes()[:-40])

    assert fault(await verify_export(path)) == ("cut off", 5)


async def test_a_line_is_read_whole_up_to_the_limit_and_refused_past_it(exported, monkeypatch):
    path = await exported()
    monkeypatch.setattr(jsonl_reader, "_CHUNK_SIZE", 7)
    assert (await verify_export(path)).ok
    monkeypatch.setattr(jsonl_reader, "_LONGEST_LINE", 100)
    with pytest.raises(UsageError, match="a line of over 100 B"):
        await verify_export(path)


async def test_an_export_verifies_as_editors_and_jq_save_it(exported):
    path = await exported()
    lines = [
        json.dumps(json.loads(line), sort_keys=True) for line in path.read_bytes().splitlines()
    ]
    path.write_bytes(("\r\n\r\n".join(["", *lines])).encode("utf-8-sig"))

    assert (await verify_export(path)).records == 5


async def test_files_that_are_not_exports_get_a_message(exported, rewrite, tmp_path):
    with pytest.raises(UsageError, match="seems to be a table in CSV"):
        await verify_export(await exported(name="out.csv", format="csv"))
    with pytest.raises(UsageError, match="Cannot read"):
        await verify_export(tmp_path / "absent")
    path = await exported()
    rewrite(path, lambda lines: lines[0].pop("chain"))
    with pytest.raises(MellowError, match="its chain is missing or wrong"):
        await verify_export(path)
    rewrite(path, lambda lines: lines[0].update(format_version=999))
    with pytest.raises(UsageError, match="newer Mellow"):
        await verify_export(path)


async def test_a_log_verifies_while_it_is_written_and_cleared(filled):
    for _ in range(5):
        await record_chat(filled)
        verdict, _ = await asyncio.gather(verify_log(filled.log), filled.clear())
        assert verdict.ok
