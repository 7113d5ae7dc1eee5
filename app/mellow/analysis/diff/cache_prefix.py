"""Where a request stops repeating the one before, which is as far as a prompt cache can reach."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from mellow.analysis.diff.changes import ABSENT, Path, path_text
from mellow.analysis.diff.documents import is_same_scalar
from mellow.analysis.diff.prompts import SYSTEM, Prompt, tool_name
from mellow.base.jsontext import Json, dumps, mapping
from mellow.capture.masking.masker import differ_only_in_masks
from mellow.dialects import anthropic

_CONTEXT = 40
# The model reads these as JSON text, so the order of their keys counts.
_VERBATIM = ("input_schema", "parameters", "input", "arguments", "args")
# With Anthropic, a change to one of these keeps the tools and system prompt but not the messages.
_MESSAGE_SETTINGS = ("tool_choice", "thinking")


@dataclass(frozen=True, slots=True)
class PrefixBreak:
    subject: str
    """The model, or which tool, setting or message."""
    path: Path
    offset: int
    """How many characters of the value are still the same."""
    shared: str
    """The last of those characters."""
    before: str
    after: str
    """What follows them on each side, cut short."""

    def as_json(self) -> Json:
        texts = {"shared": self.shared, "before": self.before, "after": self.after}
        return {
            "subject": self.subject,
            "path": path_text(self.path),
            "offset": self.offset,
        } | texts


def without_markers(prompt: Prompt) -> Prompt:
    """Without cache_control, and with one spelling for what a provider reads alike."""
    document = dict(prompt.document)
    document.pop("cache_control", None)
    for key in {"tools", prompt.messages_key} & document.keys():
        if isinstance(document[key], list):
            document[key] = list(map(_bare_block, document[key]))
    if "system" in document:
        document["system"] = _bare_content(document["system"])
    return replace(prompt, document=document)


def _bare_block(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    return {
        key: _bare_content(value) if key == "content" else value
        for key, value in block.items()
        if key != "cache_control" and value is not None
    }


def _bare_content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    match blocks := list(map(_bare_block, content)):
        # A marker needs a block to sit on, so clients wrap and unwrap text as they move it.
        case [{"type": "text", "text": str(text), **rest}] if not rest:
            return text
    return blocks


def find_break(before: Prompt, after: Prompt) -> PrefixBreak | None:
    """Both come `without_markers`."""
    return next(_breaks(before, after), None)


def named_break(subject: str, before: Any, after: Any) -> PrefixBreak:
    """For a value that counts as a whole, such as the model's name."""
    return PrefixBreak(subject, (), 0, "", _cut(_text(before)), _cut(_text(after)))


def _breaks(before: Prompt, after: Prompt) -> Iterator[PrefixBreak]:
    """In the order in which providers cache: tools, system prompt, messages."""
    yield from _setting_breaks(before, after, "model")
    # A deferred tool joins the prompt only when the model asks for it.
    tools = ([t for t in p.tools if not mapping(t).get("defer_loading")] for p in (before, after))
    for old, new in zip_longest(*tools, fillvalue=ABSENT):
        names = [ABSENT if tool is ABSENT else tool_name(tool) for tool in (old, new)]
        if names[0] != names[1]:
            yield named_break("the list of tools", *names)
        yield from _differences(tool_name(new), old, new)
    yield from _differences(SYSTEM, before.system, after.system)
    if after.dialect is anthropic.DIALECT:
        yield from _setting_breaks(before, after, *_MESSAGE_SETTINGS)
    yield from _message_breaks(before, after)
    old, new = (prompt.document.get("prompt", "") for prompt in (before, after))
    if old != new and not _goes_on(old, new):
        yield from _differences("prompt", old, new)


def _setting_breaks(before: Prompt, after: Prompt, *keys: str) -> Iterator[PrefixBreak]:
    for key in keys:
        old, new = before.document.get(key, ABSENT), after.document.get(key, ABSENT)
        if old != new:
            yield named_break(key, old, new)


def _message_breaks(before: Prompt, after: Prompt) -> Iterator[PrefixBreak]:
    for index, (old, new) in enumerate(zip(before.messages, after.messages, strict=False)):
        if repr(old) == repr(new):
            continue
        name = after.message_name(index)
        if before.role(index) != after.role(index):
            spoken = (f"{p.role(index)}: {p.message_text(index)}" for p in (before, after))
            yield named_break(name, *spoken)
        old_content, new_content = mapping(old).get("content"), mapping(new).get("content")
        if index == len(before.messages) - 1 and _goes_on(old_content, new_content):
            new = mapping(new) | {"content": old_content}
        yield from _differences(name, old, new)


def _goes_on(before: Any, after: Any) -> bool:
    if isinstance(before, str) and isinstance(after, str):
        return after.startswith(before)
    blocks = _as_blocks(before)
    return isinstance(after, list) and isinstance(blocks, list) and after[: len(blocks)] == blocks


def _as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _differences(subject: str, before: Any, after: Any, path: Path = ()) -> Iterator[PrefixBreak]:
    if isinstance(before, list) or isinstance(after, list):
        before, after = _as_blocks(before), _as_blocks(after)
    if isinstance(before, dict) and isinstance(after, dict):
        if list(before) != list(after) and any(step in _VERBATIM for step in path):
            yield _break_in_text(subject, path, before, after)
        for key in before | after:
            old, new = before.get(key, ABSENT), after.get(key, ABSENT)
            yield from _differences(subject, old, new, (*path, key))
    elif isinstance(before, list) and isinstance(after, list):
        for index, (old, new) in enumerate(zip_longest(before, after, fillvalue=ABSENT)):
            yield from _differences(subject, old, new, (*path, index))
    elif isinstance(before, str) and isinstance(after, str):
        if not differ_only_in_masks(before, after):
            yield _break_in_text(subject, path, before, after)
    elif not is_same_scalar(before, after):
        yield _break_in_text(subject, path, before, after)


def _break_in_text(subject: str, path: Path, before: Any, after: Any) -> PrefixBreak:
    old, new = _text(before), _text(after)
    at = bisect_left(
        range(min(len(old), len(new))), True, key=lambda i: old[: i + 1] != new[: i + 1]
    )
    shared = old[:at] if at <= _CONTEXT else f"…{old[at - _CONTEXT // 2 : at]}"
    return PrefixBreak(subject, path, at, shared, _cut(old[at:]), _cut(new[at:]))


def _text(value: Any) -> str:
    return "" if value is ABSENT else value if isinstance(value, str) else dumps(value)


def _cut(text: str) -> str:
    return text if len(text) <= _CONTEXT else f"{text[:_CONTEXT]}…"
