import pytest

from mellow.core import open_core
from tests.support.forking import case_sensitive_stock
from tests.support.scripted_agent import ScriptedAgent


@pytest.fixture
def api():
    return "openai"


@pytest.fixture
async def agent(home, upstream, api):
    ScriptedAgent.prepare(home, upstream, api)
    async with open_core(home) as core:
        agent = ScriptedAgent(core, upstream, api)
        agent.tool = case_sensitive_stock
        yield agent
