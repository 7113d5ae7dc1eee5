"""A conversation as a tree: a node for each message, and inside it one for each part."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import JsonPath, mapping, sequence, string
from mellow.base.text import Line, Span, Tone, one_line, plural
from mellow.base.units import format_size
from mellow.capture.programs import STAMPS, users_words
from mellow.dialects.conversation import (
    Attachment,
    Citation,
    Message,
    Part,
    Reasoning,
    Reply,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from mellow.views.markdown import markdown_lines
from mellow_widgets.json_nodes import jq_path, json_tree
from mellow_widgets.nodes import PREVIEW_LENGTH, Node

_ROLE_TONES: dict[str, Tone] = {"user": "key", "assistant": "accent", "answer": "heading"}
_ROLE_WIDTH = 10
_SHORT_CALL = 72
_SHORT_MESSAGE = 1500
"""The newest message starts unfolded if it is shorter than this."""
_LONGEST_MARKDOWN = 100_000
_THINKING_RULE: Line = [("┊ ", "muted")]

REPEATS = object()
"""The subject of a node that only repeats its neighbours in another form, and is not printed."""


class InRequest(NamedTuple):
    """The subject of a node that shows a part of the request."""

    message: int | None
    path: JsonPath = ()


def conversation_tree(
    messages: Sequence[Message], reply: Reply | None, *, inherited: range = range(0)
) -> Node:
    """The messages, folded to a line each, and then the answer in full.

    `inherited` are the indexes of those that the provider kept, and the request did not carry.
    """
    calls: dict[str | None, ToolCall] = {}
    digits = len(str(len(messages)))
    nodes: list[Node] = []
    for index, message in enumerate(messages):
        calls |= {call.id: call for call in message.tool_calls}
        in_request: int | None = index
        if index in inherited:
            in_request = None
        elif index >= inherited.stop:
            in_request = index - len(inherited)
        for node in message_nodes(message, calls, in_request):
            node.label = [(f"{index + 1:>{digits}} ", "muted")]
            node.name = f"{index + 1} {node.name}"
            if in_request is None:
                node.note = f"kept by the provider, {node.note}"
            nodes.append(node)
    if nodes:
        nodes[-1].is_open = len(nodes[-1].value()) < _SHORT_MESSAGE
    for answer in _answers(reply):
        answer.label = [(" " * (digits + 1), "plain")]
        nodes.append(answer)
    return Node(children=nodes)


def reply_nodes(reply: Reply) -> list[Node]:
    """The parts of the answer, and then any further choices."""
    return [*part_nodes(reply.message.parts), *_answers(reply)[1:]]


def message_nodes(
    message: Message, calls: Mapping[str | None, ToolCall], index: int | None
) -> list[Node]:
    """A node for each tool result in the message, and one for all the rest of it."""
    nodes = []
    for portion in message.split_at_results():
        parts = portion.parts
        if parts and isinstance(parts[0], ToolResult):
            node = _result_node(parts[0], calls.get(parts[0].call_id))
            node.children = [_content_node(part) for part in parts if _has_content(part)]
            node.gist = node.gist or _gist(parts)
            node.note = _size(parts)
        else:
            node = _message_node(message.role, parts, index)
        paths = [part.path for part in parts if isinstance(part, Text | ToolResult)]
        if index is not None:
            node.subject = InRequest(index, next(iter(paths), ()))
            node.path = jq_path(node.subject.path)
        nodes.append(node)
    return nodes


def part_nodes(parts: Sequence[Part], index: int | None = None) -> list[Node]:
    """The parts of one message. `index` is its place in the request, if it is there."""
    nodes: list[Node] = []
    citations: dict[Citation, None] = {}
    has_more_than_thinking = not all(isinstance(part, Reasoning) for part in parts)
    for part in _with_texts_joined(parts):
        match part:
            case Text():
                citations |= dict.fromkeys(part.citations)
                if part.text:
                    nodes.append(_text_node(part, index))
            case Reasoning():
                nodes.append(thinking_node(part.text, is_open=not has_more_than_thinking))
            case ToolCall():
                nodes.append(_call_node(part))
            case ToolResult():
                nodes.append(_result_node(part, None))
            case Attachment(repeats_result=False):
                nodes.append(_attachment_node(part))
    if citations:
        nodes.append(_sources_node(list(citations)))
    return nodes


def prose_node(text: str) -> Node:
    """A text that is read as Markdown, unless it is too long to be prose."""
    return Node(text=text, render=markdown_lines if len(text) < _LONGEST_MARKDOWN else None)


def thinking_node(text: str, *, is_open: bool) -> Node:
    if not text:
        return Node([("thinking, hidden by the provider", "muted")])
    return Node(
        [("thinking", "emphasis")],
        text,
        tone="muted",
        rule=_THINKING_RULE,
        note=format_size(_length(text)),
        is_open=is_open,
        name="thinking",
    )


def tools_tree(tools: Sequence[ToolSpec], messages: Sequence[Message]) -> Node:
    """The tools that a model was offered, with how often the messages call each."""
    called = [call.name for message in messages for call in message.tool_calls]
    width = min(28, max(len(tool.name) for tool in tools))
    nodes = []
    for index, tool in enumerate(tools):
        node = tool_node(tool, index)
        node.head = [(tool.name.ljust(width), "literal")]
        if count := called.count(tool.name):
            node.note = f"{plural(count, 'call')}, {node.note}"
        node.is_open = len(tools) == 1
        nodes.append(node)
    return Node(children=nodes)


def tool_node(tool: ToolSpec, index: int | None) -> Node:
    """A tool's description, its parameters in words, and its exact schema."""
    schema = jsontext.dumps(tool.schema)
    required = sequence(tool.schema.get("required"))
    children = [prose_node(tool.description)]
    for name, spec in mapping(tool.schema.get("properties")).items():
        children.append(_parameter_node(name, mapping(spec), name in required))
    if members := json_tree(schema):
        children.append(Node([("schema", "muted")], children=[members], subject=REPEATS))
    whole = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return Node(
        [(tool.name, "literal")],
        children=children,
        gist=[(f"  {one_line(tool.description, PREVIEW_LENGTH)}", "muted")],
        note=format_size(_length(tool.description) + _length(schema)),
        name=tool.name,
        copied=jsontext.dumps(whole, indent=2),
        subject=None if index is None else InRequest(None, ("tools", index)),
    )


def _answers(reply: Reply | None) -> list[Node]:
    if reply is None or not (reply.message.parts or reply.other_choices):
        return []
    nodes = [_message_node("answer", reply.message.parts, None)]
    for number, choice in enumerate(reply.other_choices, 2):
        node = _message_node(f"choice {number}", choice.message.parts, None)
        if choice.finish_reason:
            node.note = f"{choice.finish_reason}, {node.note}"
        nodes.append(node)
    for node in nodes:
        node.is_open = True
    return nodes


def _message_node(role: str, parts: Sequence[Part], index: int | None) -> Node:
    children = part_nodes(parts, index)
    texts = [child.value() for child in children if not child.head]
    return Node(
        [_role(role)],
        children=children,
        gist=_gist(parts),
        note=_size(parts),
        name=role,
        copied="\n\n".join(texts),
    )


def _with_texts_joined(parts: Sequence[Part]) -> list[Part]:
    """Providers cut an answer's sentences into texts where a citation starts or ends."""
    is_cited = any(isinstance(part, Text) and part.citations for part in parts)
    joined: list[Part] = []
    for part in parts:
        last = joined[-1] if joined else None
        if is_cited and isinstance(part, Text) and isinstance(last, Text):
            citations = [*last.citations, *part.citations]
            joined[-1] = Text(last.text + part.text, last.path, citations)
        else:
            joined.append(part)
    return joined


def _text_node(text: Text, index: int | None) -> Node:
    if index is None:
        return json_tree(text.text) or prose_node(text.text)
    node = json_tree(text.text, keys=text.path) or prose_node(text.text)
    node.subject = InRequest(index, text.path)
    node.path = jq_path(text.path)
    return node


def _data_node(text: str, keys: JsonPath = (), tone: Tone = "plain") -> Node:
    """What a program wrote: JSON if it is that, and otherwise the exact text."""
    return json_tree(text, keys=keys) or Node(text=text, tone=tone)


def _call_node(call: ToolCall) -> Node:
    in_brackets = str(call).removeprefix(call.name)
    is_valid = call.parsed_arguments() is not None
    head: list[Span] = [(f"→ {call.name}", "bad" if call.has_failed else "literal")]
    node = Node(
        head,
        gist=[(one_line(in_brackets, PREVIEW_LENGTH), "literal")],
        note=format_size(_length(call.arguments)),
        is_open=len(in_brackets) + len(call.name) > _SHORT_CALL or call.run_by_provider,
        name=call.name,
        copied=call.arguments,
        subject=call,
    )
    children = []
    if call.parsed_arguments() == {}:
        head.append(("()", "literal"))
        node.gist = [("", "plain")]
    else:
        children.append(_data_node(call.arguments))
    if not is_valid and node.is_open:
        head.append((" [not valid JSON]", "warning"))
    if call.run_by_provider:
        head.append((" (run by the provider)", "muted"))
        if call.result or call.has_failed:
            text = call.result or "It failed."
            result = _result_node(ToolResult(call.id, text, is_error=call.has_failed), None)
            result.is_open = len(text) < _SHORT_MESSAGE
            children.append(result)
    node.children = children
    return node


def _result_node(result: ToolResult, call: ToolCall | None) -> Node:
    title = call.title if call else result.name or ""
    head: Line = [("result".ljust(_ROLE_WIDTH), "literal"), (title, "literal")]
    tone: Tone = "plain"
    if result.is_error:
        head = [("✗ result".ljust(_ROLE_WIDTH), "bad"), (title, "bad")]
        tone = "bad"
    node = Node(head, note=format_size(_length(result.text)), name=f"result {title}".rstrip())
    if result.text:
        node.children = [_data_node(result.text, result.path, tone)]
        gap = "  " if title else ""
        node.gist = [(gap + one_line(result.text, PREVIEW_LENGTH), "muted")]
    return node


def _has_content(part: Part) -> bool:
    return isinstance(part, Attachment) or (isinstance(part, ToolResult) and bool(part.text))


def _content_node(part: Part) -> Node:
    """One of a result's texts, or of its images and files."""
    if isinstance(part, ToolResult):
        return _data_node(part.text, part.path, "bad" if part.is_error else "plain")
    return Node(children=part_nodes([part]))


def _attachment_node(attachment: Attachment) -> Node:
    media = attachment.media
    if media and not attachment.text:
        head: Line = [(f"▣ {attachment}", "key")]
        return Node(head, name=attachment.label, copied=media.url, subject=media)
    children = [prose_node(attachment.text)]
    if not attachment.text:
        children = [_data_node(jsontext.dumps(attachment.block))] if attachment.block else []
    head = [(f"▣ {attachment}", "key")]
    if attachment.is_compaction:
        head = [("≡ compaction", "warning"), (": stands for the earlier messages", "muted")]
    return Node(
        head,
        children=children,
        gist=[(f"  {one_line(attachment.text, PREVIEW_LENGTH)}", "muted")],
        name=attachment.label,
        subject=media,
    )


def _sources_node(citations: Sequence[Citation]) -> Node:
    sources = [
        Node(
            [(str(citation), "key")],
            citation.quote,
            label=[(f"{number}. ", "muted")],
            tone="muted",
            copied=citation.url,
        )
        for number, citation in enumerate(citations, 1)
    ]
    head: Line = [(plural(len(sources), "source"), "muted")]
    return Node(head, children=sources, is_open=True, name="sources")


def _parameter_node(name: str, spec: jsontext.Json, is_required: bool) -> Node:
    kind = spec.get("type")
    facts = [" or ".join(map(str, sequence(kind))) or string(kind)]
    if choices := sequence(spec.get("enum")):
        facts = [" | ".join(map(jsontext.dumps, choices))]
    if is_required:
        facts.append("required")
    if "default" in spec:
        facts.append(f"default {jsontext.dumps(spec['default'])}")
    description = " ".join(string(spec.get("description")).split())
    head: Line = [
        (f"{name}  ", "key"),
        (", ".join(filter(None, facts)), "muted"),
        (f"  {description}", "plain"),
    ]
    return Node(head, name=name, copied=jsontext.dumps(spec, indent=2))


def _role(role: str) -> Span:
    return f"{role:<{_ROLE_WIDTH - 1}} ", _ROLE_TONES.get(role, "muted")


def _gist(parts: Sequence[Part]) -> Line:
    """A message on one line. Its calls and attachments get room before its text does."""
    marks: list[Span] = []
    for part in parts:
        if isinstance(part, ToolCall):
            marks.append((f"→ {part.title}  ", "literal"))
        elif isinstance(part, Attachment) and not part.repeats_result:
            marks.append((f"[{part.label}]  ", "key"))
    texts = [part.text for part in parts if isinstance(part, Text) and part.text]
    # Programs put their own stamps and reminders before the words that matter.
    spoken = [text for text in texts if users_words([text]) and not _is_stamp(text)] or texts
    if not spoken and not marks:
        spoken = [f"(thinking) {part.text}" for part in parts if isinstance(part, Reasoning)]
    return [*marks, (" ".join(one_line(text, PREVIEW_LENGTH) for text in spoken), "muted")]


def _is_stamp(text: str) -> bool:
    return len(text) < PREVIEW_LENGTH and STAMPS.compiled().match(text) is not None


def _size(parts: Sequence[Part]) -> str:
    size = 0
    for part in parts:
        if isinstance(part, ToolCall):
            size += _length(part.arguments) + _length(part.result)
        elif isinstance(part, Attachment) and part.media:
            size += part.media.size or 0
        else:
            size += _length(part.text)
    return format_size(size)


def _length(text: str) -> int:
    return len(text.encode(errors="replace"))
