"""The payloads here have the shape of Mellea 0.8's."""

import asyncio
import importlib
import os
import sys
from importlib.util import find_spec
from itertools import chain
from types import SimpleNamespace as Shape

import pytest

from mellow.analysis.traces import load_trace
from mellow.dialects.reading import conversation_of, reply_of
from mellow.integrations.mellea_tree import MelleaRecorder
from tests.support.leaks import assert_nowhere
from tests.support.paths import ROOT
from tests.support.proxying import running
from tests.support.settings import write_settings
from tests.support.waiting import logged

EXAMPLE = ROOT / "examples" / "mellea_repair.py"
POLITE = Shape(description="Be polite")


class Verdict(Shape):
    def __bool__(self):
        return self.passed


def output(key, text="Hello", **more):
    about = Shape(
        model="smol",
        response_model="smol",
        usage={"prompt_tokens": 48, "completion_tokens": 6},
        finish_reasons=["stop"],
        ttfb_ms=None,
    )
    log = Shape(prompt="raw", model_options={"@@@max_new_tokens@@@": 60}, extra={})
    fields = {"value": text, "thinking": None, "tool_calls": None, "error": None} | more
    return Shape(generation=about, generate_log=log, _call=Shape(generation_id=key), **fields)


def pre_call(key, model="smol", provider="ollama"):
    action = Shape(_description=Shape(value="Greet"))
    payload = Shape(generation_id=key, action=action, model=model, provider=provider)
    return "generation_pre_call", payload


def generation(key, prompt=({"role": "user", "content": "Greet", "images": None},), **more):
    done = Shape(generation_id=key, prompt=prompt, model_output=output(key, **{"text": key} | more))
    return [pre_call(key), ("generation_post_call", done)]


def loop_start(name):
    fields = {"strategy_name": "Repair", "action": name, "loop_budget": 2}
    return "sampling_loop_start", Shape(sampling_id=name, **fields)


def loop(name):
    yield loop_start(name)
    for number, passed in ((1, False), (2, True)):
        key = f"{name}{number}"
        verdict = Verdict(passed=passed, reason=key, thunk=output(f"judge {key}"))
        check = {"validation_id": f"check {key}", "requirements": [POLITE]}
        sampling = {"sampling_id": name, "strategy_name": "Repair"}
        pairs = [(POLITE, verdict)]
        yield from generation(key)
        yield "validation_pre_check", Shape(**check, target=output(key))
        yield from generation(f"judge {key}")
        yield "validation_post_check", Shape(**check, results=[verdict], exception=None)
        attempt = {"iteration": number, "result": output(key), "validation_results": pairs}
        yield "sampling_iteration", Shape(**sampling, **attempt)
        if not passed:
            yield "sampling_repair", Shape(**sampling, repair_iteration=1, failed_validations=pairs)
    ending = {"success": True, "exception": None, "final_result": output(key, "Done")}
    yield "sampling_loop_end", Shape(sampling_id=name, **ending)


async def play(hooks, in_attempt=()):
    # Off the loop, where the test's own core must answer the recording's call on its socket.
    recording = await asyncio.to_thread(MelleaRecorder)
    for hook in hooks:
        recording.observe(*hook, in_attempt=hook in in_attempt)
    await asyncio.to_thread(recording.close)


def outline(entries, parent=None, depth=0):
    return [
        line
        for record, _ in sorted(entries, key=lambda entry: entry.record.kind)
        if record.parent_id == parent
        for line in ["  " * depth + record.summary, *outline(entries, record.id, depth + 1)]
    ]


async def test_interleaved_loops_stay_apart_and_a_call_made_meanwhile_joins_neither(core):
    hooks = list(chain(*zip(loop("a"), loop("b"), strict=True)))
    await play([*hooks[:4], *generation("aside"), *hooks[4:]])
    entries = await logged(core)
    expected = [
        "  Repair: {0} → Done",
        "    Attempt 1 of 2 (Repair) → 0/1 passed",
        "      smol: {0}1",
        "      Check 1 requirement → 0/1 passed ✗ Be polite: {0}1",
        "        smol: judge {0}1",
        "    Repair after attempt 1 → Be polite",
        "    Attempt 2 of 2 (Repair) → 1/1 passed",
        "      smol: {0}2",
        "      Check 1 requirement → 1/1 passed ✓ Be polite: {0}2",
        "        smol: judge {0}2",
    ]
    both = [line.format(name) for name in "ab" for line in expected]
    assert outline(entries)[1:] == ["  smol: aside", *both]
    assert len({(record.source, record.trace_id) for record, _ in entries}) == 1


async def test_a_generation_reads_as_a_masked_conversation_with_tokens(core):
    secret = "sk-proj-Zq81xkPw77canaryZq81xkPw77"
    earlier = {"function": {"name": "stock", "arguments": {"sku": "x"}}}
    prompt = [
        {"role": "user", "content": f"Use {secret}", "images": ["aGk="]},
        {"role": "assistant", "content": "", "thinking": "Hm", "tool_calls": [earlier]},
    ]
    calls = [Shape(name="stock", args={"sku": "AB-100"}, tool_call_id=None)]
    await play(generation("one", prompt, text="", tool_calls=calls))
    _, entry = await assert_nowhere(core, secret, 2)
    record = entry.record
    assert (record.kind, record.source, record.provider) == ("model", "library", "ollama")
    assert (record.input_tokens, record.output_tokens, record.locality) == (48, 6, "local")
    asked, said = conversation_of(entry).messages
    assert asked.text.startswith("Use __masked_")
    assert (said.reasoning, str(said.tool_calls[0])) == ("Hm", 'stock(sku="x")')
    assert str(reply_of(entry).message.tool_calls[0]) == 'stock(sku="AB-100")'


async def test_a_failed_generation_hangs_under_the_loop_that_it_ended(core):
    error = ConnectionError("refused")
    failure = "generation_error", Shape(generation_id="one", exception=error)
    ending = "sampling_loop_end", Shape(sampling_id="b", exception=error)
    await play([loop_start("a"), loop_start("b"), pre_call("one"), failure, ending])
    assert outline(await logged(core))[1:] == [
        "  Repair: a → Mellea never reported its end.",
        "  Repair: b → ConnectionError: refused",
        "    smol ← Greet → ConnectionError: refused",
    ]


async def test_an_attempt_that_its_loop_dropped_is_cancelled_but_a_slow_call_is_not(core):
    (start, *rest), (slow_start, slow_end) = loop("a"), generation("slow")
    beside = pre_call("dropped")
    await play([start, beside, slow_start, *rest, slow_end], in_attempt=[beside])
    _, _, dropped, slow, *_ = await logged(core)
    assert (dropped.record.outcome, slow.record.outcome) == ("cancelled", "ok")


def invocation(call, result=None, error=None):
    about = {"tool_invocation_id": f"run {call.name}", "model_tool_call": call}
    yield "tool_pre_invoke", Shape(**about)
    yield "tool_post_invoke", Shape(**about, tool_message=Shape(content=result), error=error)


async def test_a_tool_call_hangs_under_its_generation_unless_two_asked_for_it(core):
    stock, price = (Shape(name=n, args={"sku": "x"}, tool_call_id=None) for n in ("stock", "price"))
    await play(
        chain(
            generation("one", text="", tool_calls=[stock, price]),
            generation("two", text="", tool_calls=[price]),
            invocation(stock, "42"),
            invocation(price, error=KeyError("x")),
        )
    )
    assert outline(await logged(core))[1:] == [
        '  smol → stock(sku="x"), price(sku="x")',
        '    stock(sku="x") → 42',
        '  smol → price(sku="x")',
        """  price(sku="x") → KeyError: 'x'""",
    ]


async def test_an_instruction_without_requirements_has_no_check(core):
    check = {"validation_id": "check", "requirements": [], "target": output("one")}
    checked = Shape(**check, results=[], exception=None)
    checking = [("validation_pre_check", Shape(**check)), ("validation_post_check", checked)]
    await play([*generation("one"), *checking])
    assert outline(await logged(core))[1:] == ["  smol: one"]


async def test_a_hosted_model_is_priced_by_its_providers_name(core):
    start, end = pre_call("one", "gpt-4o", "openai"), generation("one")[1]
    about = end[1].model_output.generation
    about.model = about.response_model = "gpt-4o"
    await play([start, end])
    _, (record, _) = await logged(core)
    assert record.locality == "cloud"
    assert record.cost > 0


async def test_each_output_of_a_batch_is_a_record(core):
    outputs = [output(None, "one"), output(None, "two")]
    about = {"model": "smol", "provider": "openai", "latency_ms": 5.0}
    await play(
        [("generation_batch_post_call", Shape(generation_id="x", model_outputs=outputs, **about))]
    )
    assert outline(await logged(core))[1:] == ["  smol: one", "  smol: two"]


async def test_a_payload_that_cannot_be_read_is_reported_once_and_stops_nothing(core, caplog):
    await play([("generation_post_call", Shape())] * 2 + generation("later"))
    assert outline(await logged(core))[1:] == ["  smol: later"]
    assert caplog.text.count("could not be read") == 1


async def test_a_log_that_cannot_be_opened_does_not_break_the_program(
    tmp_path, monkeypatch, caplog
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MELLOW_HOME", str(tmp_path / "file" / "home"))
    await play(loop("a"))
    assert "Nothing more is recorded" in caplog.text


def test_without_mellea_the_import_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mellea", None)
    with pytest.raises(ImportError, match=r"pip install 'mellea\[hooks\]'"):
        importlib.import_module("mellow.integrations.mellea")


async def run_python(*arguments, **variables):
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, env=os.environ | variables
    )
    return await process.wait()


@pytest.mark.slow
async def test_what_is_held_back_is_written_when_the_program_crashes(core, home):
    write_settings(home, "[prices]\nsmol = { input = 1, output = 2 }")
    program = """
from tests.integrations.test_mellea import MelleaRecorder, generation, loop_start
recording, hooks = MelleaRecorder(), [loop_start("a"), *generation("last")]
for hook in hooks:
    recording.observe(*hook)
1 / 0"""
    assert await run_python("-c", program, PYTHONPATH=str(EXAMPLE.parents[1])) == 1
    root, _, last = [record for record, _ in await logged(core, 3)]
    assert root.error == "ZeroDivisionError: division by zero"
    assert last.summary == "smol: last"
    assert last.cost > 0


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("mellea"), reason="Mellea is optional, and is not installed")
async def test_the_example_is_recorded_through_mellea_itself(core):
    from aiohttp import web
    from aiohttp.test_utils import TestServer

    answers = iter(["word " * 20, "yes", "Thank you!", "yes"])

    async def ollama(request):
        if request.path != "/api/chat":
            return web.json_response({"models": [{"model": "smol"}], "status": "success"})
        message = {"role": "assistant", "content": next(answers)}
        counts = {"prompt_eval_count": 48, "eval_count": 6}
        return web.json_response({"model": "smol", "message": message, "done": True} | counts)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", ollama)
    async with TestServer(app) as server:
        assert await run_python(EXAMPLE, "smol", OLLAMA_HOST=f"127.0.0.1:{server.port}") == 0
    entries = await logged(core, 11)
    depths = [(len(line) - len(line.lstrip())) // 2 for line in outline(entries)]
    assert depths == [0, 1, 2, 3, 3, 4, 2, 2, 3, 3, 4]
    [repaired] = [entry for entry in entries if entry.record.summary == "smol: Thank you!"]
    assert "20 words" in conversation_of(repaired).messages[-1].text
    assert repaired.record.input_tokens == 48


async def test_under_a_run_the_steps_join_its_trace_and_hold_its_traffic(
    core, upstream, monkeypatch
):
    usage = {"prompt_tokens": 48, "completion_tokens": 6}
    upstream.answer = lambda call: call.reply({"choices": [], "usage": usage})
    async with running(core) as run:
        monkeypatch.setenv("MELLOW_AUTHORITY", str(run.endpoint.authority_file))
        monkeypatch.setenv("MELLOW_TRACEPARENT", f"00-{run.trace_id}-{'a' * 16}-01")
        recording = await asyncio.to_thread(MelleaRecorder)
        for hook in loop("a"):
            if hook[0] == "generation_post_call":
                request = {"model": "smol", "messages": [{"role": "user", "content": "Greet"}]}
                await run.client.post(f"{upstream.url}/v1/chat/completions", json=request)
            recording.observe(*hook)
        await asyncio.to_thread(recording.close)
    entries = await logged(core)
    assert {record.trace_id for record, _ in entries} == {run.trace_id, recording.trace_id}
    assert recording.trace_id == run.trace_id
    trace = await load_trace(core.log, run.trace_id)
    calls = [(s.depth, s.record.method) for s in trace.steps if s.record.kind == "model"]
    assert calls == [(2, "POST"), (3, "POST")] * 2
    assert sum(record.input_tokens or 0 for record, _ in entries) == 4 * 48
