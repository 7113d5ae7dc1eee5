import asyncio
from dataclasses import replace

import pytest

from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.core import open_core
from mellow.formats.export import Selection, export
from mellow.formats.importing import import_file, load_for_viewing
from mellow.formats.verify import verify_log
from mellow.store.filters.parser import parse_filter
from mellow.store.opening import open_for_reading
from tests.support.logfiles import files_holding, found, seqs, sql, written
from tests.support.settings import write_settings
from tests.support.traffic import record_chat, record_http
from tests.support.waiting import logged


@pytest.fixture
def elsewhere(tmp_path):
    home = Home.at(tmp_path / "elsewhere")
    write_settings(home)
    return home


@pytest.fixture
async def receiver(elsewhere):
    async with open_core(elsewhere) as core:
        yield core


async def test_records_arrive_whole_as_imports_and_join_the_chain(filled, exported, receiver):
    originals, steps = await logged(filled), []

    added = await import_file(receiver, await exported(), progress=lambda *step: steps.append(step))

    *imported, note = await logged(receiver)
    assert added == 5 and note.record.summary.startswith("Imported 5 records from ")
    for (record, content), (was, held) in zip(imported, originals, strict=True):
        assert record == was._replace(source="import", recorded_us=record.recorded_us)
        assert replace(content, masks=()) == replace(held, masks=())
    assert await seqs(receiver, "ab-100") == [1]
    assert await seqs(receiver, "quite") == [3]
    assert steps == sorted(steps) and steps[-1][0] == steps[-1][1]
    assert (await verify_log(receiver.log)).ok


async def test_imported_masks_name_no_variable(filled, exported, receiver):
    await import_file(receiver, await exported())

    [original], [imported] = [(await logged(core))[0].content.masks for core in (filled, receiver)]
    assert original.variable == "SHOP_API_KEY"
    assert imported == original._replace(variable=None)


async def test_importing_twice_or_at_once_adds_each_record_once(exported, receiver):
    path = await exported()

    assert sum(await asyncio.gather(*(import_file(receiver, path) for _ in range(2)))) == 5
    assert await import_file(receiver, path) == 0
    assert await receiver.log.count() == 6


async def test_a_failing_chain_adds_nothing(exported, rewrite, receiver):
    path = await exported()
    rewrite(path, lambda lines: lines[5].update(status=500))

    with pytest.raises(MellowError, match=r"nothing was imported\. Record #5 was edited"):
        await import_file(receiver, path)
    assert await receiver.log.count() == 0


async def test_the_content_policy_holds_for_imports(exported, receiver, elsewhere):
    write_settings(elsewhere, '[log]\ncontent = "metadata"')

    await import_file(receiver, await exported())

    assert not files_holding(elsewhere, "ab-100")


async def test_records_without_content_arrive_as_withheld(exported, receiver):
    await import_file(receiver, await exported(content=False))

    assert [record.withheld for record in await found(receiver, "source:import")] == [True] * 5


async def test_many_records_are_imported_in_batches(core, receiver, tmp_path):
    for number in range(450):
        await record_chat(core, "opening", "reply", f"turn {number}")
    await written(core)
    await export(core, Selection(), tmp_path / "out")

    assert await import_file(receiver, tmp_path / "out") == 450
    count = "SELECT count(*) FROM pieces"
    assert sql(receiver.home, count) == sql(core.home, count)


async def test_viewing_shows_the_records_as_they_were(filled, exported, elsewhere):
    verdict = await load_for_viewing(await exported("kind:model"), elsewhere)

    async with open_for_reading(elsewhere) as log:
        assert await log.page(limit=9) == await found(filled, "kind:model")
        assert [record.seq for record in await log.page(parse_filter("quite"), limit=9)] == [3]
        assert await log.head_seq() == 5
    assert verdict.ok


async def test_search_finds_every_viewed_record_however_far_apart(core, elsewhere, tmp_path):
    for number in range(2100):
        await record_http(core, response=b"rare" if number % 700 == 1 else b"usual")
    await written(core)
    await export(core, Selection("rare"), tmp_path / "out")

    await load_for_viewing(tmp_path / "out", elsewhere)

    async with open_for_reading(elsewhere) as log:
        assert await log.page(parse_filter("rare"), limit=9) == await found(core, "rare kind:http")
        assert await log.count() == 3


async def test_viewing_shows_what_it_can_of_a_file_that_fails(exported, rewrite, elsewhere):
    def spoil(lines):
        lines[2].update(status=404, summary="\ud83d", input_tokens=2**70)
        lines[3:] = [lines[5], "nonsense", lines[5], lines[3] | {"seq": 5}, lines[4]]

    path = await exported()
    rewrite(path, spoil)

    verdict = await load_for_viewing(path, elsewhere)

    assert verdict.fault.seq == 2
    rows = sql(elsewhere, "SELECT seq, status FROM records ORDER BY seq")
    assert rows == [(1, 200), (2, 404), (4, 500), (5, 200)]
