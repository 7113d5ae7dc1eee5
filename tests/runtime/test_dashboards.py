import asyncio
from contextlib import AsyncExitStack

import pytest

from mellow.capture.events.bridge import Bridge
from mellow.capture.events.bus import Bus
from mellow.capture.events.types import Peer
from mellow.runtime.approval import Answer, Question, answer_questions, ask_dashboards
from tests.support.waiting import eventually

QUESTION = Question("shop", "order", '{"note":"é\\n"}', "POST http://shop.test/orders")


def bridge_of(home, name, role):
    return Bridge(Bus(), Peer(name, role, 1, "0", 0, role == "dashboard"), home.run_folder())


class Dashboard:
    def __init__(self, bridge):
        self.bridge, self.open, self.leaving = bridge, {}, AsyncExitStack()

    async def start(self):
        await self.leaving.enter_async_context(self.bridge.open())
        self.answering = asyncio.create_task(answer_questions(self.bridge, self._approve))
        self.leaving.callback(self.answering.cancel)

    async def _approve(self, question):
        self.open[question] = asyncio.get_running_loop().create_future()
        try:
            return await self.open[question]
        finally:
            del self.open[question]


@pytest.fixture
async def server(home):
    bridge = bridge_of(home, "server", "server")
    async with bridge.open():
        yield bridge


@pytest.fixture
async def asked(home, server):
    """The pending answer, and two dashboards that both show the question."""
    dashboards = [Dashboard(bridge_of(home, name, "dashboard")) for name in "ab"]
    for dashboard in dashboards:
        await dashboard.start()
    await eventually(lambda: len(server.dashboards) == 2)
    asking = asyncio.create_task(ask_dashboards(server)(QUESTION))
    await eventually(lambda: all(QUESTION in dashboard.open for dashboard in dashboards))
    yield asking, *dashboards
    for dashboard in dashboards:
        await dashboard.leaving.aclose()


async def test_with_no_dashboard_there_is_no_answer(server):
    assert await ask_dashboards(server)(QUESTION) is None


async def test_the_first_answer_wins_and_the_other_question_is_withdrawn(asked):
    asking, first, second = asked
    second.open[QUESTION].set_result(Answer("run", '{"note":""}'))
    assert await asking == Answer("run", '{"note":""}')
    await eventually(lambda: not first.open)


async def test_a_cancelled_run_withdraws_its_questions(asked):
    asking, first, second = asked
    asking.cancel()
    assert await eventually(lambda: not first.open and not second.open)


async def test_one_that_leaves_lets_the_other_answer(asked):
    asking, first, second = asked
    await first.leaving.aclose()
    second.open[QUESTION].set_result(Answer("deny"))
    assert await asking == Answer("deny")


async def test_when_all_have_left_or_stopped_answering_there_is_no_answer(asked):
    asking, first, second = asked
    await first.leaving.aclose()
    second.answering.cancel()
    assert await asking is None
