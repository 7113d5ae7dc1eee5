"""Where a request stops repeating the one before, which is as far as a prompt cache can reach."""

from bisect import bisect_left
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from mellow.analysis.diff.changes import ABSENT, Path, path_text
from mellow.analysis.diff.documents import is_same_scalar
from mellow.analysis.diff.prompts import SYSTEM, Prompt, tool_name
from mellow.base.jsontext import Json, dumps, mapping
from mellow.capture.masking.masker import differ_only_in_masks
from mellow.dialects.caching import as_blocks, without_cache_markers

_CONTEXT = 40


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
    """The prompt with one spelling for what a provider's cache reads alike."""
    return replace(prompt, document=without_cache_markers(prompt.dialect, prompt.document))


def find_break(before: Prompt, after: Prompt) -> PrefixBreak | None:
    """Both come `without_markers`."""
    return next(_breaks(before, after), None)


def named_break(subject: str, before: Any, after: Any) -> PrefixBreak:
    """For a value that counts as a whole, such as the model's name."""
    return PrefixBreak(subject, (), 0, "", _cut(_text(before)), _cut(_text(after)))


def _breaks(before: Prompt, after: Prompt) -> Iterator[PrefixBreak]:
    """In the order in which providers cache: tools, system prompt, messages."""
    yield from _setting_breaks(before, after, "model")
    dialect = after.dialect
    # The model reads schemas and arguments as JSON text, so the order of their keys counts.
    verbatim = (*dialect.schema_keys, *dialect.argument_keys)
    yield from _tool_breaks(before, after, verbatim)
    yield from _differences(SYSTEM, before.system, after.system, verbatim)
    yield from _setting_breaks(before, after, *dialect.settings_cached_with_messages)
    yield from _message_breaks(before, after, verbatim)
    for key in dialect.prompt_keys:
        old = before.document.get(key, "")
        new = after.document.get(key, "")
        if old != new and not _goes_on(old, new):
            yield from _differences(key, old, new, verbatim)


def _tool_breaks(before: Prompt, after: Prompt, verbatim: Container[Any]) -> Iterator[PrefixBreak]:
    old_tools = [tool for tool in before.tools if not tool.is_deferred]
    new_tools = [tool for tool in after.tools if not tool.is_deferred]
    for old, new in zip_longest(old_tools, new_tools):
        if old and new and old.name == new.name:
            yield from _differences(tool_name(new), old.definition, new.definition, verbatim)
        else:
            old_name = tool_name(old) if old else ABSENT
            new_name = tool_name(new) if new else ABSENT
            yield named_break("the list of tools", old_name, new_name)


def _setting_breaks(before: Prompt, after: Prompt, *keys: str) -> Iterator[PrefixBreak]:
    for key in keys:
        old, new = before.document.get(key, ABSENT), after.document.get(key, ABSENT)
        if old != new:
            yield named_break(key, old, new)


def _message_breaks(
    before: Prompt, after: Prompt, verbatim: Container[Any]
) -> Iterator[PrefixBreak]:
    content_key = after.dialect.content_key
    for index, (old, new) in enumerate(zip(before.messages, after.messages, strict=False)):
        if repr(old) == repr(new):
            continue
        name = after.message_name(index)
        if before.role(index) != after.role(index):
            spoken = (f"{p.role(index)}: {p.message_text(index)}" for p in (before, after))
            yield named_break(name, *spoken)
        old_content = mapping(old).get(content_key)
        new_content = mapping(new).get(content_key)
        if index == len(before.messages) - 1 and _goes_on(old_content, new_content):
            new = mapping(new) | {content_key: old_content}
        yield from _differences(name, old, new, verbatim)


def _goes_on(before: Any, after: Any) -> bool:
    if isinstance(before, str) and isinstance(after, str):
        return after.startswith(before)
    blocks = as_blocks(before)
    return isinstance(after, list) and isinstance(blocks, list) and after[: len(blocks)] == blocks


def _differences(
    subject: str, before: Any, after: Any, verbatim: Container[Any], path: Path = ()
) -> Iterator[PrefixBreak]:
    if isinstance(before, list) or isinstance(after, list):
        before, after = as_blocks(before), as_blocks(after)
    if isinstance(before, dict) and isinstance(after, dict):
        if list(before) != list(after) and any(step in verbatim for step in path):
            yield _break_in_text(subject, path, before, after)
        for key in before | after:
            old, new = before.get(key, ABSENT), after.get(key, ABSENT)
            yield from _differences(subject, old, new, verbatim, (*path, key))
    elif isinstance(before, list) and isinstance(after, list):
        for index, (old, new) in enumerate(zip_longest(before, after, fillvalue=ABSENT)):
            yield from _differences(subject, old, new, verbatim, (*path, index))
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
