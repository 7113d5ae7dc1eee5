"""Real programs on the scripted model: every call counts once, and the tree reads like the work."""

import pytest

from tests.agents.checks import assert_counts, assert_tree
from tests.agents.programs import DONE, PROGRAMS

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("name", PROGRAMS)
async def test_a_program_is_counted_and_drawn_right(sandbox, name):
    program = PROGRAMS[name]
    recording = await sandbox.record(program)
    assert recording.result.status == 0, recording.result.err
    assert DONE in recording.result.out

    trace = (await sandbox.mellow("trace", "last", "--json")).json
    assert_counts(trace, recording.model)
    assert_tree(trace, program, recording.model)
    [listed] = (await sandbox.mellow("trace", "--json")).json_lines
    assert listed["tokens"] == recording.model.tokens


@pytest.mark.parametrize("name", [name for name in PROGRAMS if PROGRAMS[name].logs])
async def test_a_programs_own_log_tells_the_same_as_its_traffic(sandbox, name):
    program = PROGRAMS[name]
    model = (await sandbox.record(program)).model
    trace = await sandbox.imported(sandbox.home / program.logs)
    assert_counts(trace, model)
    assert_tree(trace, program, model)

    again = await sandbox.mellow("import", sandbox.home / program.logs)
    assert f"Left out {model.calls} model calls already recorded in trace" in again.err
    assert len((await sandbox.mellow("trace", "--json")).json_lines) == 1
