"""Real coding agents replay a run with sub-agents, offline or with a live model."""

import pytest

from tests.agents.programs import DONE, PROGRAMS, TASK
from tests.agents.scripted_model import ScriptedModel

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


async def test_a_fork_of_codex_goes_live_in_the_middle_of_its_websocket(sandbox):
    program = PROGRAMS["codex"]
    recorded = await sandbox.record(program)
    calls = (await sandbox.mellow("log", "kind:model", "--json")).json_lines

    sandbox.prepare(program)
    async with ScriptedModel(program.script) as model:
        changes = "--instructions", "Be brief."
        forked = await sandbox.mellow("fork", calls[1]["seq"], *changes, "--yes")

    assert forked.status == 0, forked.err
    assert DONE in forked.out
    assert model.calls == recorded.model.calls - 1
    last = (await sandbox.mellow("log", "kind:model", "--json")).json_lines[-1]
    changed = await sandbox.mellow("show", last["id"], "--request-body")
    assert "Be brief." in changed.out


@pytest.mark.parametrize("name", ["langgraph", "codex"])
async def test_a_new_task_goes_to_the_model_and_no_tool_request_does(sandbox, name):
    program = PROGRAMS[name]
    await sandbox.record(program)

    options = ("--replay", "last", "--live", "kind:model")
    again = await sandbox.record(program, *options, task=f"Be brief. {TASK}")

    assert again.result.status == 0, again.result.err
    assert DONE in again.result.out
    assert again.model.calls > 0
    assert again.model.lookups == []
