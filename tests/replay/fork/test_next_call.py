import json

import pytest

from mellow.base.errors import UsageError
from mellow.base.records import new_trace_id
from mellow.replay.fork.external import reencode
from mellow.replay.fork.from_replay import continue_from
from mellow.replay.pingmate.replay import Replayer
from tests.support.asking import ScriptedUser
from tests.support.traffic import JSON, record_http

OLD, NEW = '{"sku":"ab-100","units":0}', '{"sku":"AB-100","units":42}'
SKUS = {"a": "zz-7", "b": "ab-100"}
KEY = "sk-proj-" + "Ab3dEf9hIj" * 4


def chat(results):
    functions = {i: {"name": "stock", "arguments": json.dumps({"sku": s})} for i, s in SKUS.items()}
    said = {
        "role": "assistant",
        "tool_calls": [{"id": i, "function": f} for i, f in functions.items()],
    }
    told = [{"role": "tool", "tool_call_id": i, "content": r} for i, r in results.items()]
    return "/v1/chat/completions", "messages", {"choices": [{"message": said}]}, [said, *told]


def ollama(results):
    calls = [{"function": {"name": "stock", "arguments": {"sku": s}}} for s in SKUS.values()]
    said = {"role": "assistant", "tool_calls": calls}
    told = [{"role": "tool", "content": result} for result in results.values()]
    return "/api/chat", "messages", {"message": said, "done": True}, [said, *told]


def anthropic(results):
    uses = [
        {"type": "tool_use", "id": i, "name": "stock", "input": {"sku": s}} for i, s in SKUS.items()
    ]
    told = [{"type": "tool_result", "tool_use_id": i, "content": r} for i, r in results.items()]
    history = [{"role": "assistant", "content": uses}, {"role": "user", "content": told}]
    return "/v1/messages", "messages", {"content": uses, "stop_reason": "tool_use"}, history


def responses(results):
    call = {"type": "function_call", "name": "stock"}
    calls = [call | {"call_id": i, "arguments": json.dumps({"sku": s})} for i, s in SKUS.items()]
    told = [{"type": "function_call_output", "call_id": i, "output": r} for i, r in results.items()]
    return "/v1/responses", "input", {"status": "completed", "output": calls}, [*calls, *told]


def gemini(results):
    calls = [{"functionCall": {"name": "stock", "args": {"sku": s}}} for s in SKUS.values()]
    told = [
        {"functionResponse": {"name": "stock", "response": {"result": json.loads(r)}}}
        for r in results.values()
    ]
    said = {"role": "model", "parts": calls}
    answer = {"candidates": [{"content": said, "finishReason": "STOP"}]}
    return (
        "/v1beta/models/g:generateContent",
        "contents",
        answer,
        [said, {"role": "user", "parts": told}],
    )


def second_request(dialect, result):
    _, key, _, history = dialect({"a": OLD, "b": result})
    return request(key, history)


def request(key, history):
    asked = {"role": "user", "content": "Stock?", "parts": [{"text": "Stock?"}]}
    return json.dumps({"model": "smol", key: [asked, *history]}, separators=(",", ":")).encode()


async def fixed_call(core, dialect, result=OLD, new=NEW):
    """The first of the two parallel calls gave the very same text, and must keep it."""
    path, key, answer, _ = dialect({})
    fields = {"source": "run", "trace_id": new_trace_id()}
    model = {"method": "POST", "headers": JSON, "provider": "local", **fields}
    url = f"http://127.0.0.1:9{path}"
    await record_http(
        core, url, body=request(key, []), response=json.dumps(answer).encode(), **model
    )
    stock = "http://127.0.0.1:9/stock?sku=ab-100"
    asked = await record_http(core, stock, response=OLD.encode(), **fields)
    await record_http(core, url, body=second_request(dialect, result), **model)
    replay = await record_http(
        core, stock, response=new.encode(), source="pingmate", replay_of=asked.record.id
    )
    return await continue_from(core, replay.record)


async def test_only_the_result_changes_in_every_dialect(core):
    for dialect in (chat, ollama, anthropic, responses, gemini):
        draft, _ = await fixed_call(core, dialect)
        assert draft.body == second_request(dialect, NEW), dialect
        assert draft.original.kind == "model"


async def test_a_result_that_is_fixed_is_no_longer_flagged_as_an_error(core):
    def flagged(results):
        *rest, history = anthropic(results)
        for block in history[1]["content"]:
            block["is_error"] = block["content"] == OLD
        return *rest, history

    draft, _ = await fixed_call(core, flagged)
    assert draft.body == second_request(flagged, NEW)


async def test_a_result_that_cannot_be_derived_is_said_so(core):
    with pytest.raises(UsageError, match=r"Edit it by hand in #\d"):
        await fixed_call(core, chat, result="Out of stock")


async def test_the_new_response_stays_text_and_gets_its_secret_back(core):
    draft, notes = await fixed_call(core, chat, new=json.dumps({"a": "{{name}}", "key": KEY}))
    ready = await Replayer(core.sender, ScriptedUser(), core.log.find).prepare(draft)
    assert KEY.encode() in ready.request.body and b"{{name}}" in ready.request.body
    assert "secret" in notes[0]


async def test_a_request_that_no_model_call_followed_is_refused(core):
    asked = await record_http(core)
    replay = await record_http(core, source="pingmate", replay_of=asked.record.id)
    with pytest.raises(UsageError, match="No model call"):
        await continue_from(core, replay.record)
    with pytest.raises(UsageError, match="no replay"):
        await continue_from(core, asked.record)


@pytest.mark.parametrize(
    "program",
    [
        lambda text: text,
        lambda text: json.dumps(json.loads(text)),
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True),
        lambda text: str(json.loads(text)),
        lambda text: f"The API said: {text}.",
        lambda text: json.dumps({"ok": True, "data": json.loads(text)}),
        lambda text: json.dumps({"body": text}),
        lambda text: str(json.loads(text)["units"]),
        lambda text: json.loads(text)["sku"],
    ],
)
def test_the_new_response_is_spelled_as_the_program_would(program):
    assert reencode(program(OLD), OLD, NEW).text == program(NEW)


def test_nothing_is_guessed():
    assert reencode("0 units", OLD, NEW) is None
    assert reencode("0", '{"units":0,"held":0}', NEW) is None
    assert reencode("0", OLD, '{"error":"gone"}') is None
    assert reencode("10 left", "0", "42") is None
