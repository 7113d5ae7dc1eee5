"""`mellow why` on real programs that loop, that stop at a limit, and that fix a failing test."""

import pytest

from tests.agents.programs import DONE, PROGRAMS, TASK, code, stock
from tests.agents.script import Call

pytestmark = pytest.mark.agents

FAILING_TEST = "python3 -m unittest test_shop"
LOOPS = {
    "codex": [*[Call("exec_command", cmd="cat stock.txt")] * 25, DONE],
    "codex-http": [*[Call("exec_command", cmd=FAILING_TEST)] * 8, DONE],
    "claude-code": [*[Call("Bash", command="grep -c AB stock.txt")] * 8, DONE],
    "smolagents-code": [*[code("print(stok)")] * 6, code(f'final_answer("{DONE}")')],
    "vercel-ai": [stock("AB-100")],  # Until its step limit
}


async def rules(sandbox, *options):
    why = await sandbox.mellow("why", "--json", *options)
    return [finding["rule"] for finding in why.json["findings"]]


@pytest.mark.parametrize("name", LOOPS)
async def test_a_loop_is_the_only_finding(sandbox, name):
    await sandbox.record(PROGRAMS[name], script={TASK: LOOPS[name]})
    assert await rules(sandbox) == ["loop"]


async def test_a_failing_test_is_a_finding_until_it_is_fixed(sandbox):
    program = PROGRAMS["codex"]
    test = Call("exec_command", cmd=FAILING_TEST)
    look = Call("exec_command", cmd="cat stock.txt")
    fix = Call(
        "exec_command",
        cmd="printf 'import unittest\\nclass T(unittest.TestCase):\\n def test(self): pass' "
        "> test_shop.py",
    )
    await sandbox.record(program, "--case", "fix", script={TASK: [test, fix, test, DONE]})
    why = (await sandbox.mellow("why", "--json")).json
    assert (why["findings"], len(why["changed"])) == ([], 1)
    assert "A later try worked" in why["notes"][0]

    await sandbox.record(program, "--case", "fix", script={TASK: [test, look, DONE]})
    assert await rules(sandbox) == ["failed"]
    assert await rules(sandbox, "--against", why["trace_id"]) == ["write-missing", "failed"]
