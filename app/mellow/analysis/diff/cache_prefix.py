"""Finds where a request stops repeating the one before. A prompt cache reaches no further."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from mellow.analysis.diff.changes import ABSENT, Path, path_text
from mellow.analysis.diff.documents import is_same_scalar
from mellow.analysis.diff.noise import without_stamps
from mellow.analysis.diff.prompts import SYSTEM, Prompt, tool_name
from mellow.base.jsontext import Json, dumps, mapping
from mellow.base.records import Record
from mellow.base.text import common_prefix_length
from mellow.base.units import MINUTE
from mellow.capture.masking import differ_only_in_masks
from mellow.dialects.caching import as_blocks, without_cache_markers
from mellow.dialects.conversation import INSTRUCTION_ROLES

_QUOTED_CHARS = 40
_MIN_CACHE_LIFETIME = 5 * MINUTE


@dataclass(frozen=True, slots=True)
class PrefixBreak:
    """The first place at which two prompts differ."""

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
        return {
            "subject": self.subject,
            "path": path_text(self.path),
            "offset": self.offset,
            "shared": self.shared,
            "before": self.before,
            "after": self.after,
        }


def without_markers(prompt: Prompt) -> Prompt:
    """The prompt without cache markers, in one notation for what a cache reads alike."""
    return replace(prompt, document=without_cache_markers(prompt.dialect, prompt.document))


def unstamped(prompt: Prompt) -> Prompt:
    """The prompt without a program's per-request stamps, which its own provider does not cache."""
    dialect = prompt.dialect
    document = dict(prompt.document)
    for key in document.keys() & dialect.system_keys:
        document[key] = without_stamps(document[key])
    history = document.get(dialect.history_key)
    # A proxy that translates between APIs makes the system prompt the first message.
    if isinstance(history, list) and history and prompt.role(0) in INSTRUCTION_ROLES:
        document[dialect.history_key] = [without_stamps(history[0]), *history[1:]]
    return replace(prompt, document=document)


def has_lost_cache(before: Record, after: Record) -> bool:
    """Whether the provider's counts show that a cache which was in use, and fresh, was missed."""
    cached = (before.cached_tokens or 0) + (before.cache_write_tokens or 0)
    is_fresh = after.started_us - before.started_us < _MIN_CACHE_LIFETIME
    return is_fresh and after.cached_tokens is not None and after.cached_tokens < cached / 2


def find_break(before: Prompt, after: Prompt) -> PrefixBreak | None:
    """The first break between two prompts, which must both be `without_markers`."""
    return next(_breaks(before, after), None)


def named_break(subject: str, before: Any, after: Any) -> PrefixBreak:
    """A break in a value that counts as a whole, such as the model's name."""
    return PrefixBreak(subject, (), 0, "", _shortened(_text(before)), _shortened(_text(after)))


def _breaks(before: Prompt, after: Prompt) -> Iterator[PrefixBreak]:
    """The breaks in the order in which providers cache: tools, system prompt, messages."""
    dialect = after.dialect
    yield from _setting_breaks(before, after, dialect.model_key)
    # The model reads schemas and arguments as JSON text, so the order of their keys counts.
    ordered_keys = (*dialect.schema_keys, *dialect.argument_keys)
    yield from _tool_breaks(before, after, ordered_keys)
    yield from _differences(SYSTEM, before.system, after.system, ordered_keys)
    yield from _setting_breaks(before, after, *dialect.settings_cached_with_messages)
    yield from _message_breaks(before, after, ordered_keys)
    for key in dialect.prompt_keys:
        old = before.document.get(key, "")
        new = after.document.get(key, "")
        if old != new and not _only_appends(old, new):
            yield from _differences(key, old, new, ordered_keys)


def _tool_breaks(
    before: Prompt, after: Prompt, ordered_keys: Container[Any]
) -> Iterator[PrefixBreak]:
    old_tools = [tool for tool in before.tools if not tool.is_deferred]
    new_tools = [tool for tool in after.tools if not tool.is_deferred]
    for old, new in zip_longest(old_tools, new_tools):
        if old and new and old.name == new.name:
            yield from _differences(tool_name(new), old.definition, new.definition, ordered_keys)
        else:
            old_name = tool_name(old) if old else ABSENT
            new_name = tool_name(new) if new else ABSENT
            yield named_break("the list of tools", old_name, new_name)


def _setting_breaks(before: Prompt, after: Prompt, *keys: str) -> Iterator[PrefixBreak]:
    for key in keys:
        old = before.document.get(key, ABSENT)
        new = after.document.get(key, ABSENT)
        if old != new:
            yield named_break(key, old, new)


def _message_breaks(
    before: Prompt, after: Prompt, ordered_keys: Container[Any]
) -> Iterator[PrefixBreak]:
    content_key = after.dialect.content_key
    for index, (old, new) in enumerate(zip(before.messages, after.messages, strict=False)):
        if repr(old) == repr(new):
            continue
        name = after.message_name(index)
        if before.role(index) != after.role(index):
            old_text = f"{before.role(index)}: {before.message_text(index)}"
            new_text = f"{after.role(index)}: {after.message_text(index)}"
            yield named_break(name, old_text, new_text)
        old_content = mapping(old).get(content_key)
        new_content = mapping(new).get(content_key)
        # Adding to the last message leaves all that was cached in place.
        if index == len(before.messages) - 1 and _only_appends(old_content, new_content):
            new = mapping(new) | {content_key: old_content}
        yield from _differences(name, old, new, ordered_keys)


def _only_appends(before: Any, after: Any) -> bool:
    if isinstance(before, str) and isinstance(after, str):
        return after.startswith(before)
    blocks = as_blocks(before)
    return isinstance(after, list) and isinstance(blocks, list) and after[: len(blocks)] == blocks


def _differences(
    subject: str, before: Any, after: Any, ordered_keys: Container[Any], path: Path = ()
) -> Iterator[PrefixBreak]:
    """The breaks within two JSON values. Beneath `ordered_keys`, the order of keys counts."""
    if isinstance(before, list) or isinstance(after, list):
        before = as_blocks(before)
        after = as_blocks(after)
    if isinstance(before, dict) and isinstance(after, dict):
        if list(before) != list(after) and any(step in ordered_keys for step in path):
            yield _break_in_text(subject, path, before, after)
        for key in before | after:
            old = before.get(key, ABSENT)
            new = after.get(key, ABSENT)
            yield from _differences(subject, old, new, ordered_keys, (*path, key))
    elif isinstance(before, list) and isinstance(after, list):
        for index, (old, new) in enumerate(zip_longest(before, after, fillvalue=ABSENT)):
            yield from _differences(subject, old, new, ordered_keys, (*path, index))
    elif isinstance(before, str) and isinstance(after, str):
        if not differ_only_in_masks(before, after):
            yield _break_in_text(subject, path, before, after)
    elif not is_same_scalar(before, after):
        yield _break_in_text(subject, path, before, after)


def _break_in_text(subject: str, path: Path, before: Any, after: Any) -> PrefixBreak:
    old = _text(before)
    new = _text(after)
    at = common_prefix_length(old, new)
    if at <= _QUOTED_CHARS:
        shared = old[:at]
    else:
        shared = f"…{old[at - _QUOTED_CHARS // 2 : at]}"
    return PrefixBreak(subject, path, at, shared, _shortened(old[at:]), _shortened(new[at:]))


def _text(value: Any) -> str:
    if value is ABSENT:
        return ""
    if isinstance(value, str):
        return value
    return dumps(value)


def _shortened(text: str) -> str:
    if len(text) <= _QUOTED_CHARS:
        return text
    return f"{text[:_QUOTED_CHARS]}…"
