"""Real coding agents replay a run with sub-agents, and no model hears of it."""

import pytest

from tests.agents.programs import DONE, PROGRAMS

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("name", ["claude-code", "codex", "codex-http", "gemini-cli", "opencode"])
async def test_a_run_with_sub_agents_replays_offline(sandbox, name):
    program = PROGRAMS[name]
    recorded = await sandbox.record(program)
    assert recorded.result.status == 0, recorded.result.err

    replayed = await sandbox.record(program, "--replay", "last")

    assert replayed.result.status == 0, replayed.result.err
    assert DONE in replayed.result.out
    assert replayed.model.calls == 0
    assert "not made" not in replayed.result.err
