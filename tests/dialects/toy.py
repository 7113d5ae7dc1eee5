"""A made-up dialect whose JSON is unlike any real one's. It is the example in the manual.

The conformance test registers it, to show that no feature relies on a real provider's keys.
"""

from mellow.base.jsontext import mapping, sequence, string
from mellow.dialects.assembler import Assembler
from mellow.dialects.conversation import (
    Attachment,
    Conversation,
    Message,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    arguments_text,
    holds_only_results,
    other_fields,
    token_count,
)
from mellow.dialects.dialect import Dialect
from mellow.dialects.editing import ReplyEditor, as_event_stream, as_json_lines
from mellow.dialects.errors import error_message

_ROLES = {"human": "user", "bot": "assistant"}
_SPEAKERS = {"user": "human", "assistant": "bot"}


class Toy(Dialect):
    """A message is a speaker and a list of blocks. `drip` asks for server-sent events."""

    name = "Toy"
    path_pattern = r"/toy/talk"
    model_key = "motor"
    transport_keys = ("drip",)
    history_key = "turns"
    content_key = "blocks"
    system_keys = ("preamble",)
    tools_path = ("kit", "gadgets")
    schema_keys = ("shape",)
    argument_keys = ("given",)
    id_keys = ("ticket",)
    signature_keys = ()
    usage_keys = ("meter",)
    cache_marker_key = "cachePoint"

    def read_request(self, request):
        messages = []
        preamble = string(request.get("preamble"))
        if preamble:
            messages.append(Message("system", [Text(preamble, ("preamble",))]))
        for index, turn in enumerate(sequence(request.get("turns"))):
            messages.append(_read_turn(mapping(turn), ("turns", index)))
        tools = []
        for gadget in map(mapping, self.tool_list(request)):
            name = string(gadget.get("called"))
            tools.append(ToolSpec(name, string(gadget.get("about")), mapping(gadget.get("shape"))))
        parameters = other_fields(request, ("motor", "preamble", "turns", "kit"))
        return Conversation(string(request.get("motor")), messages, tools, parameters)

    def token_limit(self, request):
        return token_count(mapping(request.get("budget")).get("tokens"))

    def forces_tool_call(self, request):
        return request.get("mustUseGadget") is True

    def write_message(self, role, text):
        return {"speaker": _SPEAKERS[role], "blocks": [{"say": text}]}

    def write_system_prompt(self, text):
        return {"preamble": text}

    def success_flag(self, result):
        return (*result.path[:-1], "status"), "fine"

    def assembler(self):
        return ToyAssembler()

    def reply_editor(self, request, response):
        return ToyEditor(request, response)


DIALECT = Toy()


def _read_turn(turn, path):
    parts = []
    for index, block in enumerate(map(mapping, sequence(turn.get("blocks")))):
        if "cachePoint" not in block:
            parts.append(_read_block(block, (*path, "blocks", index)))
    if holds_only_results(parts):
        return Message("tool", parts)
    speaker = string(turn.get("speaker"))
    return Message(_ROLES.get(speaker, speaker), parts)


def _read_block(block, path=()):
    if "say" in block:
        return Text(string(block["say"]), (*path, "say"))
    if "use" in block:
        use = mapping(block["use"])
        call_id = string(use.get("ticket")) or None
        return ToolCall(call_id, string(use.get("gadget")), arguments_text(use.get("given")))
    if "outcome" in block:
        outcome = mapping(block["outcome"])
        return ToolResult(
            string(outcome.get("ticket")) or None,
            string(outcome.get("say")),
            is_error=outcome.get("status") == "broke",
            path=(*path, "outcome", "say"),
        )
    return Attachment(next(iter(block), "data"), block)


class ToyAssembler(Assembler):
    """Each event adds blocks, and the last one says why the answer stopped."""

    NATURAL_ENDS = ("done", "wants_gadget")
    TOKEN_LIMITS = (*Assembler.TOKEN_LIMITS, "out_of_budget")

    def __init__(self):
        super().__init__()
        self._parts = []
        self._meter = {}

    def add_event(self, event):
        self.error = self.error or error_message(event)
        for block in sequence(event.get("blocks")):
            self._parts.append(_read_block(mapping(block)))
            self.has_output = True
        self._meter |= mapping(event.get("meter"))
        reason = string(event.get("why"))
        if reason:
            self.finish_reason = reason
            self.complete = True
            self.has_ended = True

    def parts(self):
        return list(self._parts)

    def usage(self):
        return Usage(token_count(self._meter.get("in")), token_count(self._meter.get("out")))


class ToyEditor(ReplyEditor):
    """Gathers the blocks of all events, and writes them back as one event."""

    def __init__(self, request, response):
        super().__init__(request, response)
        blocks = [mapping(one) for event in self.events for one in sequence(event.get("blocks"))]
        self._uses = [block for block in blocks if "use" in block]
        self._others = [block for block in blocks if "use" not in block]

    def blank(self):
        if self.request.body.get("drip"):
            return as_event_stream([{"blocks": []}])
        return as_json_lines([{"blocks": []}])

    def set_text(self, text):
        self._others = [block for block in self._others if "say" not in block]
        self._others.append({"say": text})

    def set_call(self, index, call):
        if call is None:
            del self._uses[index]
            return
        use = {"ticket": call.id, "gadget": call.name, "given": call.parsed_arguments()}
        self._uses[index : index + 1] = [{"use": use}]

    def finish(self):
        reason = "wants_gadget" if self._uses else "done"
        self.events = [self.events[-1] | {"blocks": self._others + self._uses, "why": reason}]
