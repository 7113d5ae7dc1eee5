"""Answers and edits, checked against the official SDKs' types and for what they keep."""

import json
from dataclasses import replace

import ollama
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from mellow.base.errors import UsageError
from mellow.base.records import Content, Entry, Payload, Record, new_id
from mellow.replay.breakpoints.responses import ResponseFields
from tests.support import streams
from tests.support.upstream import DONE, delta, event

GEMINI = "/v1beta/models/smol:streamGenerateContent?alt=sse"
SDK_TYPES = {
    streams.CHAT: (ChatCompletion, ChatCompletionChunk),
    streams.RESPONSES: (Response, ResponseStreamEvent),
    streams.MESSAGES: (Message, RawMessageStreamEvent),
    streams.OLLAMA: (ollama.ChatResponse, ollama.ChatResponse),
}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
PATCH = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "a", "name": "patch", "input": "x"}
SHELL = {"type": "shell_call", "id": "sh_1", "call_id": "b", "action": {"commands": ["ls"]}}
FIND = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "find", "namespace": "crm"}
OUTPUT = [
    one | {"status": "completed"} for one in (THOUGHT, PATCH, SHELL, FIND | {"arguments": "{}"})
]


class Editing:
    """A held call. With a body, its response is edited; without, it is answered by hand."""

    def __init__(self, path, streamed, body=None, **request):
        self.path, self.streamed = path, streamed
        asked = json.dumps({"model": "smol", "messages": [], "stream": streamed} | request).encode()
        record = Record(new_id(), 0, "model", "gateway", "")
        record = record._replace(method="POST", url=f"http://127.0.0.1:9{path}", model="smol")
        self.response_fields = ResponseFields(Entry(record, Content(Payload([], asked), None)))
        self.draft = self.response_fields.blank_draft()
        if body is not None:
            self.draft = replace(self.draft, body=body)

    @property
    def fields(self):
        return {field.key: field for field in self.response_fields.fields(self.draft)}

    def write(self, key, text):
        self.draft = self.fields[key].write(self.draft, text)
        return self

    @property
    def events(self):
        lines = (line.removeprefix("data: ") for line in self.draft.body.decode().split("\n"))
        return [json.loads(line) for line in lines if line.startswith("{")]

    def checked(self):
        adapter = TypeAdapter(SDK_TYPES[self.path][self.streamed])
        for one in self.events:
            adapter.validate_python(one)
        return self.events


def output_of(editing):
    """The items of a Responses body, on which its events and its final list agree."""
    events = editing.checked()
    if not editing.streamed:
        return events[0]["output"]
    done = [one for one in events if one["type"] == "response.output_item.done"]
    assert [one["output_index"] for one in done] == list(range(len(done)))
    assert [one["item"] for one in done] == events[-1]["response"]["output"]
    return events[-1]["response"]["output"]


def held_response(streamed):
    [*_, blank] = Editing(streams.RESPONSES, False).events
    if not streamed:
        return Editing(streams.RESPONSES, False, json.dumps(blank | {"output": OUTPUT}).encode())
    # The final list is empty, as some servers leave it.
    events = [{"type": "response.created", "response": blank}]
    for index, item in enumerate(OUTPUT):
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": blank})
    return Editing(streams.RESPONSES, True, b"".join(map(event, events)))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("path", SDK_TYPES)
def test_an_answer_fits_the_sdks_types_after_every_edit(path, streamed):
    editing = Editing(path, streamed)
    edits = [("call 0", 'a {"n": 1}'), ("text", "Hi"), ("call 1", "b"), ("call 0", "")]
    assert all(editing.write(key, text).checked() for key, text in edits)
    shown = [editing.fields[key].text for key in ("text", "call 0", "call 1")]
    assert shown == ["Hi", "b {}", ""]


@pytest.mark.parametrize("streamed", [False, True])
def test_an_edit_of_a_response_keeps_every_other_item_and_each_calls_type(streamed):
    editing = held_response(streamed).write("text", "Hi")
    thought, said, *calls = output_of(editing)
    assert ([thought, *calls], said["content"][0]["text"]) == (OUTPUT, "Hi")
    editing.write("call 0", 'patch {"input": "y"}').write("call 1", 'shell {"commands": ["pwd"]}')
    assert output_of(editing.write("call 2", 'find {"a":1}'))[2:] == [
        OUTPUT[1] | {"input": "y"},
        OUTPUT[2] | {"action": {"commands": ["pwd"]}},
        OUTPUT[3] | {"arguments": '{"a":1}'},
    ]


def test_a_new_call_takes_the_type_and_namespace_of_its_tool():
    group = {"type": "namespace", "name": "crm", "tools": [{"type": "custom", "name": "note"}]}
    editing = Editing(streams.RESPONSES, True, tools=[group, {"type": "apply_patch"}])
    editing.write("call 0", 'note {"input": "x"}')
    editing.write("call 1", 'apply_patch {"operation": {"type": "delete_file", "path": "a"}}')
    note, patch = output_of(editing)
    assert (note["type"], note["namespace"], note["input"]) == ("custom_tool_call", "crm", "x")
    assert (patch["type"], patch["operation"]["path"]) == ("apply_patch_call", "a")
    with pytest.raises(UsageError, match="takes plain text"):
        editing.write("call 0", 'note {"text": "x"}')


def test_an_edit_of_an_anthropic_stream_keeps_its_thinking_as_it_was_streamed():
    start = {"type": "thinking", "thinking": "", "signature": ""}
    thinking = streams.block(0, start, {"thinking": "Hm."}, {"signature": "sealed"})
    said = streams.block(1, {"type": "text", "text": ""}, {"text": "Old"})
    editing = Editing(streams.MESSAGES, True, thinking + said + streams.message_end("max_tokens"))
    before = [one for one in editing.events if one.get("index") == 0]
    events = editing.write("text", "New").events
    assert [one for one in events if one.get("index") == 0] == before
    assert (editing.fields["text"].text, events[-2]["delta"]["stop_reason"]) == ("New", "end_turn")


def test_an_edit_of_a_chat_keeps_reasoning_usage_and_a_custom_call():
    patch = {"index": 0, "id": "a", "type": "custom", "custom": {"name": "patch", "input": "x"}}
    usage = {"choices": [], "usage": {"prompt_tokens": 9}}
    chunks = [delta(reasoning_content="Hm."), delta(content="O"), delta(content="ld")]
    chunks += [delta(tool_calls=[patch]), delta("tool_calls"), event(usage), DONE]
    editing = Editing(streams.CHAT, True, b"".join(chunks))
    first, *_, calling, _, last = editing.write("text", "New").write("call 1", "find").events
    assert (first["choices"][0]["delta"], last) == ({"reasoning_content": "Hm."}, usage)
    assert calling["choices"][0]["delta"]["tool_calls"][0] == patch
    assert editing.fields["text"].text == "New"


def gemini_parts(editing):
    return [part for one in editing.events for part in one["candidates"][0]["content"]["parts"]]


def test_geminis_first_call_always_has_a_signature():
    [by_hand] = gemini_parts(Editing(GEMINI, True).write("call 0", "a"))
    assert by_hand["thoughtSignature"] == "skip_thought_signature_validator"
    kept = [{"text": "Hm.", "thought": True}, {"inlineData": {"mimeType": "image/png", "data": ""}}]
    calls = [{"functionCall": {"name": name, "args": {}}} for name in "ab"]
    held = streams.candidate(*kept, calls[0] | {"thoughtSignature": "sealed"}, calls[1])
    editing = Editing(GEMINI, True, event(held)).write("call 0", "").write("text", "Hi")
    signed = calls[1] | {"thoughtSignature": "sealed"}
    assert gemini_parts(editing) == [*kept, {"text": "Hi"}, signed]


def test_a_completion_cannot_be_given_a_call():
    editing = Editing("/v1/completions", False)
    request = editing.response_fields.held.content.request
    content = Content(Payload(request.headers, b'{"model":"smol","prompt":"a"}'), None)
    editing.response_fields = ResponseFields(editing.response_fields.held._replace(content=content))
    editing.draft = editing.response_fields.blank_draft()
    assert editing.write("text", "b").events[0]["choices"][0]["text"] == "b"
    with pytest.raises(UsageError, match="Only the answer to a chat"):
        editing.write("call 0", "a")
