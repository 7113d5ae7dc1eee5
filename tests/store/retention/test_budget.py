"""The log's size: what takes it, and the budget that a user may set."""

import pytest

from mellow.base.settings import LogSettings
from mellow.formats.verify import verify_log
from mellow.store.read.sizes import file_size
from mellow.store.retention import schedule
from tests.support.command import mellow
from tests.support.logfiles import found, seqs, written
from tests.support.settings import write_settings
from tests.support.traffic import archive, record_chat, record_http
from tests.support.waiting import eventually

MB = 2**20


async def download(core, count):
    for number in range(count):
        body = archive(MB // 2, seed=number)
        await record_http(core, f"http://files.test/{number}.tar", response=body)
    await written(core)


@pytest.mark.parametrize("typed", ["2GB", " 2 gb ", "2G", "2 GiB", "2048MB", "2.0 GB"])
def test_a_size_as_people_type_it(typed):
    assert LogSettings.model_validate({"max_size": typed}).max_size == 2**31


@pytest.mark.parametrize("typed", [500, "500", "0MB", "0.5MB", "-1GB", "2,5GB", True, "10KB"])
def test_a_size_that_may_be_a_slip_is_refused(typed):
    with pytest.raises(ValueError, match="at least 1 MB"):
        LogSettings.model_validate({"max_size": typed})


async def test_the_size_is_broken_down_and_a_request_counts_for_its_first_sender(core):
    await record_chat(core)
    await download(core, 4)
    upload = archive(MB)
    for host in ("first", "second"):
        await record_http(core, f"http://{host}.test/", method="POST", body=upload)
    await written(core)

    measured = (await mellow("log", "--size", "--json")).json

    groups = [(one["name"], one["records"], round(one["size"] / MB)) for one in measured["groups"]]
    assert groups[:2] == [("files.test", 4, 2), ("first.test", 1, 1)]
    assert ("second.test", 1, 0) in groups
    assert (measured["records"], measured["largest"][0]["seq"]) == (7, 6)
    assert "2.0 MB          4  http files.test" in (await mellow("log", "--size")).out


async def test_only_a_budget_deletes_early_and_the_oldest_go_first(core, home):
    await download(core, 12)
    assert await core.prune() == 0

    write_settings(home, '[log]\nmax_size = "4MB"')
    await core.prune()

    assert await seqs(core, "kind:http") == list(range(7, 13))
    assert file_size(home.log_file) < 4 * MB
    [note] = await found(core, "tool:prune")
    assert note.summary == "Pruned 6 records to keep the log under 4.0 MB"
    assert (await verify_log(core.log)).ok


async def test_a_running_process_keeps_the_budget(core, home, monkeypatch):
    monkeypatch.setattr(schedule, "BUDGET_SECONDS", 0)
    write_settings(home, '[log]\nmax_size = "1MB"')
    await core.recorder.apply_policy()

    await download(core, 6)

    await eventually(lambda: file_size(home.log_file) < MB)
    assert await found(core, "tool:prune")


async def test_a_resent_body_larger_than_the_budget_does_not_prune_for_ever(core, home):
    upload = archive(2 * MB)
    for _ in range(3):
        await record_http(core, method="POST", body=upload)
    await written(core)
    write_settings(home, '[log]\nmax_size = "1MB"')

    await core.prune()

    assert (await found(core, "kind:http"), file_size(home.log_file) < MB) == ([], True)
    assert (await verify_log(core.log)).ok
