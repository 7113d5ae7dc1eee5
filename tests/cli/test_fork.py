import pytest

from mellow.core import open_core
from mellow.tui.demo.setup import demo_home
from tests.support.command import mellow
from tests.support.forking import in_capitals, replayed, steps_of

pytestmark = pytest.mark.slow


async def test_the_demos_wrong_answer_is_corrected_from_another_process(monkeypatch):
    async with demo_home(pause=0) as home, open_core(home) as core:
        monkeypatch.setenv("MELLOW_HOME", str(home.config_folder))
        wrong = await core.runtime.run(core.runtime.agent("shop"), "ab-100?", source="sandbox")
        steps = await steps_of(core, wrong.trace_id)
        replay = await replayed(core, steps["http"][0], in_capitals)

        fork = await mellow("fork", replay.id)
        compared = await mellow("diff", fork.err.split()[-1], "--json")

    assert (fork.status, fork.out) == (0, "There are 42 units of AB-100 in stock.\n")
    before, after = compared.json["before"], compared.json["after"]
    assert (before["answer"], before["trace_id"]) == (wrong.text, wrong.trace_id)
    assert f"trace {after['trace_id']}" in fork.err
    assert compared.json["first_difference"] == 1
