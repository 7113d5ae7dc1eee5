"""Real programs that report on themselves: spans and traffic make one trace, and count once."""

import asyncio
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from tests.agents.checks import assert_counts, assert_no_false_finding, assert_tree, steps
from tests.agents.programs import MELLEA, PROGRAMS, TASK
from tests.agents.scripted_model import URL, ScriptedModel
from tests.support.command import MELLOW

pytestmark = pytest.mark.agents

INSTRUMENTED = pytest.mark.parametrize(
    ("name", "spans"),
    [
        ("pydantic-ai", "batches"),
        ("pydantic-ai", "each"),
        ("langgraph", "batches"),
        ("langgraph", "each"),
        ("vercel-ai", "batches"),
        ("vercel-ai", "each"),
        ("vercel-ai", "legacy"),
        ("openai-agents", "batches"),
        ("openai-agents", "each"),
    ],
)
GATEWAY = "http://127.0.0.1:18401"
SETTINGS = f"""discover = false
server.port = 18401
providers.openai = {{ api = "openai", base_url = "{URL}" }}
providers.anthropic = {{ api = "anthropic", base_url = "{URL}" }}
"""
OWN_TELEMETRY = {
    "claude-code": {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_ENDPOINT": GATEWAY,
    },
    "gemini-cli": {
        "GEMINI_TELEMETRY_ENABLED": "true",
        "GEMINI_TELEMETRY_TRACES_ENABLED": "true",
        "GEMINI_TELEMETRY_TARGET": "local",
        "GEMINI_TELEMETRY_OTLP_PROTOCOL": "http",
        "GEMINI_TELEMETRY_OTLP_ENDPOINT": GATEWAY,
    },
}


def exporting(spans, collector):
    return {"SPANS": spans, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector}/v1/traces"}


@asynccontextmanager
async def serving(home):
    home.settings_file.write_text(SETTINGS)
    server = await asyncio.create_subprocess_exec(*MELLOW, "serve", stderr=PIPE)
    try:
        assert b"Recording at" in await server.stderr.readline()
        yield
    finally:
        server.terminate()
        await server.communicate()


async def only_trace(sandbox, model):
    """The log's one trace, after checking every place that counts its calls."""
    traces = (await sandbox.mellow("trace", "--json")).json_lines
    # A turn of Claude Code that makes no call is a lone span, which nothing ties to the run.
    [listed] = [one for one in traces if one["steps"] > 1]
    trace = (await sandbox.mellow("trace", listed["trace_id"], "--json")).json
    assert_counts(trace, model)
    for total in ("tokens", "steps", "failures"):
        assert listed[total] == trace[total]

    records = (await sandbox.mellow("log", "--json", "--limit", 0)).json_lines
    tokens = sum((one["input_tokens"] or 0) + (one["output_tokens"] or 0) for one in records)
    calls = sum(one["kind"] == "model" for one in records)
    assert (calls, tokens) == (model.calls, model.tokens)

    scores = (await sandbox.mellow("score", "--json")).json
    assert sum(row["calls"] for row in scores["models"]) == model.calls
    tools = {row["tool"]: row["calls"] for row in scores["tools"]}
    assert tools.get("get_stock", 0) == len(model.lookups)
    assert (await sandbox.mellow("verify")).status == 0

    selection = f"trace:{listed['trace_id']}"
    export = sandbox.scratch / "export.jsonl"
    assert (await sandbox.mellow("export", selection, "--output", export)).status == 0
    copy = await sandbox.imported(export)
    assert_counts(copy, model)
    assert (copy["steps"], copy["failures"]) == (trace["steps"], trace["failures"])
    return trace


async def assert_one_right_trace(sandbox, program, model):
    trace = await only_trace(sandbox, model)
    assert_tree(trace, program, model)
    tools = [tool["tool"] for tool in steps(trace["tree"], "tool")]
    assert tools.count("get_stock") == len(model.lookups)
    assert_no_false_finding((await sandbox.mellow("why", "--json")).json, program)
    return trace


@INSTRUMENTED
@pytest.mark.parametrize("collector", [URL, GATEWAY], ids=["elsewhere", "mellow"])
async def test_spans_join_the_trace_of_a_run(sandbox, home, name, spans, collector):
    async with serving(home):
        recording = await sandbox.record(PROGRAMS[name], **exporting(spans, collector))
    assert f"mellow: {recording.model.calls} model calls" in recording.result.err
    assert bool(recording.model.exports) == (collector == URL)
    trace = await assert_one_right_trace(sandbox, PROGRAMS[name], recording.model)
    assert all(call["method"] for call in steps(trace["tree"], "model"))


@INSTRUMENTED
@pytest.mark.parametrize("model_url", [URL, GATEWAY], ids=["alone", "gateway"])
async def test_spans_at_the_server_make_one_trace(sandbox, home, name, spans, model_url):
    program = PROGRAMS[name]
    sandbox.prepare(program)
    sandbox.environment |= exporting(spans, GATEWAY)
    if model_url == GATEWAY:
        provider = "anthropic" if name == "pydantic-ai" else "openai"
        sandbox.environment["MODEL_URL"] = f"{GATEWAY}/p/{provider}"
    async with serving(home), ScriptedModel(program.script) as model:
        result = await sandbox.run(*program.command, TASK)
    assert result.status == 0, result.err
    trace = await assert_one_right_trace(sandbox, program, model)
    assert {bool(call["method"]) for call in steps(trace["tree"], "model")} == {model_url != URL}


@pytest.mark.parametrize("name", ["smolagents-code", "smolagents-tools", "boto3", "boto3-stream"])
async def test_spans_that_tell_only_a_part_of_the_work_join_the_run(sandbox, name):
    recording = await sandbox.record(PROGRAMS[name], **exporting("batches", URL))
    assert recording.model.exports
    await assert_one_right_trace(sandbox, PROGRAMS[name], recording.model)


@pytest.mark.parametrize("name", OWN_TELEMETRY)
async def test_a_coding_agents_own_spans_add_no_call(sandbox, home, name):
    async with serving(home):
        recording = await sandbox.record(PROGRAMS[name], **OWN_TELEMETRY[name])
    assert (await sandbox.mellow("log", "--json", "source:otlp")).json_lines
    trace = await only_trace(sandbox, recording.model)
    assert_tree(trace, PROGRAMS[name], recording.model)
    why = await sandbox.mellow("why", trace["trace_id"], "--json")
    assert_no_false_finding(why.json, PROGRAMS[name])


async def test_the_spans_that_codex_sends_elsewhere_stay_out_of_its_trace(sandbox):
    exporter = f'otel.trace_exporter={{otlp-http={{endpoint="{URL}/v1/traces",protocol="binary"}}}}'
    program = replace(PROGRAMS["codex"], command=[*PROGRAMS["codex"].command, "-c", exporter])
    recording = await sandbox.record(program)
    assert recording.model.exports
    trace = await only_trace(sandbox, recording.model)
    assert not steps(trace["tree"], "span")


@pytest.mark.parametrize(
    "name",
    ["pydantic-ai", "langgraph", "vercel-ai", "openai-agents", "smolagents-code", "boto3-stream"],
)
async def test_a_program_that_exports_spans_replays_offline(sandbox, name):
    await sandbox.record(PROGRAMS[name], **exporting("batches", URL))
    replay = await sandbox.record(PROGRAMS[name], "--replay", "last", **exporting("batches", URL))
    assert replay.result.status == 0, replay.result.err
    assert "not made" not in replay.result.err
    assert (replay.model.calls, replay.model.exports) == (0, [])


async def test_a_fork_at_a_tools_span_changes_the_result_that_the_model_gets(sandbox):
    program = PROGRAMS["langgraph"]
    await sandbox.record(program, **exporting("batches", URL))
    trace = (await sandbox.mellow("trace", "last", "--json")).json
    [failed] = [tool for tool in steps(trace["tree"], "tool") if tool["outcome"] == "failed"]
    assert failed["source"] == "otlp"
    async with ScriptedModel(program.script) as model:
        fork = await sandbox.mellow("fork", failed["id"], "--result", "Nine units.", "--yes")
    assert fork.status == 0, fork.err
    assert model.prompts[0].results[-1] == "Nine units."
    assert model.calls == 6


async def test_the_mellea_plugin_adds_its_steps_to_a_run_that_replays(sandbox):
    recording = await sandbox.record(MELLEA)
    assert "mellow: 3 model calls" in recording.result.err
    trace = await only_trace(sandbox, recording.model)
    [loop, *_] = steps(trace["tree"], "sampling")
    assert [call["method"] for call in steps([loop], "model")] == ["POST", "POST"]
    assert [tool["outcome"] for tool in steps(trace["tree"], "tool")] == ["ok", "failed"]

    replay = await sandbox.record(MELLEA, "--replay", "last")
    assert (replay.result.status, replay.model.calls) == (0, 0), replay.result.err


@pytest.mark.parametrize("model_url", [URL, f"{GATEWAY}/p/openai"], ids=["alone", "gateway"])
async def test_the_mellea_plugin_makes_one_trace_without_a_run(sandbox, home, model_url):
    sandbox.prepare(MELLEA)
    sandbox.environment["MODEL_URL"] = model_url
    async with serving(home), ScriptedModel(MELLEA.script) as model:
        result = await sandbox.run(*MELLEA.command, TASK)
    assert result.status == 0, result.err
    trace = await only_trace(sandbox, model)
    assert steps(trace["tree"], "model")[0]["question"] == TASK
