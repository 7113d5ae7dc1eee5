import os
import re
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from pytest_textual_snapshot import SVGImageExtension, normalize_svg

from mellow.capture.exchange import Exchange
from mellow.core import open_core
from mellow.tui.app import MellowApp
from mellow.tui.pane import DashboardSource
from tests.support.driver import Driver
from tests.support.paths import ROOT
from tests.support.waiting import PATIENCE

SMALL, LARGE = (80, 24), (160, 48)
NOON = 1_798_891_200  # 2027-01-02 12:00 UTC
# Past these the dashboard takes work for slow and acts otherwise. A busy machine must not decide.
SLOWNESS_LIMITS = (
    "insights.activity_table._INSTANT_SECONDS",
    "insights.activity_table._QUICK_SECONDS",
    "scores.pane._QUICK_SECONDS",
    "traces.trace_list._QUICK_SECONDS",
    "detail_pane._QUICK_SECONDS",
    "progress._QUICK_SECONDS",
    "keygate._STALL_SECONDS",
    "app._LAST_KEYS_SECONDS",
)


class InSnapshotsFolder(SVGImageExtension):
    @classmethod
    def dirname(cls, *, test_location):
        return str(ROOT / "snapshots" / test_location.basename)


@pytest.fixture
async def core(home):
    async with open_core(home, "dashboard", watches=True) as core:
        yield core


@pytest.fixture
def dashboard(core, monkeypatch):
    """Opens the dashboard, without a server of its own, and gives its driver."""
    for limit in SLOWNESS_LIMITS:
        monkeypatch.setattr(f"mellow.tui.{limit}", PATIENCE)

    @asynccontextmanager
    async def opened(size=SMALL, source=None):
        app = MellowApp(source or DashboardSource(core.home, core.log, core))
        async with app.run_test(size=size) as pilot:
            driver = Driver(pilot)
            await driver.until(lambda: not app.insights.activity.is_loading)
            yield driver

    return opened


@pytest.fixture(params=[SMALL, LARGE], ids=["80x24", "160x48"])
def size(request):
    return request.param


@pytest.fixture
def looks_right(snapshot, monkeypatch, request):
    """Compares the screen with its snapshot. Time passes only at a start or a response."""
    clock = [NOON * 10**6]

    def next_start():
        clock[0] += 12_000
        return clock[0]

    def respond_later(*arguments, respond=Exchange.respond):
        next_start()
        respond(*arguments)

    monkeypatch.setattr("mellow.capture.context.now", next_start)
    monkeypatch.setattr(Exchange, "respond", respond_later)
    monkeypatch.setattr(time, "time_ns", lambda: clock[0] * 1000)
    monkeypatch.setattr(time, "perf_counter_ns", lambda: clock[0] * 1000)
    ids = SimpleNamespace(urandom=lambda size: b"\xfb" + b"\xff" * 4 + os.urandom(size - 5))
    monkeypatch.setattr("mellow.base.records.os", ids)  # Screens show the start of an id.
    stored = snapshot.use_extension(InSnapshotsFolder)

    async def picture_of(driver):
        picture = normalize_svg(await driver.still_picture())
        # Ports and ids are drawn by lot. Their stand-ins are as long, so nothing moves.
        picture = re.sub(r"(?<=127\.0\.0\.1:)\d{1,5}", lambda port: "0" * len(port[0]), picture)
        picture = re.sub(r"\b[0-9a-f]{16,32}\b", lambda found: "f" * len(found[0]), picture)
        return re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.S)  # They are remote.

    async def check(driver, name):
        file = ROOT / "snapshots" / request.path.stem / f"{request.node.name}[{name}].svg"
        picture = await picture_of(driver)
        if not request.config.getoption("--snapshot-update"):
            # A count or a total may follow its rows after a pause.
            deadline = time.monotonic() + PATIENCE
            while picture != file.read_text() and time.monotonic() < deadline:
                picture = await picture_of(driver)
        assert picture == stored(name=name)

    return check
