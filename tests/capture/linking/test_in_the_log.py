"""What was inferred, as it is stored, checked, exported and pruned."""

import json

import pytest

from mellow.analysis.traces.recent import find_trace
from mellow.analysis.traces.tree import load_trace
from mellow.base.home import Home
from mellow.capture.context import Context
from mellow.core import open_core
from mellow.formats.export import Selection, export
from mellow.formats.importing import import_file
from mellow.formats.verify import verify_export, verify_log
from mellow.ingest.server.service import serving
from tests.support.chats import CHATS, Chat, use
from tests.support.exchanges import HOSTED, load
from tests.support.leaks import assert_nowhere
from tests.support.logfiles import days_ago, found, sql, written
from tests.support.paths import SHARED
from tests.support.settings import write_settings
from tests.support.strangers_verifier import first_bad_seq
from tests.support.traffic import JSON, record_http
from tests.support.wire import ask

AGENT_RUN = SHARED / "har" / "agent-run.har"
WARNING = "x-warning: unknown sku, defaulted to 0"
STOCK_CHECK = [(0, "model", []), (1, "tool", []), (2, "http", [WARNING]), (0, "model", [])]


async def check_stock(core, sku="ab-100", **fields):
    chat, call = Chat(), use(sku=sku)
    await record_http(core, **chat.exchange("", call), **fields)
    warned = [*JSON, WARNING.split(": ")]
    await record_http(core, f"http://127.0.0.1:9/s?sku={sku}", response_headers=warned, **fields)
    chat.result(call, f"0 of {sku}")
    await record_http(core, **chat.exchange("None"), **fields)
    await written(core)


async def shape(core):
    trace = await load_trace(core.log, await find_trace(core.log, "last"))
    return [(step.depth, step.record.kind, list(step.warnings)) for step in trace.steps]


async def test_a_run_is_one_tree_under_its_root(core):
    root = await core.capture.step(Context("run", "ab" * 16), "run", "python agent.py")
    root.finish("ok", "")
    await check_stock(core, source="run", trace_id="ab" * 16, parent_id=root.record.id)
    assert await shape(core) == [(0, "run", []), *((d + 1, *rest) for d, *rest in STOCK_CHECK)]
    assert (await verify_log(core.log)).ok


async def test_an_inferred_call_is_filtered_and_searched_like_any_row(core):
    await check_stock(core)
    [tool] = await found(core, 'kind:tool tool:get_stock inferred:record "0 of ab-100"')
    assert [record.kind for record in await found(core, f"parent_id:{tool.id}")] == ["http"]
    assert len(await found(core, f"trace:{tool.trace_id}")) == 4


@pytest.mark.parametrize(
    ("change", "is_intact"),
    [
        ("trace_id = 'other', parent_id = NULL", True),
        ("inferred = NULL WHERE kind = 'http'", False),
        ("inferred = 'trace' WHERE kind = 'tool'", False),
        ("observed_parent_id = 'other' WHERE kind = 'http'", False),
    ],
)
async def test_links_are_outside_the_chain_but_cannot_pass_for_observed(core, change, is_intact):
    await check_stock(core)
    sql(core.home, f"UPDATE records SET {change}")
    assert (await verify_log(core.log)).ok == is_intact


@pytest.mark.parametrize("name", ["out.jsonl", "out.har"])
async def test_an_export_gives_the_same_tree_in_another_log(core, tmp_path, name):
    await check_stock(core)
    path, other = tmp_path / name, Home.at(tmp_path / "other")
    await export(core, Selection(""), path, format=path.suffix[1:])
    write_settings(other)
    async with open_core(other) as theirs:
        assert [await import_file(theirs, path) for _ in range(2)] == [4, 0]
        assert await shape(theirs) == STOCK_CHECK
        assert (await verify_log(theirs.log)).ok
    assert await import_file(core, path) == 0


@pytest.mark.parametrize("content", [True, False])
async def test_anyone_can_verify_an_export_of_inferred_records(core, tmp_path, content):
    await check_stock(core)
    await check_stock(core, source="run", trace_id="ab" * 16, parent_id="a" * 16)
    await export(core, Selection(""), path := tmp_path / "out.jsonl", content=content)
    assert ((await verify_export(path)).ok, first_bad_seq(path)) == (True, None)
    assert (b"ab-100" in path.read_bytes()) == content


async def test_the_metadata_policy_keeps_the_tree_and_none_of_its_content(home):
    write_settings(home, '[log]\ncontent = "metadata"')
    async with open_core(home) as core:
        await check_stock(core, "canary77")
        assert await shape(core) == [(depth, kind, []) for depth, kind, _ in STOCK_CHECK]
        await assert_nowhere(core, "canary77", 4)


async def test_a_secret_in_a_tools_arguments_or_result_is_masked(core):
    await check_stock(core, secret := "sk-" + "Zq81" * 10)
    await assert_nowhere(core, secret, 4)
    assert await shape(core) == STOCK_CHECK


async def test_pruning_the_start_of_a_trace_leaves_the_rest(core):
    chat, call = Chat(), use(sku="ab-100")
    async with days_ago(core, 40):
        await record_http(core, **chat.exchange("", call))
    chat.result(call, "0")
    await record_http(core, **chat.exchange("None"))
    await written(core)
    assert [depth for depth, *_ in await shape(core)] == [0, 1, 0]
    await core.recorder.apply_policy()
    assert await shape(core) == [(0, "tool", []), (0, "model", [])]
    assert (await verify_log(core.log)).ok


async def test_conversations_go_on_through_a_restart_of_the_gateway(home, upstream):
    chats = [dialect(f"Ask {dialect.__name__}") for dialect in CHATS]
    write_settings(home, f'[providers.local]\nbase_url = "{upstream.url}"')
    for turn in range(3):
        async with serving(home) as core:
            for chat in chats:
                sent = chat.exchange("", call := use(turn=turn))
                upstream.answer = lambda call, sent=sent: call.reply(json.loads(sent["response"]))
                await ask(core.bridge.me.url, "POST", f"/p/local{chat.path}", body=sent["body"])
                chat.result(call, "0")
    counts = "SELECT sum(kind = 'model'), sum(kind = 'tool') FROM records WHERE kind != 'system'"
    assert sql(home, f"{counts} GROUP BY trace_id") == [(3, 2)] * len(chats)


@pytest.mark.skipif(not HOSTED.is_dir(), reason="../shared/exchanges/hosted is absent")
async def test_tool_loops_recorded_from_hosted_providers_are_joined(core):
    for exchange in map(load, sorted(HOSTED.glob("*.json"))):
        sent = {"method": "POST", "body": exchange.request, "response": exchange.response}
        headers = [("Content-Type", exchange.content_type)]
        url = f"http://127.0.0.1:9{exchange.path}"
        await record_http(core, url, response_headers=headers, provider="hosted", **sent)
    tools = await found(core, "kind:tool outcome:ok")
    assert sorted(tool.summary.rpartition(" ")[2] for tool in tools) == [
        *["0.fixed-version"] * 2,
        *["London", "Mexico", "Paris", "example"],
    ]
    assert {len(await found(core, f"trace:{tool.trace_id}")) for tool in tools} == {3}


@pytest.mark.skipif(not AGENT_RUN.exists(), reason="../shared/har is absent")
async def test_a_har_of_a_real_agent_shows_the_warning_under_the_tool_call(core):
    await import_file(core, AGENT_RUN)
    trace = await load_trace(core.log, await find_trace(core.log, "1"))
    steps = [(step.depth, step.record.kind, list(step.warnings)) for step in trace.steps]
    # The last call is the second one, sent again by hand with another result.
    assert steps == [*STOCK_CHECK, (0, "model", [])]
