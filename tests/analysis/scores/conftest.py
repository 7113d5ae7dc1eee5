import pytest

from mellow.analysis.scores.board import Scorer
from mellow.analysis.scores.score_json import board_json
from mellow.core import open_core
from mellow.store.filters.parser import parse_filter
from tests.support.scripted_agent import ScriptedAgent
from tests.support.waiting import logged


@pytest.fixture
async def core(home, upstream):
    ScriptedAgent.prepare(home, upstream, "openai")
    async with open_core(home) as core:
        yield core


@pytest.fixture
def agent(core, upstream):
    return ScriptedAgent(core, upstream, "openai")


@pytest.fixture
def scores(core):
    """The JSON of each tool and model by name, once nothing is in flight."""

    async def read(text="", scorer=None):
        if core.bus.in_flight:
            await logged(core)
        board = board_json(await (scorer or Scorer(core.log, parse_filter(text))).refresh())
        return {one.get("tool") or one["model"]: one for some in board.values() for one in some}

    return read
