"""JSON as nodes. Each is made when it is first shown, so a document's size hardly matters."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import orjson

from mellow.base.text import Line, Span, one_line, plural
from mellow_widgets.nodes import PREVIEW_LENGTH, Lazy, Node

Keys = tuple[str | int, ...]

_ROWS_AT_FIRST = 300
"""About how many rows of a document start unfolded."""
_ROWS_ON_UNFOLDING = 60
_LONGEST_INLINE = 120
_TYPICAL_WIDTH = 80
_SEARCH_BATCH = 256
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OPENING = re.compile(r"\s*[{\[]")
_BASE64 = re.compile(r"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/_-]{1024}")
_CONTAINERS = (dict, list)


def json_tree(text: str, *, keys: Keys = ()) -> "JsonNode | None":
    """The members of a JSON object or array. None if the text is anything else.

    `keys` says where the text stands, if it is a string in a larger document.
    """
    value = _container_in(text)
    if not value:
        return None
    path = f"{jq_path(keys)} | fromjson | " if keys else ""
    root = JsonNode(None, value, path, keys, is_embedded=bool(keys), rows=_ROWS_AT_FIRST)
    root.copied = text
    return root


def jq_path(keys: Iterable[str | int]) -> str:
    """A path as jq writes it, such as `.items[3].sku`."""
    path = ""
    for key in keys:
        path = _extended(path, key)
    return path


def format_bytes(size: int) -> str:
    if size < 1024:
        return f"{size} B"
    if size < 2**20:
        return f"{size / 2**10:.1f} KB"
    return f"{size / 2**20:.1f} MB"


class JsonNode(Node):
    """One JSON value with its key. A string that holds JSON has that JSON's members as children."""

    def __init__(
        self,
        key: str | int | None,
        data: Any,
        path: str,
        keys: Keys,
        *,
        is_embedded: bool = False,
        rows: int = _ROWS_ON_UNFOLDING,
    ) -> None:
        """`keys` leads to the value, or to the string that holds it if it `is_embedded`."""
        super().__init__(path=path.removesuffix(" | "), subject=keys)
        self._data = data
        self._members = data
        self._prefix = path
        self._keys = keys
        self._is_embedded = is_embedded
        self._rows = rows
        self._shares: dict[int, int] = {}
        if isinstance(data, str) and (inner := _container_in(data)):
            self._members = inner
            self._prefix = f"{path} | fromjson | "
            self._is_embedded = True
        if isinstance(self._members, _CONTAINERS):
            self.children = Lazy(len(self._members), self._child)
        elif isinstance(data, str) and _is_long(data):
            self.text = data
        if isinstance(key, int):
            self.label = [(f"{key} ", "muted")]
            self.head = [self._summary()]
        elif key is not None:
            self.head = [(f'"{key}": ', "key"), self._summary()]

    def preview(self) -> Line:
        if self.children:
            return [(_outline(self._members), "muted")]
        if encoded := _BASE64.match(self.text):
            return [(f"{encoded[1] or ''}… (base64)", "muted")]
        return [(one_line(self.text, PREVIEW_LENGTH), "plain")]

    def margin_note(self, is_open: bool) -> str:
        if self.text:
            return self._size
        if not self.children:
            return ""
        noun = "key" if isinstance(self._members, dict) else "item"
        note = plural(len(self.children), noun)
        if self._members is not self._data:
            note = f"JSON text, {note}"
        # Open nodes nest, so measuring them would read a deep document once for each level.
        if is_open:
            return note
        return f"{note}, {self._size}"

    def open_children(self) -> Iterable[int]:
        """Shares the rows among the children, and opens those that fit into their share."""
        spare = self._rows - len(self.children)
        if spare <= 0:
            return ()
        needs = {index: _rows_of(member) for index, member in enumerate(self._values)}
        foldable = sorted(filter(needs.__getitem__, needs), key=needs.__getitem__)
        for index in foldable:
            share = spare // len(foldable)
            # A document that only wraps one list is that list, however long.
            is_all_there_is = len(foldable) == 1 and not self.head
            is_long_text = isinstance(self._values[index], str) and needs[index] > _TYPICAL_WIDTH
            if (needs[index] <= share or is_all_there_is) and not is_long_text:
                self._shares[index] = share
        return self._shares

    def children_to_search(self, words: Sequence[str]) -> Iterable[int]:
        count = len(self.children)
        needles = [word.encode() for word in words]

        def may_match(start: int, end: int) -> bool:
            text = _dumps([self._names[start:end], self._values[start:end]]).lower()
            return any(needle in text for needle in needles)

        for start in range(0, count, _SEARCH_BATCH):
            batch = range(start, min(start + _SEARCH_BATCH, count))
            if count == 1:
                yield 0
            elif may_match(batch.start, batch.stop):
                yield from (index for index in batch if may_match(index, index + 1))

    def value(self) -> str:
        if self.copied:
            return self.copied
        if isinstance(self._data, str):
            return self._data
        return _dumps(self._data, indent=True).decode()

    @cached_property
    def _names(self) -> list[str]:
        return list(self._members) if isinstance(self._members, dict) else []

    @cached_property
    def _values(self) -> list[Any]:
        if isinstance(self._members, dict):
            return list(self._members.values())
        return self._members if isinstance(self._members, list) else []

    @cached_property
    def _size(self) -> str:
        if isinstance(self._data, str):
            return format_bytes(len(self._data.encode(errors="replace")))
        return format_bytes(len(_dumps(self._data)))

    def _child(self, index: int) -> "JsonNode":
        key = self._names[index] if self._names else index
        keys = self._keys if self._is_embedded else (*self._keys, key)
        return JsonNode(
            key,
            self._values[index],
            _extended(self._prefix, key),
            keys,
            is_embedded=self._is_embedded,
            rows=self._shares.get(index, _ROWS_ON_UNFOLDING),
        )

    def _summary(self) -> Span:
        """The value, if it stands on the heading's line."""
        if self.children or self.text:
            return "", "plain"
        if isinstance(self._data, str):
            return f'"{self._data}"', "plain"
        return _dumps(self._data).decode(), "literal"


def _container_in(text: str) -> Any:
    """The object or array that the text spells, or None."""
    if not _OPENING.match(text):
        return None
    # Numbers keep their spelling, so that 1.0 and 20-digit ids show as they were sent.
    exact = orjson.Fragment
    try:
        value = json.loads(text, parse_int=exact, parse_float=exact, parse_constant=exact)
        _dumps(value)
    except (ValueError, RecursionError):
        return None
    return value


def _dumps(value: Any, *, indent: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else None)
    except orjson.JSONEncodeError:  # It has a lone surrogate, or is over 254 levels deep.
        text = json.dumps(
            value,
            ensure_ascii=False,
            indent=2 if indent else None,
            default=lambda number: json.loads(orjson.dumps(number)),
        )
        return text.encode(errors="backslashreplace")


def _extended(path: str, key: str | int) -> str:
    if isinstance(key, str) and _NAME.fullmatch(key):
        return f"{path}.{key}"
    if not path or path.endswith("| "):
        path += "."
    return f"{path}[{json.dumps(key, ensure_ascii=False)}]"


def _is_long(text: str) -> bool:
    return len(text) > _LONGEST_INLINE or "\n" in text


def _rows_of(value: Any) -> int:
    """About how many rows unfolding the value adds. 0 if it does not fold."""
    if isinstance(value, _CONTAINERS):
        return len(value)
    if not isinstance(value, str) or not (_is_long(value) or _OPENING.match(value)):
        return 0
    if _BASE64.match(value):
        return 0
    return 1 + len(value) // _TYPICAL_WIDTH + value.count("\n")


def _outline(container: Any, depth: int = 2) -> str:
    """The start of an object or an array on one line, without the quotes around its keys."""
    is_object = isinstance(container, dict)
    parts = []
    length = 0
    for member in islice(container, PREVIEW_LENGTH if depth else 0):
        value = container[member] if is_object else member
        if isinstance(value, _CONTAINERS):
            part = _outline(value, depth - 1)
        elif isinstance(value, str):
            part = f'"{one_line(value, PREVIEW_LENGTH)}"'
        else:
            part = _dumps(value).decode()
        if is_object:
            part = f"{one_line(member)}: {part}"
        parts.append(part)
        length += len(part)
        if length > PREVIEW_LENGTH:
            break
    if len(parts) < len(container):
        parts.append("…")
    inner = ", ".join(parts)
    return f"{{{inner}}}" if is_object else f"[{inner}]"
