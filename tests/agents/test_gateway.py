"""Real programs at the gateway, on a model so slow that each call is linked while in flight."""

from dataclasses import replace

import pytest

from tests.agents import scripted_model
from tests.agents.checks import assert_counts, assert_tree
from tests.agents.programs import PROGRAMS, TASK
from tests.agents.scripted_model import URL, ScriptedModel
from tests.agents.test_spans import GATEWAY, serving

pytestmark = pytest.mark.agents


def at_the_gateway(program):
    def pointed(texts):
        return {name: text.replace(URL, GATEWAY) for name, text in texts.items()}

    return replace(program, environment=pointed(program.environment), files=pointed(program.files))


@pytest.mark.parametrize("name", ["claude-code", "codex", "codex-http", "opencode"])
async def test_a_coding_agent_at_the_gateway_makes_one_right_tree(sandbox, home, monkeypatch, name):
    monkeypatch.setattr(scripted_model, "_THINKING_SECONDS", 1.2)
    program = at_the_gateway(PROGRAMS[name])
    sandbox.prepare(program)
    async with ScriptedModel(program.script) as model, serving(home):
        result = await sandbox.run(*program.command, TASK)
    assert result.status == 0, result.err

    trace = (await sandbox.mellow("trace", "last", "--json")).json
    assert_counts(trace, model)
    assert_tree(trace, program, model)
    assert TASK in trace["case"]
