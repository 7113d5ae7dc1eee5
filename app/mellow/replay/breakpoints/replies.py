"""Edits the text and the tool calls of a model's response, in its dialect, streamed or not.

An edit changes the provider's own JSON, so whatever it does not touch stays as it came. An answer
by hand is an edit of a blank response.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.units import SECOND, now, rfc3339
from mellow.dialects import anthropic, gemini, ollama, openai_chat, openai_responses
from mellow.dialects.conversation import Message, ToolCall
from mellow.dialects.framing import JsonLines, ServerSentEvents, framer_for
from mellow.dialects.openai_calls import ToolCalls, calls_in

NO_CALLS_HERE = "Only the answer to a chat can hold a tool call."

_JSON = "application/json"
_EVENTS = "text/event-stream"
_LINES = "application/x-ndjson"
# Google's documented stand-in for a call that the model did not make. Gemini 3 needs a signature.
_NO_SIGNATURE = "skip_thought_signature_validator"


class Asked(NamedTuple):
    url: str
    request: Json
    model: str
    reply_id: str


class Written(NamedTuple):
    content_type: str
    body: bytes


class ReplyEditor(ABC):
    """One response as a list of JSON events. A response that is not streamed is one event."""

    LAST_EVENT = ""
    """What follows the JSON events of a stream."""

    def __init__(self, asked: Asked, response: Written | None = None) -> None:
        """Without a response, it starts from a blank one in the form that was asked for."""
        self.asked = asked
        self.content_type, body = response or self.blank()
        document = jsontext.parse(body)
        framer = framer_for(self.content_type)
        if framer is None and document is None:
            # A stream whose content type does not say so.
            framer = JsonLines() if body.lstrip().startswith(b"{") else ServerSentEvents()
        self._framer = framer
        self._is_array = isinstance(document, list)
        if framer:
            documents = [jsontext.parse(data) for _, data in framer.feed(body) + framer.close()]
        else:
            documents = document if self._is_array else [document]
        self.events: list[Json] = _objects(documents) or [{}]

    @property
    def is_streamed(self) -> bool:
        return self._framer is not None

    @abstractmethod
    def blank(self) -> Written: ...

    @abstractmethod
    def set_text(self, text: str) -> None: ...

    @abstractmethod
    def set_call(self, index: int, call: ToolCall | None) -> None:
        """Replaces the client's call at this index, or adds one after the last. None removes it."""

    @abstractmethod
    def finish(self) -> None:
        """Makes the response a whole answer, with the ending that suits what it now holds."""

    def written(self) -> Written:
        self.finish()
        if isinstance(self._framer, ServerSentEvents):
            return Written(self.content_type, _as_events(self.events, self.LAST_EVENT).body)
        return _as_lines([self.events] if self._is_array else self.events, self.content_type)


def _as_lines(documents: list[Json] | list[list[Json]], content_type: str = _JSON) -> Written:
    return Written(content_type, "".join(f"{jsontext.dumps(one)}\n" for one in documents).encode())


def _as_events(events: list[Json], last: str = "") -> Written:
    lines = []
    for event in events:
        if "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {jsontext.dumps(event)}\n\n")
    return Written(_EVENTS, "".join([*lines, last]).encode())


def _object_at(holder: Json, key: str) -> Json:
    """The object under a key, which is made if it is missing."""
    if not isinstance(holder.get(key), dict):
        holder[key] = {}
    return mapping(holder[key])


def _objects(value: object) -> list[Json]:
    return [one for one in sequence(value) if isinstance(one, dict)]


def _first_answers(events: list[Json], key: str) -> list[Json]:
    """The pieces of the first choice or candidate, which is the one that is edited."""
    if not any(_objects(event.get(key)) for event in events):
        events.append({key: [{"index": 0}]})
    found = [one for event in events for one in _objects(event.get(key))]
    return [one for one in found if not one.get("index")] or found


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def _free_text(call: ToolCall) -> str:
    """The input of one of OpenAI's custom tools."""
    match call.parsed_arguments():
        case {"input": str(text), **others} if not others:
            return text
    raise UsageError(f'{call.name} takes plain text. Write {call.name} {{"input": "…"}}.')


class ChatEditor(ReplyEditor):
    LAST_EVENT = "data: [DONE]\n\n"

    def blank(self) -> Written:
        is_streamed = self.asked.request.get("stream")
        choice: Json = {"index": 0, "finish_reason": "stop"}
        if self._is_completion:
            kind = "text_completion"
            choice["text"] = ""
        elif is_streamed:
            kind = "chat.completion.chunk"
            choice["delta"] = {"role": "assistant", "content": ""}
        else:
            kind = "chat.completion"
            choice["message"] = {"role": "assistant", "content": ""}
        reply = {"id": self.asked.reply_id, "object": kind, "created": now() // SECOND}
        reply |= {"model": self.asked.model, "choices": [choice]}
        return _as_events([reply]) if is_streamed else _as_lines([reply])

    @property
    def _is_completion(self) -> bool:
        return "messages" not in self.asked.request

    def _messages(self) -> list[Json]:
        choices = _first_answers(self.events, "choices")
        if not self.is_streamed:
            return [_object_at(choices[0], "message")]
        for choice in choices:
            # Some streams end with the whole message again, which an edit would contradict.
            whole = choice.pop("message", None)
            if len(choices) == 1 and not choice.get("delta"):
                choice["delta"] = whole
        return [_object_at(choice, "delta") for choice in choices]

    def set_text(self, text: str) -> None:
        choices = _first_answers(self.events, "choices")
        for choice in choices:
            if choice.get("logprobs"):
                choice["logprobs"] = None
        if self._is_completion:
            for choice in choices:
                choice["text"] = ""
            choices[0]["text"] = text
            return
        messages = self._messages()
        holders = [message for message in messages if message.get("content")]
        for message in messages:
            for key in ("refusal", "annotations", "audio"):
                if message.get(key):
                    del message[key]
        for message in holders:
            # Mistral's thinking is a block of the content.
            others = [block for block in _objects(message["content"]) if "text" not in block]
            message["content"] = others or ""
        last = (holders or messages)[-1]
        if last.get("content"):
            last["content"].append({"type": "text", "text": text})
        else:
            last["content"] = text

    def set_call(self, index: int, call: ToolCall | None) -> None:
        if self._is_completion:
            raise UsageError(NO_CALLS_HERE)
        messages = self._messages()
        holder = next((message for message in messages if calls_in(message)), messages[-1])
        gathered = ToolCalls()
        described = _objects(self.asked.request.get("tools"))
        for message in messages:
            described += _objects(calls_in(message))
            if self.is_streamed:
                gathered.add_deltas(calls_in(message))
            else:
                gathered.add_whole(calls_in(message))
            message.pop("tool_calls", None)
            message.pop("function_call", None)
        custom_tools = {string(mapping(one.get("custom")).get("name")) for one in described}
        calls = gathered.finished()
        first_extra = calls[0].extra if calls else {}
        calls[index : index + 1] = [call] if call else []
        written = [self._written_call(one, one.name in custom_tools) for one in calls]
        if not written:
            return
        if "functions" in self.asked.request and "tools" not in self.asked.request:
            if len(written) > 1:
                raise UsageError("A request with `functions` takes one call in its answer.")
            holder["function_call"] = written[0]["function"]
            return
        # Gemini looks for its signature on the first call.
        written[0] = first_extra | written[0]
        if "gemini" in self.asked.model.lower():
            written[0].setdefault("extra_content", {"google": {"thought_signature": _NO_SIGNATURE}})
        if self.is_streamed:
            written = [one | {"index": number} for number, one in enumerate(written)]
        holder["tool_calls"] = written

    def _written_call(self, call: ToolCall, is_custom: bool) -> Json:
        kind = "function"
        fields = {"name": call.name, "arguments": call.arguments}
        if is_custom:
            kind = "custom"
            fields = {"name": call.name, "input": _free_text(call)}
        return {"id": call.id or _new_id("call"), "type": kind, kind: fields, **call.extra}

    def finish(self) -> None:
        reason = "stop"
        for message in [] if self._is_completion else self._messages():
            if message.get("tool_calls"):
                reason = "tool_calls"
            elif mapping(message.get("function_call")).get("name"):
                reason = "function_call"
        choices = _first_answers(self.events, "choices")
        for choice in choices:
            choice["finish_reason"] = None
        choices[-1]["finish_reason"] = reason


class MessagesEditor(ReplyEditor):
    def __init__(self, asked: Asked, response: Written | None = None) -> None:
        super().__init__(asked, response)
        self._blocks: list[list[Json]] = []
        """Each block as its events. The first one holds the block."""
        if not self.is_streamed:
            for block in _objects(self.events[0].get("content")):
                self._blocks.append([{"content_block": block}])
            return
        by_index: dict[str, list[Json]] = {}
        for event in self.events:
            if string(event.get("type")).startswith("content_block_"):
                by_index.setdefault(str(event.get("index")), []).append(event)
        self._blocks = list(by_index.values())

    def blank(self) -> Written:
        reply: Json = {"id": self.asked.reply_id, "type": "message", "role": "assistant"}
        reply |= {"model": self.asked.model, "content": [], "stop_reason": None}
        reply |= {"stop_sequence": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
        if self.asked.request.get("stream"):
            return _as_events([{"type": "message_start", "message": reply}])
        return _as_lines([reply])

    def _places_of(self, kind: str) -> list[int]:
        blocks = (mapping(events[0].get("content_block")) for events in self._blocks)
        return [at for at, block in enumerate(blocks) if block.get("type", "text") == kind]

    def _events_of(self, block: Json, emptied: Json, delta: Json) -> list[Json]:
        if not self.is_streamed:
            return [{"content_block": block}]
        return [
            {"type": "content_block_start", "content_block": block | emptied},
            {"type": "content_block_delta", "delta": delta},
            {"type": "content_block_stop"},
        ]

    def set_text(self, text: str) -> None:
        places = self._places_of("text")
        at = _place_for_text(places, self._places_of("tool_use"), len(self._blocks))
        for place in reversed(places):
            del self._blocks[place]
        if text.strip():
            delta = {"type": "text_delta", "text": text}
            events = self._events_of({"type": "text", "text": text}, {"text": ""}, delta)
            self._blocks.insert(at, events)

    def set_call(self, index: int, call: ToolCall | None) -> None:
        at = [*self._places_of("tool_use"), len(self._blocks)][index]
        block: Json = {"type": "tool_use", "id": _new_id("toolu")}
        if at < len(self._blocks):
            block = self._blocks.pop(at)[0]["content_block"]
        if call:
            block |= {"name": call.name, "input": call.parsed_arguments()}
            delta = {"type": "input_json_delta", "partial_json": jsontext.dumps(block["input"])}
            self._blocks.insert(at, self._events_of(block, {"input": {}}, delta))

    def finish(self) -> None:
        if self.is_streamed:
            starts = [event for event in self.events if event.get("type") == "message_start"]
            ends = [event for event in self.events if event.get("type") == "message_delta"]
            ends = ends or [{"type": "message_delta", "usage": {"output_tokens": 0}}]
            ending = _object_at(ends[-1], "delta")
            middle = [one | {"index": n} for n, events in enumerate(self._blocks) for one in events]
            self.events = [*starts, *middle, *ends, {"type": "message_stop"}]
        else:
            ending = self.events[0]
            ending["content"] = [events[0]["content_block"] for events in self._blocks]
        if self._places_of("tool_use"):
            ending |= {"stop_reason": "tool_use", "stop_sequence": None}
        elif ending.get("stop_reason") not in ("stop_sequence", "pause_turn"):
            ending |= {"stop_reason": "end_turn", "stop_sequence": None}
        ending.pop("stop_details", None)


def _place_for_text(texts: list[int], calls: list[int], length: int) -> int:
    """Where the new text goes once the old ones are out: for the last, or else before the calls."""
    if texts:
        return texts[-1] - (len(texts) - 1)
    return calls[0] if calls else length


class _Item(NamedTuple):
    fields: Json
    events: list[Json]
    """Those that streamed it. Empty if it is new, changed or was not streamed."""


class ResponsesEditor(ReplyEditor):
    def __init__(self, asked: Asked, response: Written | None = None) -> None:
        super().__init__(asked, response)
        responses = self.events
        if self.is_streamed:
            responses = [mapping(event["response"]) for event in self.events if "response" in event]
        self._response = dict(responses[-1]) if responses else {}
        self._items = self._streamed_items()
        # The final list may be empty, and some servers send nothing else.
        output = _objects(self._response.get("output"))
        if len(output) > len(self._items):
            self._items = [_Item(fields, []) for fields in output]
        elif len(output) == len(self._items):
            self._items = [
                _Item(final, item.events) for final, item in zip(output, self._items, strict=True)
            ]

    def _streamed_items(self) -> list[_Item]:
        items = []
        open_items: dict[str, list[Json]] = {}
        for event in self.events:
            index = str(event.get("output_index"))
            if "output_index" in event:
                open_items.setdefault(index, []).append(event)
            if event.get("type") == "response.output_item.done":
                items.append(_Item(mapping(event.get("item")), open_items.pop(index, [])))
        return sorted(items, key=_output_index)

    def blank(self) -> Written:
        reply: Json = {"id": self.asked.reply_id, "object": "response", "model": self.asked.model}
        reply |= {"created_at": now() // SECOND, "status": "in_progress", "output": []}
        reply |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        if self.asked.request.get("stream"):
            return _as_events([{"type": "response.created", "response": reply}])
        return _as_lines([reply])

    def _calls(self) -> list[int]:
        read = (_message_in(item.fields) for item in self._items)
        return [at for at, message in enumerate(read) if message.tool_calls]

    def set_text(self, text: str) -> None:
        places = [at for at, item in enumerate(self._items) if item.fields.get("type") == "message"]
        at = _place_for_text(places, self._calls(), len(self._items))
        message: Json = {"type": "message", "id": _new_id("msg"), "role": "assistant"}
        if places:
            message |= self._items[places[-1]].fields
        for place in reversed(places):
            del self._items[place]
        if text:
            part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
            self._items.insert(at, _Item(message | {"content": [part], "status": "completed"}, []))

    def set_call(self, index: int, call: ToolCall | None) -> None:
        at = [*self._calls(), len(self._items)][index]
        old = self._items.pop(at).fields if at < len(self._items) else None
        if call is None:
            return
        if old and _message_in(old).tool_calls[0].name == call.name:
            item = old
        else:
            item = self._new_call(call)
        self._items.insert(at, _Item(_with_arguments(item, call) | {"status": "completed"}, []))

    def _new_call(self, call: ToolCall) -> Json:
        """An item of the type that the request gives this tool."""
        item = {"type": "function_call", "id": _new_id("fc"), "call_id": call.id, "name": call.name}
        holders = [self.asked.request, *_objects(self.asked.request.get("input"))]
        for group in (tool for holder in holders for tool in _objects(holder.get("tools"))):
            for tool in _objects(group.get("tools")) or [group]:
                if tool.get("type") == call.name and call.name in _BUILT_IN_CALLS:
                    item_id = _new_id(_BUILT_IN_CALLS[call.name][0])
                    return {"type": f"{call.name}_call", "id": item_id, "call_id": call.id}
                if tool.get("name") != call.name:
                    continue
                if tool.get("type") == "custom":
                    item |= {"type": "custom_tool_call", "id": _new_id("ctc")}
                if group.get("type") == "namespace":
                    item["namespace"] = group.get("name")
                return item
        return item

    def finish(self) -> None:
        response = self._response | {"status": "completed", "incomplete_details": None}
        response["output"] = [item.fields for item in self._items]
        response.pop("output_text", None)
        if not self.is_streamed:
            self.events = [response]
            return
        openings = ("response.created", "response.queued", "response.in_progress")
        events = [event for event in self.events if event.get("type") in openings]
        for index, item in enumerate(self._items):
            streamed = item.events or _item_events(item.fields)
            events += [event | {"output_index": index} for event in streamed]
        events.append({"type": "response.completed", "response": response})
        self.events = [event | {"sequence_number": n} for n, event in enumerate(events)]


# Tools that OpenAI defines and the client runs: how their items' ids start, and the field that
# holds the arguments. With no field, the arguments are the item's own fields.
_BUILT_IN_CALLS = {
    "shell": ("sh", "action"),
    "local_shell": ("lsh", "action"),
    "apply_patch": ("apc", None),
}


def _message_in(item: Json) -> Message:
    return openai_responses.read_request({"input": [item]}).messages[0]


def _output_index(item: _Item) -> int:
    index = item.events[0]["output_index"] if item.events else 0
    return index if isinstance(index, int) else 0


def _with_arguments(item: Json, call: ToolCall) -> Json:
    """Puts the arguments where `openai_responses` reads them from."""
    arguments = call.parsed_arguments() or {}
    if item["type"] == "custom_tool_call":
        return item | {"input": _free_text(call)}
    if item["type"] == "function_call" or isinstance(item.get("arguments"), str):
        return item | {"arguments": call.arguments}
    if "arguments" in item:
        return item | {"arguments": arguments}
    _, field = _BUILT_IN_CALLS.get(call.name, (None, None))
    if field or item.get("action"):
        return item | {"action": arguments}
    return arguments | {key: item[key] for key in ("type", "id", "call_id") if key in item}


def _item_events(item: Json) -> Iterator[Json]:
    added = "response.output_item.added"
    place: Json = {"item_id": item.get("id")}
    if item.get("type") == "message":
        yield {"type": added, "item": item | {"content": [], "status": "in_progress"}}
        for index, part in enumerate(_objects(item.get("content"))):
            yield from (one | place | {"content_index": index} for one in _part_events(part))
    elif item.get("type") == "function_call":
        kind = "response.function_call_arguments"
        arguments = item.get("arguments")
        yield {"type": added, "item": item | {"arguments": "", "status": "in_progress"}}
        yield {"type": f"{kind}.delta", "delta": arguments} | place
        yield {"type": f"{kind}.done", "arguments": arguments, "name": item.get("name")} | place
    elif item.get("type") == "custom_tool_call":
        kind = "response.custom_tool_call_input"
        yield {"type": added, "item": item | {"input": "", "status": "in_progress"}}
        yield {"type": f"{kind}.delta", "delta": item.get("input")} | place
        yield {"type": f"{kind}.done", "input": item.get("input")} | place
    else:
        yield {"type": added, "item": item}
    yield {"type": "response.output_item.done", "item": item}


def _part_events(part: Json) -> Iterator[Json]:
    if "text" in part:
        yield {"type": "response.content_part.added", "part": part | {"text": ""}}
        yield {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []}
        yield {"type": "response.output_text.done", "text": part["text"], "logprobs": []}
    else:
        yield {"type": "response.content_part.added", "part": part}
    yield {"type": "response.content_part.done", "part": part}


class OllamaEditor(ReplyEditor):
    def blank(self) -> Written:
        reply: Json = {"model": self.asked.model, "created_at": rfc3339(now())}
        if self._is_chat:
            reply["message"] = {"role": "assistant", "content": ""}
        else:
            reply["response"] = ""
        return _as_lines([reply], _LINES if self.asked.request.get("stream", True) else _JSON)

    @property
    def _is_chat(self) -> bool:
        return "messages" in self.asked.request

    def _messages(self) -> list[Json]:
        messages = [_object_at(event, "message") for event in self.events]
        for message in messages:
            message.setdefault("role", "assistant")
        return messages

    def set_text(self, text: str) -> None:
        key = "content" if self._is_chat else "response"
        pieces = self._messages() if self._is_chat else self.events
        holders = [piece for piece in pieces if piece.get(key)]
        for holder in holders:
            holder[key] = ""
        (holders or pieces)[0][key] = text

    def set_call(self, index: int, call: ToolCall | None) -> None:
        if not self._is_chat:
            raise UsageError(NO_CALLS_HERE)
        messages = self._messages()
        holder = next((message for message in messages if message.get("tool_calls")), messages[-1])
        calls = [one for message in messages for one in _objects(message.pop("tool_calls", None))]
        if call is None:
            del calls[index]
        else:
            if index == len(calls):
                calls.append({"id": call.id})
            function = _object_at(calls[index], "function")
            function |= {"name": call.name, "arguments": call.parsed_arguments()}
        if calls:
            holder["tool_calls"] = calls

    def finish(self) -> None:
        self.events[-1] |= {"done": True, "done_reason": "stop"}


class GeminiEditor(ReplyEditor):
    def blank(self) -> Written:
        candidate = {"content": {"role": "model", "parts": []}, "index": 0}
        reply = {"candidates": [candidate], "modelVersion": self.asked.model}
        if "streamGenerateContent" not in self.asked.url:
            return _as_lines([reply])
        return _as_events([reply]) if "alt=sse" in self.asked.url else _as_lines([[reply]])

    def _part_lists(self) -> list[list[Json]]:
        lists = []
        for candidate in _first_answers(self.events, "candidates"):
            content = _object_at(candidate, "content")
            content.setdefault("role", "model")
            # An empty text is only a filler, unless it carries a signature.
            content["parts"] = [p for p in _objects(content.get("parts")) if p != {"text": ""}]
            lists.append(content["parts"])
        return lists

    def set_text(self, text: str) -> None:
        lists = self._part_lists()
        parts = [part for some in lists for part in some]
        holders = [part for part in parts if "text" in part and not part.get("thought")]
        for holder in holders:
            holder["text"] = ""
        if holders:
            holders[0]["text"] = text
            return
        for some in lists:
            for at, part in enumerate(some):
                if "functionCall" in part:
                    some.insert(at, {"text": text})
                    return
        lists[-1].append({"text": text})

    def set_call(self, index: int, call: ToolCall | None) -> None:
        lists = self._part_lists()
        parts = [part for some in lists for part in some if part.get("functionCall")]
        # Gemini looks for its signature on the first call.
        signature = parts[0].get("thoughtSignature") if parts else _NO_SIGNATURE
        if call is None:
            removed = parts.pop(index)
            for some in lists:
                some[:] = [part for part in some if part is not removed]
        else:
            if index == len(parts):
                parts.append({"functionCall": {"id": call.id}})
                lists[-1].append(parts[-1])
            parts[index]["functionCall"] |= {"name": call.name, "args": call.parsed_arguments()}
        if parts and signature:
            parts[0].setdefault("thoughtSignature", signature)

    def finish(self) -> None:
        for parts in self._part_lists():
            if not parts:
                parts.append({"text": ""})
        last = _first_answers(self.events, "candidates")[-1]
        last["finishReason"] = "STOP"
        last.pop("finishMessage", None)


EDITORS: dict[str, type[ReplyEditor]] = {
    openai_chat.DIALECT.name: ChatEditor,
    openai_responses.DIALECT.name: ResponsesEditor,
    anthropic.DIALECT.name: MessagesEditor,
    ollama.DIALECT.name: OllamaEditor,
    gemini.DIALECT.name: GeminiEditor,
}
