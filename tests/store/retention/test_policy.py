import asyncio

import pytest

from mellow.capture.context import Context
from mellow.core import open_core
from mellow.formats.export import Selection, export
from mellow.formats.verify import verify_log
from mellow.store.retention import schedule
from tests.support.logfiles import days_ago, files_holding, found, seqs
from tests.support.settings import write_settings
from tests.support.traffic import record_chat, record_http
from tests.support.waiting import eventually


async def changes(core):
    return [record.summary for record in await found(core, "kind:system tool:policy")]


async def test_the_defaults_are_no_change(core, home):
    write_settings(home, '[log]\nretention = "30 days"\ncontent = "Full"')

    await core.recorder.apply_policy()

    assert await seqs(core) == []


async def test_a_change_is_recorded_once_however_many_see_it(core, home):
    async with open_core(home) as other:
        write_settings(home, '[log]\nretention = "forever"\ncontent = "metadata"')
        await record_chat(other)
        await asyncio.gather(core.recorder.apply_policy(), other.recorder.apply_policy())
    async with open_core(home) as later:
        await later.recorder.apply_policy()

    expected = "Policy changed: retention 30d → forever, content full → metadata"
    assert await changes(core) == [expected]


async def test_an_edit_is_noticed_by_an_idle_process(home, monkeypatch):
    monkeypatch.setattr(schedule, "LOOK_SECONDS", 0.01)
    async with open_core(home, "server") as core:
        write_settings(home, '[log]\nretention = "7d"')

        assert await eventually(lambda: changes(core)) == ["Policy changed: retention 30d → 7d"]


async def test_lowering_retention_deletes_at_once_and_can_be_counted_first(core, home):
    for days in (20, 10, 1):
        async with days_ago(core, days):
            await record_chat(core)
    would_delete = core.recorder.retention.would_delete
    assert [await would_delete(days) for days in (None, 30, 15, 5, 0.5)] == [0, 0, 1, 2, 3]

    write_settings(home, '[log]\nretention = "5d"')
    await core.recorder.apply_policy()

    assert await seqs(core, "kind:model") == [3]


@pytest.mark.parametrize("half_saved", [None, "", "[log]\nretention = "])
async def test_a_half_saved_file_does_not_bring_back_the_defaults(core, home, half_saved):
    write_settings(home, '[log]\nretention = "forever"\ncontent = "metadata"')
    async with days_ago(core, 400):
        await record_chat(core)
    home.settings_file.unlink()
    if half_saved is not None:
        home.settings_file.write_text(half_saved)

    assert await core.prune() == 0
    await record_chat(core)

    assert [record.withheld for record in await found(core, "kind:model")] == [True, True]


async def test_under_metadata_no_file_holds_any_content(core, home, tmp_path):
    write_settings(home, '[log]\ncontent = "metadata"')
    await record_chat(core, "a1zqx", answer="b2zqx")
    url = "http://127.0.0.1:9/stock?q=c3zqx"
    await record_http(core, url, headers=[("X-Note", "d4zqx")], status=500, response=b"e5zqx")
    step = await core.capture.step(Context("run"), "tool", "f6zqx", "g7zqx", tool="get_stock")
    step.finish("failed", "h8zqx")
    records = await found(core, "-kind:system")
    await export(core, Selection("i9zqx OR kind:model"), tmp_path / "j0zqx.jsonl")

    assert not files_holding(home, "zqx")
    assert all(record.withheld and "[withheld]" in record.summary for record in records)
    assert (records[0].model, records[0].input_tokens, records[1].status) == ("smol", 12, 500)
    assert (await verify_log(core.log)).ok
