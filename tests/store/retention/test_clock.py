import pytest

from mellow.base import clock
from mellow.base.units import DAY, HOUR, now
from mellow.capture.events.types import Notice
from mellow.core import open_core
from mellow.formats.verify import verify_log
from mellow.store.retention import schedule
from tests.support.logfiles import sql, written
from tests.support.settings import write_settings
from tests.support.traffic import record_http
from tests.support.waiting import eventually


class Machine:
    def __init__(self, monkeypatch):
        self.clock, self.boot, self.uptime = now(), 1, 0
        for module in ("base.clock", "store.write.writer", "store.retention.policy"):
            monkeypatch.setattr(f"mellow.{module}.now", lambda: self.clock)
        monkeypatch.setattr(clock, "uptime", lambda: (str(self.boot), self.uptime))

    def run_for(self, time):
        self.clock, self.uptime = self.clock + time, self.uptime + time

    def restart_after(self, time):
        self.clock, self.boot, self.uptime = self.clock + time, self.boot + 1, 0


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(schedule, "LOOK_SECONDS", 3600)
    return Machine(monkeypatch)


async def record(core):
    await record_http(core)
    await written(core)
    await core.recorder.retention.apply_unattended()


async def left(core):
    await core.recorder.retention.apply_unattended()
    return [seq for (seq,) in sql(core.home, "SELECT seq FROM records WHERE kind = 'http'")]


async def test_retention_applies_at_start_and_then_periodically(machine, home, monkeypatch):
    async with open_core(home) as core:
        await record(core)
    machine.run_for(31 * DAY)
    monkeypatch.setattr(schedule, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(schedule, "PRUNE_SECONDS", 0.05)

    async with open_core(home, "server"):
        await eventually(lambda: sql(home, "SELECT seq FROM records") == [(2,)])
        await eventually(lambda: not sql(home, "SELECT * FROM pruning"))
        machine.run_for(31 * DAY)
        await eventually(lambda: sql(home, "SELECT seq FROM records") == [(3,)])


@pytest.mark.parametrize("jump", [20 * DAY, 3650 * DAY])
async def test_after_a_jump_forward_records_still_get_their_time(machine, core, jump):
    await record(core)
    machine.run_for(15 * DAY)
    machine.clock += jump

    with core.bus.subscribe(Notice) as notices:
        assert await left(core) == [1]
        assert "clock" in notices.take().events[0].text
    machine.run_for(14 * DAY)
    assert await left(core) == [1]
    machine.run_for(2 * DAY)
    assert await left(core) == []


async def test_agent_memory_outlasts_a_jump_too(machine, core):
    core.runtime.memory.notes.save("shop", "Open on Mondays")
    await record(core)
    machine.clock += 400 * DAY
    await record(core)

    assert await core.runtime.memory.notes.recall("shop", "Mondays", None)
    machine.run_for(31 * DAY)
    assert not await core.runtime.memory.notes.recall("shop", "Mondays", None)


async def test_over_a_restart_a_leap_is_believed_after_a_day(machine, core):
    await record(core)
    machine.restart_after(60 * DAY)

    assert await left(core) == [1]
    machine.run_for(23 * HOUR)
    assert await left(core) == [1]
    machine.restart_after(7 * DAY)
    assert await left(core) == []


async def test_a_user_who_asks_is_believed_at_once(machine, core):
    await record(core)
    machine.restart_after(60 * DAY)

    assert await core.prune() == 1


async def test_memory_gets_its_own_retention_after_a_jump(machine, core):
    write_settings(core.home, '[log]\nretention = "2d"')
    core.runtime.memory.notes.save("shop", "Open on Mondays")
    machine.clock += 400 * DAY
    await record(core)
    machine.run_for(3 * DAY)
    await record(core)

    assert await core.runtime.memory.notes.recall("shop", "Mondays", None)


@pytest.mark.parametrize(
    ("jump", "expected"),
    [
        (3650 * DAY, [[1, 2, 3], [2, 3], [3], []]),
        # Putting this clock right is a jump forward, which holds retention back for 30 days.
        (-3650 * DAY, [[1, 2, 3], [1, 2, 3], [3], []]),
    ],
)
async def test_a_clock_that_was_wrong_for_a_while_deletes_nothing_early(
    machine, core, jump, expected
):
    await record(core)
    machine.run_for(10 * DAY)
    machine.clock += jump
    await record(core)
    machine.run_for(HOUR)
    machine.clock -= jump
    await left(core)
    machine.run_for(10 * DAY)
    await record(core)

    kept = []
    for _ in range(4):
        kept.append(await left(core))
        machine.run_for(10 * DAY + HOUR)
    assert kept == expected
    assert (await verify_log(core.log)).ok


async def test_records_expire_under_a_clock_that_stays_set_back(machine, core):
    await record(core)
    machine.clock -= 3650 * DAY
    await record(core)

    machine.run_for(29 * DAY)
    assert await left(core) == [1, 2]
    machine.run_for(2 * DAY)
    assert await left(core) == []


async def test_a_start_with_a_dead_clock_battery_deletes_nothing_later(machine, core):
    await record(core)
    machine.restart_after(-3650 * DAY)
    await record(core)
    machine.restart_after(3651 * DAY)
    await record(core)
    machine.run_for(2 * DAY)
    await record(core)
    machine.clock -= 2 * HOUR

    assert await left(core) == [1, 2, 3, 4]


async def test_a_damaged_clock_file_is_replaced(machine, core):
    (core.home.data_folder / "clock.json").write_text("[1, 2")
    await record(core)
    machine.clock += 400 * DAY

    assert await left(core) == [1]
