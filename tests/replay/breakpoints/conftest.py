import asyncio

import pytest

from mellow.capture.events.types import Breakpoint
from mellow.core import open_core
from mellow.replay.breakpoints.session import BreakpointSession
from tests.support.waiting import eventually


class User(BreakpointSession):
    """Sits in another process than the server."""

    def __init__(self, core, server):
        super().__init__(core.bridge)
        self.server = server
        self.attending = asyncio.create_task(self.attend())

    async def holds_back(self, side, text=""):
        self.add(breakpoint := Breakpoint(side, text))
        await eventually(
            lambda: any(breakpoint in b for b in self.server.bridge.breakpoints.values())
        )

    async def next_hold(self):
        return (await eventually(lambda: self.waiting))[0]


@pytest.fixture
async def user(home, server):
    async with open_core(home, "dashboard", watches=True) as core:
        user = User(core, server)
        yield user
        user.attending.cancel()
