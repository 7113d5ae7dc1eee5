"""Real programs are forked inside one of two parallel sub-agents, and run on to their end."""

import pytest

from tests.agents.checks import steps
from tests.agents.programs import DONE, FIRST, PROGRAMS
from tests.agents.scripted_model import ScriptedModel

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("name", ["langgraph", "pydantic-ai", "claude-code", "codex"])
async def test_a_sub_agents_tool_gets_another_result(sandbox, name):
    program = PROGRAMS[name]
    recorded = await sandbox.record(program)
    tools = steps((await sandbox.mellow("trace", "last", "--json")).json["tree"], "tool")
    [starter] = [t for t in tools if steps(t["children"], "model") and "first" in t["summary"]]
    step = steps(starter["children"], "tool")[0]

    sandbox.prepare(program)
    async with ScriptedModel(program.script) as model:
        forked = await sandbox.mellow("fork", step["id"], "--result", "Burnt down.", "--yes")

    assert forked.status == 0, forked.err
    assert DONE in forked.out
    told = [
        answer.task
        for prompt, answer in zip(model.prompts, model.answers, strict=True)
        if any("Burnt down." in result for result in prompt.results)
    ]
    assert told == [FIRST]
    assert model.calls < recorded.model.calls
    assert model.lookups == []
