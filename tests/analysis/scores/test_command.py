import pytest

from tests.support.command import mellow
from tests.support.scripted_agent import Use
from tests.support.waiting import logged

pytestmark = pytest.mark.slow


async def test_calls_are_scored_marked_and_judged(core, agent):
    agent.says("", Use("a"), Use("b", '{"sku":"b"}')).says("42")
    await agent.thread().ask("Stock?")
    call = next(record for record, _ in await logged(core) if record.kind == "tool")
    shown = await mellow("score")
    assert all(text in shown.out for text in ("get_stock", "not scored", "local/smol", "tok/s"))
    assert max(map(len, shown.out.splitlines())) <= 80

    agent.says("Yes, it fits.")
    ruled = await mellow("score", "kind:tool", "--wrong", call.seq, "--judge=local/j", "--json")
    [stock], models = ruled.json.values()
    assert (stock["selection_accuracy"], stock["judges"], models) == (0.5, ["local/j"], [])
    assert "Judged 1 call, model-labelled: 1 right" in ruled.err


async def test_an_empty_log_says_what_to_do():
    result = await mellow("score")
    assert (result.status, result.out) == (0, "")
    assert "mellow run" in result.err
