import asyncio

import pytest

from mellow.capture.context import Context
from tests.support.chats import Chat, use
from tests.support.command import mellow
from tests.support.logfiles import sql
from tests.support.traffic import record_http
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

TRACE = "ab" * 16


async def test_a_run_that_is_still_going_is_listed_and_drawn(core):
    root = await core.capture.step(Context("run", TRACE), "run", "python agent.py")
    in_run = {"source": "run", "trace_id": TRACE, "parent_id": root.record.id}
    await record_http(core, **Chat().exchange("", use(sku="ab-100")), **in_run)
    await record_http(core, response_headers=[("X-Warning", "unknown sku")], **in_run)
    await eventually(lambda: sql(core.home, "SELECT 1 FROM markers"))
    listed, drawn, as_json, unknown = await asyncio.gather(
        mellow("trace"),
        mellow("trace", "last"),
        mellow("trace", "abab", "--json"),
        mellow("trace", "ffff"),
    )
    root.finish("ok", "")

    assert all(text in listed.out for text in ("abababab", "python agent.py", "running"))
    tool, request, warning = drawn.out.splitlines()[-3:]
    assert '≈ get_stock(sku="ab-100")' in tool and "running" in tool
    assert "≈ GET /stock" in request and warning.strip() == "⚠ x-warning: unknown sku"
    [run] = as_json.json["tree"]
    [leaf] = run["children"][0]["children"][0]["children"]
    assert (leaf["inferred"], leaf["warnings"]) == ("parent", ["x-warning: unknown sku"])
    assert (unknown.status, unknown.out) == (2, "")
    assert "`mellow trace` lists" in unknown.err


async def test_a_run_is_labelled_at_its_start_and_marked_later(home):
    labelled = ("run", "--tag", "v1", "--tag", "ci", "--case", "refund", "--")
    await mellow(*labelled, "sh", "-c", "exit 3")
    await mellow("run", "--", "true")
    [failed] = (await mellow("trace", "passed:false", "--json")).json_lines
    marked = await mellow("trace", "tag:v1", "--mark", "Passed", "--note", "Flaky", "--untag", "ci")
    shown, last, refused = await asyncio.gather(
        mellow("trace", failed["trace_id"]),
        mellow("trace", "last", "--json"),
        mellow("trace", "last", "--note", "Why"),
    )

    assert (failed["tags"], failed["case"], failed["passed"]) == (["v1", "ci"], "refund", False)
    assert "passed; tagged v1" in marked.err
    assert "✓ passed (your mark): Flaky [v1] case refund" in shown.out
    assert (last.json["tags"], last.json["passed"]) == ([], True)
    assert refused.status == 2 and "--mark" in refused.err
