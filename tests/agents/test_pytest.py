"""The pytest plugin records real frameworks in pytest's own process, and replays them."""

import pytest

from tests.agents.installation import python_of
from tests.agents.programs import PROGRAMS
from tests.agents.test_evals import DESK
from tests.support.paths import ROOT
from tests.support.refunds import Refunds

pytestmark = pytest.mark.agents

TESTS = """
import runpy, sys, pytest

@pytest.mark.mellow
@pytest.mark.parametrize("order", [1, 2, 3])
def test_refund(order, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["desk.py", "FRAMEWORK", f"Refund {order}"])
    runpy.run_path("desk.py")
    assert "done: refunded" in capsys.readouterr().out
"""


@pytest.mark.parametrize("framework", ["langgraph", "pydantic-ai"])
async def test_a_framework_is_recorded_replayed_and_tried_anew(sandbox, upstream, framework):
    sandbox.prepare(PROGRAMS[framework])
    shop = Refunds(upstream)
    sandbox.environment |= {"SHOP_URL": upstream.url, "PYTHONPATH": str(ROOT / "app")}
    (sandbox.repository / "test_desk.py").write_text(TESTS.replace("FRAMEWORK", framework))
    desk = sandbox.repository / "desk.py"
    desk.write_text(DESK.read_text())

    async def pytest_says(*arguments):
        upstream.calls.clear()
        command = python_of(framework), "-m", "pytest", "-q", "-p", "mellow.testing.plugin"
        return (await sandbox.run(*command, *arguments)).out

    assert "3 recordings written" in await pytest_says("--mellow=record")

    key = sandbox.environment.pop("OPENAI_API_KEY")
    out = await pytest_says("-n", "2")
    assert ("3 passed" in out, upstream.calls) == (True, []), out

    desk.write_text(DESK.read_text().replace("Be brief.", "Be kind."))
    out = await pytest_says()
    assert ("3 failed" in out, "+ Be kind." in out, upstream.calls) == (True, True, []), out

    sandbox.environment["OPENAI_API_KEY"] = key
    out = await pytest_says("--mellow=live-model")
    assert ("3 passed" in out, len(shop.prompts), shop.tool_requests) == (True, 9, []), out
