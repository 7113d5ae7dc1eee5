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
